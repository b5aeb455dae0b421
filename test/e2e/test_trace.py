"""Correlation and causation pass from message to message, and outbox.trace() shows them."""

import uuid

import pytest
from psycopg import errors

from events import event, receive
from harness import wait_until
from harness.delivery import settle

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def react(db, topic, *replies):
    """Has a handler answer each message of a topic with these."""
    calls = ", ".join(f"outbox.publish('{reply}', '{{}}')" for reply in replies)
    db.sql(f"""CREATE PROCEDURE "on {topic}"(outbox.message) LANGUAGE sql AS $$SELECT {calls}$$;
               SELECT outbox.subscribe('on {topic}', '{topic}', outbox.handler('"on {topic}"'))""")


def trace(db, name):
    """The topic of each message, that of its cause, and its depth."""
    rows = db.sql("SELECT id, topic, caused_by, depth FROM outbox.trace(%s)", [name])
    topics = {id: topic for id, topic, _, _ in rows}
    return [(topic, topics.get(cause, cause), depth) for _, topic, cause, depth in rows]


def test_conversation_is_known_by_its_first_message(db):
    react(db, "placed", "paid", "packed")
    react(db, "packed", "shipped")
    first, _ = db.column("SELECT outbox.publish('placed', '{}') FROM generate_series(1, 2)")
    settle(db, "on placed")
    settle(db, "on packed")
    for name in first, str(first), str(first).upper():
        assert trace(db, name) == [
            ("placed", None, 0),
            ("paid", "placed", 1),
            ("packed", "placed", 1),
            ("shipped", "packed", 2),
        ]


@pytest.mark.parametrize("name", ["order 7", 'a "b" \\ é'])
def test_conversation_can_be_named(db, name):
    react(db, "placed", "paid")
    with db.transaction():
        db.sql("SELECT set_config('outbox_saga.correlation_id', %s, true)", [name])
        db.sql("SELECT outbox.publish('placed', '{}')")
    settle(db, "on placed")
    assert trace(db, name) == [("placed", None, 0), ("paid", "placed", 1)]
    assert trace(db, name.upper()) == trace(db, name[:-1]) == trace(db, "") == []


def test_reply_names_its_cause_by_the_senders_own_id(db):
    react(db, "placed", "paid")
    receive(
        db, event("evt_1", type="placed", traceparent=TRACEPARENT, tracestate="a=b", tenant="t")
    )
    settle(db, "on placed")
    assert db.one("SELECT attributes FROM outbox.messages WHERE topic = 'paid'") == {
        "traceparent": TRACEPARENT,
        "tracestate": "a=b",
        "correlationid": "evt_1",
        "causationid": "evt_1",
    }
    assert trace(db, "evt_1") == [("placed", None, 0), ("paid", "placed", 1)]


def test_effect_that_arrives_first_is_shown_after_its_cause(db):
    elsewhere = uuid.uuid4()
    for id, cause in ("c", "b"), ("b", "a"), ("x", str(elsewhere)), ("y", "unknown"), ("a", None):
        receive(db, event(id, type=id, correlationid=7, causationid=cause))
    assert trace(db, "7") == [
        ("a", None, 0),
        ("b", "a", 1),
        ("c", "b", 2),
        ("x", elsewhere, 0),
        ("y", None, 0),
    ]


def test_causes_may_run_in_a_long_circle(db):
    count = 20_000
    receive(
        db,
        [event(str(n), correlationid="c", causationid=str((n + 1) % count)) for n in range(count)],
    )
    assert db.column("SELECT depth FROM outbox.trace('c')") == list(range(count))


def test_null_names_no_conversation(db):
    with pytest.raises(errors.NullValueNotAllowed):
        db.sql("SELECT outbox.trace(NULL)")


def test_conversation_goes_on_across_databases(server, db):
    far = server.create_database()
    react(far, "placed", "cooked")
    react(db, "cooked", "served")
    link = "SELECT outbox.subscribe('link', '*', outbox.postgres(%s))"
    db.sql(link, [far.conninfo()])
    far.sql(link, [db.conninfo()])
    with db.transaction():
        db.sql(f"SET LOCAL outbox_saga.traceparent = '{TRACEPARENT}'")
        first = db.one("SELECT outbox.publish('placed', '{}')")

    wait_until(lambda: len(trace(far, first)) == 3)
    for each in db, far:
        assert trace(each, first) == [
            ("placed", None, 0),
            ("cooked", "placed", 1),
            ("served", "cooked", 2),
        ]
        parents = each.column("SELECT attributes ->> 'traceparent' FROM outbox.trace(%s)", [first])
        assert parents == [TRACEPARENT] * 3
