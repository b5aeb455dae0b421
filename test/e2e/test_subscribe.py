"""Declaring a subscription: where it starts, what it wants, and how it is doing."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from harness import Hang, Response, wait_until
from harness.delivery import (
    SLOW,
    accepted,
    await_status,
    for_keys,
    publish,
    publish_many,
    settle,
    status,
    subscribe,
)


def test_starts_at_its_commit_with_its_own_messages(db, receiver):
    other = db.connect()
    publish(other, "before")
    with db.transaction():
        publish(db, "own", 1)
        subscribe(db, receiver)
        publish(other, "meanwhile")
        publish(db, "own", 2)
    publish(other, "after")
    settle(db)
    assert sorted(accepted(receiver)) == [("after", 1), ("own", 1), ("own", 2)]


def test_gets_what_was_published_earlier_but_committed_later(db, receiver):
    other = db.connect()
    with other.transaction():
        publish(other, "slow")
        subscribe(db, receiver)
    settle(db)
    assert accepted(receiver) == [("slow", 1)]


def test_rolled_back_subscription_leaves_nothing(db, receiver):
    with db.transaction():
        with db.transaction(force_rollback=True):
            subscribe(db, receiver, "undone")
        subscribe(db, receiver)
    publish(db, "a")
    settle(db)
    assert db.column("SELECT name FROM outbox.status") == ["hook"]
    assert accepted(receiver) == [("a", 1)]


def test_since_starts_in_the_past(db, make_receiver):
    everything, recent = make_receiver(), make_receiver()
    publish(db, "a", 1)
    then = db.one("SELECT clock_timestamp()::text")
    publish(db, "a", 2)
    subscribe(db, everything, "everything", more="since => '-infinity'")
    subscribe(db, recent, "recent", more=f"since => '{then}'")
    publish(db, "a", 3)
    settle(db, "everything")
    settle(db, "recent")
    assert accepted(everything) == [("a", 1), ("a", 2), ("a", 3)]
    assert accepted(recent) == [("a", 2), ("a", 3)]


def test_rerun_with_the_same_arguments_changes_nothing(db, receiver):
    subscribe(db, receiver, more="since => '-infinity'")
    publish(db, "a", 1)
    settle(db)
    version = db.one("SELECT xmin::text FROM outbox.subscription")
    subscribe(db, receiver, more="since => '-infinity'")
    publish(db, "a", 2)
    settle(db)
    assert db.one("SELECT xmin::text FROM outbox.subscription") == version
    assert accepted(receiver) == [("a", 1), ("a", 2)]


def test_rerun_with_other_arguments_keeps_progress_and_pause(db, make_receiver):
    old, new = make_receiver(), make_receiver()
    subscribe(db, old)
    publish(db, "a", 1)
    settle(db)
    db.sql("SELECT outbox.pause('hook')")
    publish(db, "a", 2)
    subscribe(db, new)
    assert {"state": "paused", "backlog": 1}.items() <= status(db).items()
    db.sql("SELECT outbox.resume('hook')")
    settle(db)
    assert (accepted(old), accepted(new)) == ([("a", 1)], [("a", 2)])


def test_new_topics_apply_from_the_change_on(db, receiver):
    subscribe(db, receiver, topics="old")
    publish(db, "a", 1, topic="new")
    with db.transaction():
        subscribe(db, receiver, topics="old, new")
        publish(db, "a", 2, topic="new")
    settle(db)
    assert accepted(receiver) == [("a", 2)]


def test_change_applies_to_its_own_messages_before_the_relay_is_told(db, make_receiver):
    """A commit is visible a moment before it wakes the relay.  Here that moment lasts."""
    old, new = make_receiver(), make_receiver()
    subscribe(db, old, topics="old")
    publish(db, "a", 1, topic="old")
    settle(db)
    db.sql("ALTER TABLE outbox.subscription DISABLE TRIGGER reconfigure")
    with db.transaction():
        subscribe(db, new, topics="old, new")
        publish(db, "a", 2, topic="new")
        publish(db, "a", 3, topic="old")
    wait_until(lambda: len(old.accepted + new.accepted) >= 2)
    settle(db)
    assert (accepted(old), accepted(new)) == ([("a", 1)], [("a", 2), ("a", 3)])


def test_concurrent_declarations_make_one_subscription(db, receiver):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda conn: subscribe(conn, receiver), [db.connect() for _ in range(4)]))
    publish(db, "a")
    settle(db)
    assert accepted(receiver) == [("a", 1)]


def test_topic_patterns(db, make_receiver):
    topics = ["order", "order.paid", "order.item.added", "orders", "Order.paid", "user.paid", "a_c"]
    expected = {
        "*": topics,
        "order": ["order"],
        "order.*": ["order.paid", "order.item.added"],
        "*.paid": ["order.paid", "Order.paid", "user.paid"],
        " orders , o*.*.added,orders": ["order.item.added", "orders"],
        "a%, ord_r, a?c": [],
    }
    receivers = {pattern: make_receiver() for pattern in expected}
    for pattern, receiver in receivers.items():
        subscribe(db, receiver, receiver.url, topics=pattern)
    for topic in topics:
        publish(db, "a", topic=topic)
    for pattern, receiver in receivers.items():
        settle(db, receiver.url)
        assert [r.json["type"] for r in receiver.requests] == expected[pattern], pattern


def test_match_asks_for_every_attribute(db, receiver):
    subscribe(db, receiver, more="""match => '{"tenant": 7, "region": "e\\"u"}'""")
    candidates = [
        {"tenant": 7, "region": 'e"u'},
        {"tenant": "7", "region": 'e"u', "other": True},
        {"tenant": 70, "region": 'e"u'},
        {"tenant": 7, "region": 'E"U'},
        {"tenant": 7},
        None,
    ]
    for n, attributes in enumerate(candidates):
        db.sql("SELECT outbox.publish('t', %s, 'a', %s)", [{"key": "a", "n": n}, attributes])
    settle(db)
    assert accepted(receiver) == [("a", 0), ("a", 1)]


def test_mistakes_are_refused_with_a_state_and_a_hint(db):
    to = "outbox.notify('c')"
    mistakes = {
        f"subscribe(NULL, '*', {to})": ("22004", '"name"'),
        f"subscribe('', '*', {to})": ("22023", "name"),
        f"subscribe('s ', '*', {to})": ("22023", '"s "'),
        f"subscribe(E'a\\nb', '*', {to})": ("22023", "name"),
        f"subscribe(repeat('s', 256), '*', {to})": ("22023", "name"),
        f"subscribe('s', NULL, {to})": ("22004", '"topics"'),
        f"subscribe('s', '', {to})": ("22023", "empty pattern"),
        f"subscribe('s', 'a,,b', {to})": ("22023", "a,,b"),
        f"subscribe('s', repeat('a', 70000), {to})": ("54000", "too long"),
        "subscribe('s', '*', NULL)": ("22004", '"destination"'),
        "subscribe('s', '*', ('pigeon', '{}'))": ("22023", "pigeon"),
        "subscribe('s', '*', ('notify', '{}'))": ("22004", '"channel"'),
        f"subscribe('s', '*', {to}, match => '[1]')": ("22023", "object"),
        f"""subscribe('s', '*', {to}, match => '{{"a": null}}')""": ("22004", "null"),
        f"subscribe('s', '*', {to}, retry => NULL)": ("22004", '"retry"'),
        f"subscribe('s', '*', {to}, retry => ('0', '1 s', '1 s'))": ("22023", "backoff"),
        f"subscribe('s', '*', {to}, forward => NULL)": ("22004", '"forward"'),
        "notify(NULL)": ("22004", '"channel"'),
        "notify(' ')": ("22023", "channel"),
        "notify(repeat('c', 64))": ("22023", "channel"),
        "notify('c', NULL)": ("22004", '"payload"'),
        "wait('s', NULL)": ("22004", '"timeout"'),
    }
    nil = "'00000000-0000-0000-0000-000000000000'"
    for call in [
        "wait({})",
        "pause({})",
        "resume({})",
        "unsubscribe({})",
        "redeliver({})",
        f"redeliver({{}}, {nil})",
        f"discard({{}}, {nil})",
        "discard_before({}, now())",
        "replay({}, now())",
    ]:
        mistakes[call.format("NULL")] = ("22004", '"name"')
        mistakes[call.format("'nobody'")] = ("42704", '"nobody"')

    for call, (state, culprit) in mistakes.items():
        with pytest.raises(psycopg.Error) as error:
            db.sql(f"SELECT outbox.{call}")
        found = error.value.diag
        assert (call, found.sqlstate) == (call, state)
        assert culprit in found.message_primary and found.message_hint, call
    assert db.sql("SELECT * FROM outbox.status") == []


def test_wait_returns_once_the_answer_has_come(db, receiver):
    subscribe(db, receiver, topics="event")
    publish(db, "unwanted", topic="other")
    assert db.one("SELECT outbox.wait('hook', '0')")

    receiver.answer = hang = Hang()
    publish(db, "a")
    receiver.wait_for(1)
    assert not db.one("SELECT outbox.wait('hook', '50 ms')")
    with db.transaction():
        db.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert status(db)["backlog"] == 1
        hang.release()
        settle(db)


def test_wait_does_not_wait_for_later_messages(db, receiver):
    first, waiter = Hang(), db.connect()
    receiver.answer_next(first)
    receiver.answer = Hang()
    subscribe(db, receiver)
    publish(db, "a", 1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(settle, waiter)
        event = "SELECT wait_event_type FROM pg_stat_activity WHERE pid = %s"
        wait_until(lambda: db.one(event, [waiter.pid]) == "Extension")
        publish(db, "a", 2)
        first.release()
        waiting.result()
    assert accepted(receiver) == [("a", 1)]


def test_status_counts_what_is_unsettled(db, receiver):
    receiver.answer = for_keys("bad", Response(500, "out of stock"))
    subscribe(db, receiver, topics="event", retry=SLOW)
    idle = {"state": "active", "backlog": 0, "oldest_age": None, "failing": 0, "dead": 0}
    assert (idle | {"retained_bytes": 0, "last_error": None}).items() <= status(db).items()
    assert receiver.url in status(db)["destination"]

    publish_many(db, 3, "'bad'")
    publish(db, "good")
    row = await_status(db, seq=4, backlog=3, failing=1, dead=0, state="active")
    assert "500" in row["last_error"] and "out of stock" in row["last_error"]
    assert row["oldest_age"] > timedelta(0)

    db.sql("SELECT outbox.pause('hook')")
    publish_many(db, 5, "'good'")
    publish_many(db, 7, "'good'", topic="other")
    row = status(db)
    assert (row["state"], row["backlog"]) == ("paused", 8) and row["retained_bytes"] > 0


def test_a_message_on_its_way_aside_is_never_shown_as_settled(db, receiver):
    receiver.answer = hang = Hang(then=500)
    subscribe(db, receiver, retry=SLOW)
    message = publish(db, "a")
    reader = db.connect()
    with reader.transaction():
        reader.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert status(reader)["backlog"] == 1
        hang.release()
        await_status(db, failing=1)
        assert status(reader)["backlog"] == 1
        assert reader.one("SELECT state FROM outbox.deliveries(%s)", [message]) == "pending"


def test_declaring_does_not_depend_on_how_the_session_reads_backslashes(db):
    db.sql("SET standard_conforming_strings = off")
    db.sql("SELECT outbox.subscribe('hook', 'none', outbox.http('http://me:word@127.0.0.1:1/in'))")
    assert "127.0.0.1:1" in (shown := db.one("SELECT destination FROM outbox.status"))
    assert "word" not in shown
