"""Sagas that wait are only rows: nothing looks at them."""

import os
import time
from pathlib import Path

import pytest

from harness import wait_until
from sagas import Sagas

pytestmark = pytest.mark.timeout(1800)

WAITS = {
    "timer": "saga.step('a', saga.sleep('30 days'))",
    "signal": "saga.step('a', saga.expect('go'), timeout => '30 days')",
    "reply": "saga.step('a', saga.command('p', 'a'), timeout => '30 days')",
}
EACH = 333_334
RUNNING = 5000
IDLE_SECONDS = 15


def rows_read(db):
    """Of the tables that hold sagas, since the last call.  A restart flushes the statistics.

    The log is left out: a relay that starts reads up to 50,000 messages again, whatever they are.
    """
    db.server.restart()
    read = db.one("""SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_all_tables
                     WHERE schemaname = 'saga' OR relname = 'awaited'""")
    db.sql("SELECT pg_stat_reset()")
    return read


def await_queue(db):
    """Until no saga has a move to make."""
    due = "SELECT 1 FROM saga.queue WHERE role = current_user AND due_at < now() + '1 day' LIMIT 1"
    wait_until(lambda: not db.sql(due), 1200)


def run_sagas(sagas):
    """Returns the time that they took, by the server's clock, and the rows read."""
    db = sagas.db
    rows_read(db)
    instances = db.column("SELECT saga.start('s') FROM generate_series(1, %s)", [RUNNING])
    statuses = db.column("SELECT saga.wait(unnest(%s::uuid[]), '5 min')", [instances])
    assert set(statuses) == {"completed"}
    read = rows_read(db)
    took = "SELECT max(updated_at) - max(started_at) FROM saga.instances WHERE id = ANY (%s)"
    return db.one(took, [instances]).total_seconds(), read


def processor_seconds(db):
    """Of the launcher and the workers that are there now."""
    pids = db.column("SELECT pid FROM pg_stat_activity WHERE backend_type ^@ 'outbox_saga'")
    assert pids
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def test_million_waiting_sagas_cost_nothing_and_slow_nobody(make_server):
    sagas = Sagas(make_server({"autovacuum": "off"}).create_database())
    db = sagas.db
    db.sql("SELECT saga.participant('p', outbox.pull())")
    seconds_alone, read_alone = run_sagas(sagas)

    for name, wait in WAITS.items():
        sagas.define(name, wait)
        db.sql("SELECT count(saga.start(%s)) FROM generate_series(1, %s)", [name, EACH])
    last = "SELECT events FROM saga.instance ORDER BY id DESC LIMIT 1"
    wait_until(lambda: db.one(last) == 1, 1200)
    await_queue(db)
    promised = 0
    while promised < EACH:
        ids = db.column("SELECT id FROM outbox.poll('p', 10000, '30 s')")
        db.sql("SELECT outbox.ack('p', %s::uuid[])", [ids])
        promised += len(ids)
    waiting = "SELECT count(*) FROM saga.history WHERE outcome IN ('waiting', 'sent')"
    assert db.one(waiting) == len(WAITS) * EACH >= 1_000_000

    # The commands in the log are summarized once, whether or not their sagas wait.
    db.sql("CALL outbox.maintain()")

    # This takes in all that the workers do when a server starts.
    rows_read(db)
    next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
    first_xid = db.one(next_xid)
    time.sleep(IDLE_SECONDS)  # The span that is measured.
    busy, writes = processor_seconds(db), db.one(next_xid) - first_xid
    executors = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'outbox_saga executor'"
    assert db.one(executors) == 0
    read_idle = rows_read(db)
    print(f"\nidle, {IDLE_SECONDS} s: {busy:.2f} s of CPU, {read_idle} rows read, {writes} writes")

    seconds, read = run_sagas(sagas)
    print(f"{RUNNING} sagas alone: {seconds_alone:.2f} s, {read_alone} rows read")
    print(f"beside a million that wait: {seconds:.2f} s, {read} rows read")
    assert busy < 0.5
    assert writes < 10
    assert read_idle < 1000
    assert read < 2 * read_alone
    assert seconds < 3 * seconds_alone
