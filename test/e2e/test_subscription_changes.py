"""A subscription begins, changes and ends at a commit, and loses nothing around it."""

import pytest
from psycopg.errors import FeatureNotSupported, ObjectNotInPrerequisiteState

from events import event, receive
from harness import Hang
from harness.delivery import (
    NO_RETRY,
    accepted,
    await_status,
    publish,
    round_trip,
    settle,
    status,
    subscribe,
)


def pull(db, topics, match=None):
    db.sql("SELECT outbox.subscribe('hook', %s, outbox.pull(), %s)", [topics, match])


def polled(db):
    return db.column("SELECT (payload -> 'n')::int FROM outbox.poll('hook')")


def test_gets_a_message_whose_commit_was_under_way_when_it_began(db, receiver):
    publish(db, "before")
    writer = db.connect()
    writer.sql("BEGIN")
    publish(writer, "under way")
    writer.sql("PREPARE TRANSACTION 'writer'")
    publish(db, "overtaking")
    subscribe(db, receiver)
    writer.sql("COMMIT PREPARED 'writer'")
    settle(db)
    assert accepted(receiver) == [("under way", 1)]


def test_backlog_is_chosen_by_the_topics_of_its_time(db, receiver):
    subscribe(db, receiver, topics="one")
    db.sql("SELECT outbox.pause('hook')")
    topics = ["one", "two", "three"]
    for n, then in enumerate(topics):
        subscribe(db, receiver, topics=then)
        for topic in topics:
            publish(db, "a", n, topic=topic)
    assert status(db)["backlog"] == 3
    db.sql("SELECT outbox.resume('hook')")
    settle(db)
    assert [(r.json["type"], r.json["data"]["n"]) for r in receiver.requests] == [
        ("one", 0),
        ("two", 1),
        ("three", 2),
    ]


def test_narrower_match_keeps_the_backlog(db):
    pull(db, "*")
    publish(db, "a", 1)
    pull(db, "*", {"tenant": 7})
    publish(db, "a", 2)
    assert polled(db) == [1]
    with pytest.raises(ObjectNotInPrerequisiteState):
        db.sql("SELECT outbox.unsubscribe('hook')")


@pytest.mark.parametrize("constraints", ["DEFERRED", "IMMEDIATE"])
def test_change_takes_effect_at_its_commit(db, constraints):
    other = db.connect()
    pull(db, "old")
    with db.transaction():
        db.sql(f"SET CONSTRAINTS ALL {constraints}")
        pull(db, "fleeting")
        pull(db, "new")
        for n, topic in enumerate(["old", "fleeting", "new"]):
            publish(other, "a", n, topic=topic)
            publish(db, "a", 10 + n, topic=topic)
    assert polled(db) == [0, 12]


def test_replay_goes_by_the_present_topics(db):
    pull(db, "old")
    publish(db, "a", 1, topic="old")
    publish(db, "a", 2, topic="new")
    db.sql("SELECT outbox.discard_before('hook', 'infinity')")
    pull(db, "new")
    db.sql("SELECT outbox.replay('hook', '-infinity')")
    assert polled(db) == [2]


def test_replay_keeps_a_backlog_of_former_topics(db):
    pull(db, "old")
    publish(db, "a", 1, topic="old")
    publish(db, "a", 2, topic="new")
    pull(db, "new")
    db.sql("SELECT outbox.replay('hook', '-infinity')")
    assert polled(db) == [1, 2]


def test_replay_keeps_a_dead_letter_of_former_topics(db, receiver):
    receiver.answer_next(500)
    subscribe(db, receiver, topics="old", retry=NO_RETRY)
    publish(db, "a", 1, topic="old")
    await_status(db, dead=1)
    subscribe(db, receiver, topics="new")
    db.sql("SELECT outbox.replay('hook', '-infinity')")
    settle(db)
    assert accepted(receiver) == [("a", 1)]


def test_unsubscribe_looks_again_after_deferred_constraints(db):
    pull(db, "*")
    with pytest.raises(ObjectNotInPrerequisiteState), db.transaction():
        db.sql("SELECT outbox.unsubscribe('hook')")
        db.sql("SET CONSTRAINTS ALL IMMEDIATE")
        publish(db.connect(), "a")
    assert polled(db) == [1]


def test_unsubscribe_cannot_be_prepared_unless_it_discards(db):
    pull(db, "*")
    with pytest.raises(FeatureNotSupported):
        db.sql("BEGIN; SELECT outbox.unsubscribe('hook'); PREPARE TRANSACTION 'leaving'")
    db.sql("BEGIN; SELECT outbox.unsubscribe('hook', true); PREPARE TRANSACTION 'leaving'")
    db.sql("COMMIT PREPARED 'leaving'")
    assert db.sql("SELECT * FROM outbox.status") == []


def test_unsubscribe_that_is_rolled_back_does_not_look_again(db):
    pull(db, "*")
    with db.transaction():
        with db.transaction(force_rollback=True), db.transaction():
            db.sql("SELECT outbox.unsubscribe('hook')")
        publish(db.connect(), "a")
    assert polled(db) == [1]


def test_unsubscribe_is_not_owed_its_own_messages_nor_the_extension(db):
    pull(db, "*")
    with db.transaction():
        publish(db, "a")
        db.sql("SELECT outbox.unsubscribe('hook')")
    pull(db, "*")
    db.sql("BEGIN; SELECT outbox.unsubscribe('hook'); DROP EXTENSION outbox_saga; COMMIT")
    assert db.one("SELECT to_regnamespace('outbox')") is None


def test_received_backlog_follows_to_a_destination_that_does_not_forward(db, receiver):
    pull(db, "*")
    receive(db, event("owed"))
    subscribe(db, receiver)
    receive(db, event("not owed"))
    settle(db)
    assert [r.json["id"] for r in receiver.requests] == ["owed"]


def test_relay_does_not_wait_for_a_consumer_who_has_taken_over(db, receiver):
    hang = Hang()
    receiver.answer_next(500, hang)
    subscribe(db, receiver, topics="event")
    id = publish(db, "a")
    receiver.wait_for(2)
    consumer = db.connect()
    pull(db, "event")
    with consumer.transaction():
        consumer.sql("SELECT outbox.ack('hook', %s)", [[id]])
        hang.release()
        round_trip(db)
        round_trip(db)
    settle(db)
