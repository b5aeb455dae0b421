"""Senders may give different events one id.  Each must still be settled for itself."""

import json

from harness import wait_until

ID = "01a2d79c-01fb-7e41-a9e3-1f84a2567faf"


def receive(db, source, key=None, event_id=ID):
    event = {"specversion": "1.0", "id": event_id, "source": source, "type": "job"}
    event["partitionkey"] = key or source
    assert db.one("SELECT inbox.receive(%s)", [json.dumps(event)]) == 1


def subscribe(db, destination="outbox.pull()"):
    db.sql(f"SELECT outbox.subscribe('q', 'job', {destination}, retry => outbox.backoff('1 min'))")


def poll(connection, count=100):
    return connection.column("SELECT source FROM outbox.poll('q', %s)", [count])


def ack(connection):
    return connection.one("SELECT outbox.ack('q', %s::uuid[])", [[ID]])


def test_consumer_does_each_once_and_in_order(db):
    subscribe(db)
    for source in "abc":
        receive(db, source, key="k")
    receive(db, "d", key="k", event_id="other")
    done = []
    while rows := db.sql("SELECT id, source FROM outbox.poll('q')"):
        ids, sources = zip(*rows, strict=True)
        done += sources
        db.sql("SELECT outbox.ack('q', %s::uuid[])", [list(ids)])
    assert done == list("abcd")


def test_ack_leaves_what_another_consumer_gave_back(db):
    subscribe(db)
    receive(db, "a")
    receive(db, "b")
    first, second = db.connect(autocommit=False), db.connect(autocommit=False)
    assert poll(first, 1) == ["a"]
    assert poll(second) == ["b"]
    first.rollback()
    assert ack(second) == 1
    second.commit()
    assert poll(db) == ["a"]


def test_repeated_ack_leaves_what_was_not_polled(db):
    subscribe(db)
    receive(db, "a")
    receive(db, "b")
    assert poll(db, 1) == ["a"]
    assert (ack(db), ack(db)) == (1, 0)
    assert poll(db) == ["b"]


def test_ack_of_a_retry_leaves_a_later_arrival(db):
    subscribe(db)
    receive(db, "a")
    assert db.one("SELECT outbox.nack('q', id) FROM outbox.poll('q')")
    db.sql("SELECT outbox.redeliver('q')")
    assert poll(db) == ["a"]
    receive(db, "b")
    assert ack(db) == 1
    assert poll(db) == ["b"]


def test_handler_blames_the_one_that_failed(db):
    db.sql("""
        CREATE TABLE seen (source text CHECK (source <> 'bad'));
        CREATE FUNCTION handle(m outbox.message) RETURNS void LANGUAGE sql
        AS 'INSERT INTO public.seen VALUES (m.source)'""")
    subscribe(db, "outbox.handler('handle')")

    # Batches start with one message, and double.
    with db.connect().transaction() as transaction:
        receive(transaction.connection, "first", event_id="other")
        receive(transaction.connection, "good")
        receive(transaction.connection, "bad")
    wait_until(lambda: db.column("SELECT key FROM outbox.failures") == ["bad"])
    wait_until(lambda: sorted(db.column("TABLE seen")) == ["first", "good"])


def test_operator_gets_the_failing_one_before_one_that_waits(db):
    subscribe(db)
    receive(db, "blocker", key="k", event_id="other")
    receive(db, "waits", key="k")
    assert db.one("SELECT outbox.nack('q', id) FROM outbox.poll('q', 1)")
    assert poll(db) == []
    receive(db, "fails")
    assert db.one("SELECT outbox.nack('q', id) FROM outbox.poll('q')")

    assert db.one("SELECT outbox.redeliver('q', %s)", [ID]) == 1
    assert db.one("SELECT outbox.nack('q', id) FROM outbox.poll('q')")
    db.sql("SELECT outbox.discard('q', %s)", [ID])
    assert db.column("SELECT key FROM outbox.failures") == ["k", "k"]
