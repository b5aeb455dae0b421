"""With nothing that it can do, the relay sleeps: no turns, no CPU, no XIDs and no WAL."""

import re
import sys
import time
from pathlib import Path

import pytest

import idle
from harness import Hang, wait_until
from harness.delivery import (
    NO_RETRY,
    SLOW,
    await_status,
    publish,
    publish_many,
    relay_pid,
    settle,
    subscribe,
)
from logs import terminate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

QUIET_SPELL = 0.4


@pytest.fixture
def db(make_server):
    """On a server of its own, where nobody else writes WAL."""
    return make_server({"autovacuum": False, "outbox_saga.max_failing_keys": 20}).create_database()


def assert_asleep(db):
    """A relay that spins or polls has no quiet spell, however long we look for one."""
    process = Path(f"/proc/{relay_pid(db)}")

    def traces():
        ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
        switches = re.findall(r"ctxt_switches:\s*(\d+)", (process / "status").read_text())
        written = "SELECT pg_current_wal_insert_lsn(), age('3'::xid)"
        return ticks, switches, db.one(written)

    def is_quiet():
        before = traces()
        time.sleep(QUIET_SPELL)
        assert traces() == before
        return True

    wait_until(is_quiet, timeout=15)


def test_when_idle_paused_or_halted(db, receiver):
    subscribe(db, receiver)
    publish(db, "a")
    settle(db)
    assert_asleep(db)

    for pause in ("pause('hook')", "pause_all()"):
        db.sql(f"SELECT outbox.resume('hook'), outbox.{pause}")
        publish(db, "a")
        assert_asleep(db)
    assert len(receiver.requests) == 1


def test_with_every_kind_of_stuck_subscription(db, make_receiver):
    def stuck(name, answer, **options):
        receiver = make_receiver()
        receiver.answer = answer
        subscribe(db, receiver, name, topics=name, **options)
        return receiver

    stuck("dead", 500, retry=NO_RETRY)
    stuck("retrying", 500, retry=SLOW)
    stuck("overwhelmed", 500, retry=NO_RETRY)
    stuck("doubtful", 503, retry=SLOW)
    stuck("gone", 410)
    stuck("refused", 200, retry=SLOW).down()
    stuck("large", 200, retry=SLOW).down()
    full = stuck("full", Hang(), http="timeout => '5 min'")
    clogged = stuck("clogged", Hang(), http="timeout => '5 min'")

    for name in ("dead", "retrying", "gone"):
        publish_many(db, 10, "mod(n, 5)::text", topic=name)
    for name in ("overwhelmed", "doubtful", "refused", "full"):
        publish_many(db, 5000, "n::text", topic=name, padding=1000)
    publish_many(db, 3, "n::text", topic="large", padding=5_000_000)
    publish_many(db, 5000, "'a'", topic="clogged", padding=1000)

    await_status(db, "dead", dead=5)
    await_status(db, "retrying", failing=5)
    await_status(db, "overwhelmed", state="overwhelmed")
    await_status(db, "gone", state="paused")
    for name in ("doubtful", "refused", "large"):
        await_status(db, name, state="unavailable")
    full.wait_for(1)
    clogged.wait_for(1)
    wait_until(lambda: db.one("SELECT count(*) FROM outbox.aside") > 5000)
    assert_asleep(db)

    db.sql("SELECT outbox.pause_all()")
    assert_asleep(db)


def test_while_commands_stay_open(db, make_receiver):
    failing, gone = make_receiver(), make_receiver()
    failing.answer = 500
    gone.answer = 410
    subscribe(db, failing)
    subscribe(db, gone, "gone", topics="other")
    publish(db, "a", 1)
    await_status(db, failing=1)

    operator = db.connect()
    with operator.transaction(force_rollback=True):
        operator.sql("SELECT outbox.redeliver('hook')")
        publish(db, "a", 2)
        assert_asleep(db)
    with operator.transaction(force_rollback=True):
        db.sql("SELECT outbox.unsubscribe('hook', discard => true)")
        operator.sql("SELECT outbox.pause('gone')")
        publish(db, "a", topic="other")
        gone.wait_for(1)
        assert_asleep(db)
    await_status(db, "gone", state="paused")


def test_idle_server_writes_nothing_even_as_workers_come_and_go(make_server, receiver):
    # With this retention, the relay looks for things to remove each second.
    server = make_server(idle.SETTINGS | {"outbox_saga.saga_retention": "8s"})
    db = idle.make_idle(server, receiver)
    assert_asleep(db)

    def is_quiet():
        before = idle.written(server)
        terminate(db, "relay")
        assert_asleep(db)
        cpu = idle.cpu_seconds(server)
        time.sleep(1.2)
        return idle.written(server) == before and idle.cpu_seconds(server) - cpu < 0.05

    wait_until(is_quiet, timeout=15)
