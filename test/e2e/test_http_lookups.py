"""Name lookups, against a resolver that is loaded into the server and asks no one."""

from pathlib import Path

import pytest

import peers
from harness.delivery import relay_pid
from libraries import build_library
from webhooks import ONE_TRY, publish, set_for_database, subscribe, wait_delivered, wait_unavailable

pytestmark = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")


@pytest.fixture
def db(installation, make_server):
    library = build_library(installation, "fake_resolver")
    environment = {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    db = make_server(environment=environment).create_database()
    assert str(library) in Path(f"/proc/{db.conn.pid}/maps").read_text()
    return db


def test_unknown_name_blames_no_message(db):
    subscribe(db, "http://unknown.test", retry=ONE_TRY)
    publish(db)
    assert wait_unavailable(db) == "DNS: could not resolve the host"


def test_name_that_leads_into_a_denied_network_is_not_connected_to(db, receiver):
    set_for_database(db, "outbox_saga.denied_networks", "127.0.0.0/8")
    subscribe(db, f"http://loopback.test:{receiver.port}")
    publish(db)
    assert "denied_networks" in wait_unavailable(db)
    assert not receiver.is_open(1)


def test_lookup_that_times_out_or_is_cancelled_does_not_hold_the_relay(db, receiver):
    url = f"http://%s.test:{receiver.port}/%s"
    subscribe(db, url % ("hanging", "never"), name="timed out", timeout="200 ms")
    subscribe(db, url % ("hanging", "never"), name="cancelled")
    subscribe(db, url % ("slow", "never"), name="cancelled in time", concurrency=1)
    subscribe(db, url % ("loopback", "healthy"), rate_limit=20)
    db.sql("SELECT outbox.publish('greeting', '{}') FROM generate_series(1, 50)")
    receiver.wait_for(1)
    relay = relay_pid(db)

    for name in ("cancelled in time", "cancelled"):
        db.sql("SELECT outbox.unsubscribe(%s, discard => true)", [name])
    wait_delivered(db)
    assert [r.path for r in receiver.requests] == ["/healthy"] * 50
    assert relay_pid(db) == relay


def test_lookups_of_other_databases_do_not_hold_the_relay(db):
    far = db.server.create_database()
    at = far.conninfo(tcp=True) + " host=%s.test"
    peers.subscribe(db, at % "hanging", name="timed out", timeout="200 ms")
    peers.subscribe(db, at % "hanging", name="cancelled")
    peers.subscribe(db, at % "slow", name="cancelled in time")
    peers.subscribe(db, at % "unknown", name="unknown")
    peers.subscribe(db, at % "loopback")
    publish(db, 1)
    wait_delivered(db)
    relay = relay_pid(db)

    for name in ("cancelled in time", "cancelled"):
        db.sql("SELECT outbox.unsubscribe(%s, discard => true)", [name])
    assert wait_unavailable(db, "timed out") == "DNS: timeout"
    assert wait_unavailable(db, "unknown") == "DNS: could not resolve the host"
    peers.subscribe(db, at % "slow")
    publish(db, 2)
    wait_delivered(db)
    assert peers.received(far) == [1, 2]
    assert relay_pid(db) == relay


def test_name_of_a_database_in_a_denied_network_is_not_connected_to(db):
    set_for_database(db, "outbox_saga.denied_networks", "127.0.0.0/8")
    peers.subscribe(db, db.conninfo(tcp=True) + " host=loopback.test")
    publish(db)
    assert "denied_networks" in wait_unavailable(db)
