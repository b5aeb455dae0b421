"""Messages leave in commit order, and nothing but a commit under way holds them back."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from logs import (
    AT_ONCE,
    arrived,
    let_relay_work,
    prepare,
    publish,
    readable,
    retained,
    subscribe,
    terminate,
)


def test_open_transaction_that_published_holds_nobody_back(db, receiver):
    subscribe(db, receiver)
    slow = db.connect(autocommit=False)
    publish(slow, "slow")
    publish(db, "quick")
    assert arrived(receiver, 1) == ["quick"]
    slow.commit()
    assert arrived(receiver, 2) == ["quick", "slow"]


@pytest.mark.parametrize(("end", "survivors"), [("COMMIT", ["held"]), ("ROLLBACK", [])])
def test_prepared_transaction_keeps_its_place(db, receiver, end, survivors):
    subscribe(db, receiver)
    prepare(db, "held", "held")
    publish(db, "later")
    let_relay_work(db, "1.2 s")
    terminate(db, "relay")
    let_relay_work(db)
    assert arrived(receiver) == readable(db) == []

    db.sql(f"{end} PREPARED 'held'")
    expected = [*survivors, "later", "tick", "tick"]
    assert arrived(receiver, len(expected)) == readable(db) == expected


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_prepared_transaction_outlives_a_restart(make_server, receiver, mode):
    db = make_server().create_database()
    subscribe(db, receiver)
    prepare(db, "held", "held")
    db.server.restart(mode)
    publish(db, "later")
    let_relay_work(db)
    assert arrived(receiver) == []
    db.sql("COMMIT PREPARED 'held'")
    assert arrived(receiver, 3) == ["held", "later", "tick"]


def test_commit_prepared_wakes_the_relay(db, receiver):
    subscribe(db, receiver)
    let_relay_work(db)
    prepare(db, "last", "last")
    assert db.one("SELECT outbox.wait('hook')")
    db.connect().sql("COMMIT PREPARED 'last'")
    assert arrived(receiver, 2) == ["tick", "last"]


def watch_sequences(db):
    """Leaves a transaction open that holds a lock on the log's sequence, as monitoring does."""
    db.connect(autocommit=False).sql("SELECT * FROM pg_sequences")


def test_position_burnt_by_a_serialization_failure_is_passed(db, receiver):
    subscribe(db, receiver)
    db.sql("CREATE TABLE t (n int)")
    watch_sequences(db)
    winner, loser = db.connect(), db.connect()
    for connection, topic in (winner, "winner"), (loser, "loser"):
        connection.sql("BEGIN ISOLATION LEVEL SERIALIZABLE")
        connection.sql("INSERT INTO t SELECT count(*) FROM t")
        publish(connection, topic)
    winner.sql("COMMIT")
    with pytest.raises(psycopg.errors.SerializationFailure):
        loser.sql("COMMIT")

    publish(db, "next")
    assert arrived(receiver, 2) == ["winner", "next"]
    assert db.column("SELECT seq FROM outbox.read(0)") == [1, 3]


def test_positions_burnt_by_a_crash_are_passed(make_server, receiver):
    db = make_server().create_database()
    publish(db, "before")
    subscribe(db, receiver)
    db.server.crash()
    watch_sequences(db)
    publish(db, "after")
    assert arrived(receiver, 1) == ["after"]
    assert readable(db) == ["before", "after"]
    assert db.one("SELECT max(seq) FROM outbox.messages") > 2


def test_transactions_that_did_not_publish_delay_nothing(server, db, receiver):
    subscribe(db, receiver)
    for place in db, server.create_database():
        place.sql("CREATE TABLE t (n int)")
        place.connect(autocommit=False).sql("INSERT INTO t VALUES (1)")
        place.sql(f"BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION '{place.name}'")
    prepare(place, "elsewhere", "elsewhere")

    publish(db, "first")
    assert arrived(receiver, 1) == ["first"]
    prepare(db, "burnt", "burnt")
    db.sql("ROLLBACK PREPARED 'burnt'")
    publish(db, "past the hole")
    assert arrived(receiver, 2) == ["first", "past the hole"]


def test_order_follows_a_row_lock_wherever_publish_was_called(db, receiver):
    subscribe(db, receiver)
    db.sql("CREATE TABLE counter AS SELECT 0 AS n")

    def count(connection):
        for _ in range(50):
            with connection.transaction():
                message = publish(connection, "counted")
                n = connection.one("UPDATE counter SET n = n + 1 RETURNING n")
            yield n, str(message)

    with ThreadPoolExecutor(6) as pool:
        runs = pool.map(list, [count(db.connect()) for _ in range(6)])
    expected = [message for _, message in sorted(pair for run in runs for pair in run)]
    assert [request.json["id"] for request in receiver.wait_for(300)] == expected


def test_serializable_writers_and_readers_never_conflict(db):
    def work(connection):
        connection.sql("SET default_transaction_isolation = serializable")
        reminder = publish(connection, "reminder", delay="1 h")
        for _ in range(20):
            with connection.transaction():
                connection.sql("SELECT count(*) FROM outbox.read(0)")
                connection.sql("SELECT count(*) FROM outbox.messages")
                publish(connection, "now")
                assert connection.one("SELECT outbox.cancel(%s)", [reminder])
                reminder = publish(connection, "reminder", delay="1 h")
                assert connection.one("SELECT count(*) FROM outbox.pending()") == 2

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, [db.connect() for _ in range(16)]))
    assert retained(db) == ["now"] * 320


def test_cursor_misses_nothing_among_commits_that_fail(db):
    def write(number):
        connection = db.connect()
        kept = []
        for n in range(40):
            connection.sql("BEGIN")
            ids = connection.column(
                "SELECT outbox.publish('t', '1') FROM generate_series(0, %s)", [n % 3]
            )
            connection.sql(f"PREPARE TRANSACTION '{number}'")
            connection.sql(f"{'COMMIT' if n % 4 else 'ROLLBACK'} PREPARED '{number}'")
            kept += ids if n % 4 else []
        return kept

    seen = []

    def read_on():
        seen.extend(db.sql("SELECT seq, id FROM outbox.read(%s)", [seen[-1][0] if seen else 0]))
        return len(seen)

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, number) for number in range(4)]
        while not all(writer.done() for writer in writers):
            read_on()
    committed = [message for writer in writers for message in writer.result()]
    wait_until(lambda: read_on() >= len(committed), AT_ONCE)
    assert seen == db.sql("SELECT seq, id FROM outbox.messages")
    assert sorted(message for _, message in seen) == sorted(committed)
