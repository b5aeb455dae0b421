"""No reader and no receiver gets a message that a crash or a failover could take back."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from logs import (
    WalWriterStopped,
    arrived,
    head,
    let_relay_work,
    prepare,
    publish,
    readable,
    retained,
    subscribe,
)

READERS = {
    "read": "SELECT topic FROM outbox.read(0, 1)",
    "messages": "SELECT topic FROM outbox.messages LIMIT 1",
    "poll": "SELECT topic FROM outbox.poll('pull', 1)",
}


@pytest.mark.parametrize("reader", [None, *READERS])
def test_reader_flushes_an_asynchronous_commit(make_server, reader):
    db = make_server({"outbox_saga.enabled": False}).create_database()
    db.sql("SELECT outbox.subscribe('pull', '*', outbox.pull())")
    db.sql("SET synchronous_commit = off")
    with WalWriterStopped(db.server):
        publish(db, "first")
        # With a later row on its page, and in another group of the commit log, the
        # first gets its hint bit before it is flushed.
        for _ in range(32):
            db.sql("SELECT pg_current_xact_id()")
        publish(db, "second")
        if reader:
            assert db.column(READERS[reader]) == ["first"]
    assert retained(db)[:1] == (["first"] if reader else [])


def test_relay_flushes_an_asynchronous_commit(make_server, receiver):
    db = make_server().create_database()
    subscribe(db, receiver)
    db.sql("SET synchronous_commit = off")
    with WalWriterStopped(db.server):
        for _ in range(20):
            publish(db, "t")
        sent = [request.json["id"] for request in receiver.wait_for(20)]
    assert db.column("SELECT id::text FROM outbox.messages") == sent


def test_positions_are_not_reused_after_a_crash(make_server):
    db = make_server().create_database()
    total = 0
    # Around the number of positions that one WAL record covers, and with a checkpoint between.
    for before, checkpoint, after in (1, True, 1), (1, False, 64), (60, True, 200), (3, True, 0):
        db.sql("SELECT outbox.publish('t', '1') FROM generate_series(1, %s)", [before])
        if checkpoint:
            db.sql("CHECKPOINT")
        for _ in range(after):
            publish(db, "t")
        total += before + after
        highest = head(db)
        db.server.crash()
        assert db.one("SELECT outbox._last_drawn()") >= highest
    publish(db, "t")
    wait_until(lambda: len(readable(db)) == total + 1)


@pytest.fixture
def replicated(make_server):
    """A database, and the synchronous standby of its server."""
    primary = make_server()
    db = primary.create_database()
    standby = make_server({"wal_retrieve_retry_interval": "50ms"}, standby_of=primary)
    primary.configure({"synchronous_standby_names": "*"})
    primary.reload()
    wait_until(lambda: db.column("SELECT sync_state FROM pg_stat_replication") == ["sync"])
    return db, standby


def wait_for_standby_wait(db, connection):
    event = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
    pid = connection.pid
    wait_until(lambda: db.one(event, [pid]) == "SyncRep")


def test_commit_that_waits_for_the_standby_keeps_its_place(replicated, receiver):
    db, standby = replicated
    subscribe(db, receiver)
    standby.stop()
    waiting = db.connect()
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(publish, waiting, "held")
            wait_for_standby_wait(db, waiting)
            db.sql("SET synchronous_commit = local")
            publish(db, "later")
            let_relay_work(db, "1.2 s")
            assert arrived(receiver) == []
        finally:
            standby.start()
    assert arrived(receiver, 3) == readable(db) == ["held", "later", "tick"]


def test_nothing_leaves_that_the_standby_lacks(replicated, receiver):
    db, standby = replicated
    subscribe(db, receiver)
    db.sql("SELECT outbox.subscribe('pull', '*', outbox.pull())")
    publish(db, "safe")
    assert db.one("SELECT outbox.wait('hook')")
    standby.stop()

    # Both kinds of commit are visible on the primary.
    cancelled = db.connect()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(publish, cancelled, "wait cancelled")
        wait_for_standby_wait(db, cancelled)
        cancelled.cancel()
    db.sql("SET synchronous_commit = off")
    publish(db, "asynchronous")
    assert head(db) == 3

    def seen_by_readers():
        def read(source):
            connection = db.connect(options="-c synchronous_commit=local")
            return connection.column(f"SELECT topic FROM outbox.{source}")

        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(read, ["read(0)", "messages", "poll('pull')"]))

    let_relay_work(db)
    assert seen_by_readers() == [["safe"]] * 3
    assert arrived(receiver) == ["safe"]

    db.server.crash()
    let_relay_work(db)
    assert all(topics in ([], ["safe"]) for topics in seen_by_readers())
    assert set(arrived(receiver)) == {"safe"}

    db.server.stop("immediate")
    standby.configure({"synchronous_standby_names": ""})
    standby.start()
    standby.promote()
    promoted = standby.database(db.name)
    publish(promoted, "after failover")
    assert promoted.one("SELECT outbox.wait('hook')")
    assert list(dict.fromkeys(arrived(receiver))) == readable(promoted)
    assert readable(promoted) == ["safe", "after failover"]


def test_standby_reads_up_to_a_hole_and_refuses_to_publish(replicated):
    db, standby = replicated
    copy = standby.database(db.name)
    publish(db, "first")
    prepare(db, "burnt", "burnt")
    publish(db, "second")
    standby.wait_for_replay(db.server)
    assert readable(copy) == ["first"]
    assert retained(copy) == ["first", "second"]

    db.sql("ROLLBACK PREPARED 'burnt'")
    wait_until(lambda: readable(copy, after=1) == ["second"])
    for delay in None, "1 h":
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            publish(copy, "t", delay=delay)
