"""An operator's commands, also inside transactions and while a request is under way."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.errors import ObjectNotInPrerequisiteState, SerializationFailure, UndefinedObject

from harness import Hang, Response, wait_until
from harness.delivery import (
    NO_RETRY,
    SLOW,
    accepted,
    await_status,
    carried,
    failures,
    for_keys,
    numbers,
    publish,
    publish_many,
    round_trip,
    settle,
    status,
    subscribe,
)
from webhooks import peak_memory_mb

LATE_ANSWERS = pytest.mark.parametrize("late", [200, 500, 410])


@pytest.fixture
def dead(db, receiver):
    """The ids of a1, a2, b1 and b2.  The first of each key is dead; the receiver is mended."""
    receiver.answer = Response(500, "no such order")
    subscribe(db, receiver, topics="event", retry=NO_RETRY)
    ids = {f"{key}{n}": publish(db, key, n) for key in "ab" for n in (1, 2)}
    await_status(db, dead=2, seq=4)
    receiver.answer = 200
    return ids


def under_way(db, receiver, late):
    """Has a1 hang, with a2 behind it.  Returns its id and the Hang."""
    receiver.answer_next(hang := Hang(then=late))
    subscribe(db, receiver, topics="event", retry=NO_RETRY)
    first = publish(db, "a", 1)
    publish(db, "a", 2)
    receiver.wait_for(1)
    return first, hang


def test_failures_and_deliveries_say_where_messages_stand(db, dead):
    db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify('c'), since => '-infinity')")
    db.sql("SELECT outbox.subscribe('queue', '*', outbox.pull(), since => '-infinity')")
    db.sql("SELECT outbox.subscribe('other', 'other', outbox.pull(), since => '-infinity')")
    settle(db, "bell")

    query = "SELECT subscription, state, attempts FROM outbox.deliveries(%s)"
    bell, queue = ("bell", "settled", None), ("queue", "pending", None)
    assert db.sql(query, [dead["a1"]]) == [bell, ("hook", "dead", 1), queue]
    assert db.sql(query, [dead["a2"]]) == [bell, ("hook", "waiting", 0), queue]
    with pytest.raises(UndefinedObject):
        db.sql("SELECT outbox.deliveries(gen_random_uuid())")

    (row,) = db.dicts("SELECT * FROM outbox.failures WHERE id = %s", [dead["b1"]])
    assert (row["topic"], row["payload"]) == ("event", {"key": "b", "n": 1})
    assert row["next_attempt_at"] is None and "no such order" in row["last_error"]


def test_redeliver_one_and_then_all(db, receiver, dead):
    with pytest.raises(UndefinedObject, match="not failing"):
        db.sql("SELECT outbox.redeliver('hook', %s)", [dead["a2"]])
    db.sql("SELECT outbox.redeliver('hook', %s)", [dead["a1"]])
    await_status(db, backlog=2, dead=1)
    assert accepted(receiver) == [("a", 1), ("a", 2)]
    assert db.one("SELECT outbox.redeliver('hook')") == 1
    settle(db)
    assert accepted(receiver)[2:] == [("b", 1), ("b", 2)]
    assert db.one("SELECT outbox.redeliver('hook')") == 0


def test_discard_frees_the_key(db, receiver, dead):
    db.sql("SELECT outbox.discard('hook', %s)", [dead["a1"]])
    db.sql("SELECT outbox.discard('hook', %s)", [dead["b2"]])
    await_status(db, backlog=1)
    assert (accepted(receiver), failures(db)) == ([("a", 2)], [("b", 1, "dead")])
    for settled in ("a1", "a2"):
        with pytest.raises(UndefinedObject, match="not unsettled"):
            db.sql("SELECT outbox.discard('hook', %s)", [dead[settled]])


def test_discard_before_covers_failures_and_the_log(db, receiver, dead):
    db.sql("SELECT outbox.pause('hook')")
    publish(db, "c", 1)
    publish(db, "c", 1, topic="other")
    then = db.one("SELECT clock_timestamp()")
    publish(db, "a", 3)
    skipped = publish(db, "a", 4)
    publish(db, "a", 5)
    assert db.one("SELECT outbox.discard_before('hook', %s)", [then]) == 5
    db.sql("SELECT outbox.discard('hook', %s)", [skipped])
    db.sql("SELECT outbox.resume('hook')")
    settle(db)
    assert accepted(receiver) == [("a", 3), ("a", 5)]


def test_replay_sends_again_in_order_with_the_same_ids(db, receiver):
    subscribe(db, receiver)
    publish(db, "a", 1)
    then = db.one("SELECT clock_timestamp()")
    publish_many(db, 2, "'a'", first=2)
    settle(db)
    db.sql("SELECT outbox.replay('hook', %s)", [then])
    settle(db)
    assert numbers(accepted(receiver), "a") == [1, 2, 3, 2, 3]
    assert [r.body for r in receiver.requests[1:3]] == [r.body for r in receiver.requests[3:]]


def test_replay_takes_in_dead_letters_and_stays_behind_earlier_ones(db, receiver, dead):
    since = db.one("SELECT created_at FROM outbox.messages WHERE id = %s", [dead["a2"]])
    db.sql("SELECT outbox.replay('hook', %s)", [since])
    await_status(db, backlog=2, seq=4)
    assert accepted(receiver) == [("b", 1), ("b", 2)]
    assert failures(db) == [("a", 1, "dead"), ("a", 2, "waiting")]


@pytest.mark.parametrize("suffix", ["('hook')", "_all()"])
def test_pause_holds_messages_until_resume(db, receiver, suffix):
    subscribe(db, receiver)
    publish(db, "a", 1)
    settle(db)
    with db.transaction():
        db.sql(f"SELECT outbox.pause{suffix}, outbox.pause{suffix}")
        publish(db, "a", 2)
    assert not db.one("SELECT outbox.wait('hook', '200 ms')")
    assert (status(db)["state"], len(receiver.requests)) == ("paused", 1)
    db.sql(f"SELECT outbox.resume{suffix}, outbox.resume{suffix}")
    settle(db)
    assert accepted(receiver) == [("a", 1), ("a", 2)]


def test_pause_all_applies_before_the_relay_is_told(db, receiver):
    """A commit is visible a moment before it clears caches.  Here that moment lasts."""
    subscribe(db, receiver)
    publish(db, "a", 1)
    settle(db)
    db.sql("ALTER TABLE outbox.halt DISABLE TRIGGER reconfigure")
    publish(db, "a", 2)
    settle(db)
    with db.transaction():
        db.sql("SELECT outbox.pause_all()")
        publish(db, "a", 3)
    assert not db.one("SELECT outbox.wait('hook', '200 ms')")
    assert len(receiver.requests) == 2


def test_resume_all_leaves_a_pause_by_name(db, receiver):
    subscribe(db, receiver, topics="event")
    db.sql("SELECT outbox.pause('hook'), outbox.pause_all()")
    publish(db, "a")
    db.sql("SELECT outbox.resume_all()")
    round_trip(db)
    assert (status(db)["state"], receiver.requests) == ("paused", [])


def test_resume_probes_at_once(db, receiver):
    receiver.down()
    subscribe(db, receiver, retry=SLOW)
    publish(db, "a")
    await_status(db, state="unavailable")
    receiver.up()
    db.sql("SELECT outbox.resume('hook')")
    settle(db)


def test_outage_is_not_shown_once_its_messages_are_discarded(db, receiver):
    receiver.down()
    subscribe(db, receiver, retry=SLOW)
    message = publish(db, "a")
    await_status(db, state="unavailable")
    db.sql("SELECT outbox.discard('hook', %s)", [message])
    assert status(db)["state"] == "active"


def test_unsubscribe_refuses_unless_told_to_discard(db, receiver, dead):
    with pytest.raises(ObjectNotInPrerequisiteState, match="unsettled"):
        db.sql("SELECT outbox.unsubscribe('hook')")
    db.sql("SELECT outbox.unsubscribe('hook', discard => true)")
    for table in ("subscription", "progress", "aside", "hold", "outage"):
        assert db.sql(f"SELECT * FROM outbox.{table}") == []
    publish(db, "a", 3)
    round_trip(db)
    assert accepted(receiver) == []


def test_unsubscribe_minds_only_the_messages_that_it_wants(db, receiver):
    subscribe(db, receiver, topics="event")
    publish(db, "a")
    settle(db)
    with db.transaction():
        db.sql("SELECT outbox.unsubscribe('hook')")
        publish(db.connect(), "a", topic="other")
    assert db.sql("SELECT * FROM outbox.status") == []


def test_unsubscribe_sees_a_message_committed_while_it_waits_for_its_lock(db, receiver):
    subscribe(db, receiver)
    db.sql("SELECT outbox.pause('hook')")
    holder, leaver = db.connect(), db.connect()
    with ThreadPoolExecutor(1) as pool:
        with holder.transaction():
            holder.sql("SELECT outbox.redeliver('hook')")
            leaving = pool.submit(leaver.sql, "SELECT outbox.unsubscribe('hook')")
            db.wait_until_blocked(leaver)
            publish(db, "a")
        with pytest.raises(ObjectNotInPrerequisiteState):
            leaving.result()
    assert status(db)["backlog"] == 1


@pytest.mark.parametrize(
    "setting",
    [
        "TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "CONSTRAINTS ALL IMMEDIATE",
    ],
)
def test_unsubscribe_sees_a_message_committed_before_its_own_commit(db, receiver, setting):
    receiver.down()
    subscribe(db, receiver)
    with pytest.raises(ObjectNotInPrerequisiteState), db.transaction():
        db.sql(f"SET {setting}")
        db.sql("SELECT outbox.unsubscribe('hook')")
        publish(db.connect(), "a")
    receiver.up()
    settle(db)
    assert accepted(receiver) == [("a", 1)]


COMMANDS = {
    "redeliver": "redeliver('hook')",
    "discard": "discard('hook', %(a1)s)",
    "discard_before": "discard_before('hook', 'infinity')",
    "replay": "replay('hook', '-infinity')",
    "pause": "pause('hook')",
    "pause_all": "pause_all()",
    "unsubscribe": "unsubscribe('hook', discard => true)",
    "subscribe": "subscribe('hook', '*', outbox.notify('c'))",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_has_no_effect_until_commit_and_none_after_rollback(db, receiver, dead, command):
    before = failures(db)
    operator = db.connect()
    with operator.transaction(force_rollback=True):
        operator.sql(f"SELECT outbox.{COMMANDS[command]}", dead)
        publish(db, "c", 1)
        receiver.wait_for_accepted(1)
        publish(db, "a", 3)
    publish(db, "c", 2)
    await_status(db, state="active", seq=7)
    assert accepted(receiver) == [("c", 1), ("c", 2)]
    assert failures(db) == [*before, ("a", 3, "waiting")]


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_commands_act_on_what_came_after_their_snapshot(db, receiver, level):
    receiver.answer = for_keys("bad", 500)
    subscribe(db, receiver, retry=NO_RETRY)
    operator = db.connect()
    with operator.transaction():
        operator.sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
        assert failures(operator) == []
        first = publish(db, "bad1")
        publish(db, "bad2")
        await_status(db, dead=2)
        receiver.answer = 200
        operator.sql("SELECT outbox.discard('hook', %s)", [first])
        assert operator.one("SELECT outbox.redeliver('hook')") == 1
    settle(db)
    assert accepted(receiver) == [("bad2", 1)]


def test_command_on_a_row_newer_than_its_snapshot_fails_rather_than_do_nothing(db, receiver):
    operator = db.connect()

    def race(meanwhile, command):
        with pytest.raises(SerializationFailure), operator.transaction():
            operator.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            operator.sql("SELECT 1")
            db.sql(f"SELECT outbox.{meanwhile}")
            operator.sql(f"SELECT outbox.{command}")

    declare = "subscribe('hook', '{}', outbox.notify('c'))".format
    race(declare("a"), "pause('hook')")
    race("pause('hook')", "resume('hook')")
    race("resume('hook')", "pause('hook')")
    race(declare("b"), declare("a"))
    race("redeliver('hook')", "unsubscribe('hook')")


@LATE_ANSWERS
@pytest.mark.parametrize("command", ["discard('hook', %(id)s)", "discard_before('hook', %(at)s)"])
def test_late_answer_for_a_discarded_message_changes_nothing(db, receiver, late, command):
    first, hang = under_way(db, receiver, late)
    second = db.one("SELECT max(created_at) FROM outbox.messages")
    db.sql(f"SELECT outbox.{command}", {"id": first, "at": second})
    hang.release()
    settle(db)
    assert carried(*receiver.requests) == [("a", 1), ("a", 2)]
    assert (status(db)["state"], failures(db), receiver.max_in_flight) == ("active", [], 1)


@LATE_ANSWERS
def test_late_answer_does_not_undo_a_replay(db, receiver, late):
    _, hang = under_way(db, receiver, late)
    db.sql("SELECT outbox.replay('hook', '-infinity')")
    round_trip(db)
    hang.release()
    settle(db)
    assert carried(*receiver.requests) == [("a", 1), ("a", 1), ("a", 2)]


@LATE_ANSWERS
def test_late_answer_does_not_touch_a_new_subscription_of_the_same_name(db, receiver, late):
    _, hang = under_way(db, receiver, late)
    with db.transaction():
        db.sql("SELECT outbox.unsubscribe('hook', discard => true)")
        subscribe(db, receiver, topics="event", more="since => '-infinity'")
    hang.release()
    settle(db)
    assert numbers(carried(*receiver.requests[1:]), "a")[-2:] == [1, 2]
    assert (status(db)["state"], failures(db)) == ("active", [])


@pytest.mark.parametrize("suffix", ["('hook')", "_all()"])
def test_answer_that_comes_during_a_pause_counts(db, receiver, suffix):
    _, hang = under_way(db, receiver, 200)
    db.sql(f"SELECT outbox.pause{suffix}")
    assert not db.one("SELECT outbox.wait('hook', '100 ms')")
    hang.release()
    await_status(db, backlog=1)
    assert len(receiver.requests) == 1
    db.sql(f"SELECT outbox.resume{suffix}")
    settle(db)
    assert carried(*receiver.requests) == [("a", 1), ("a", 2)]


def test_answer_that_comes_while_a_command_is_open_counts(db, receiver):
    _, hang = under_way(db, receiver, 200)
    with db.transaction():
        db.sql("SELECT outbox.redeliver('hook')")
        hang.release()
        receiver.wait_for(2)
    settle(db)
    assert numbers(carried(*receiver.requests), "a").count(1) == 1


def test_command_does_not_wait_for_a_request_that_hangs(db, receiver):
    first, _ = under_way(db, receiver, 200)
    db.sql("SELECT outbox.discard('hook', %s)", [first])
    assert db.one("SELECT outbox.wait('hook', '20 s')")
    assert accepted(receiver) == [("a", 2)]


def test_null_arguments_are_refused(db, dead):
    for call in ("redeliver", "discard", "discard_before", "replay", "unsubscribe"):
        with pytest.raises(psycopg.errors.NullValueNotAllowed):
            db.sql(f"SELECT outbox.{call}('hook', NULL)")
    assert len(failures(db)) == 4


def test_discard_before_does_not_gather_old_failures_in_memory(db):
    db.sql(f"SELECT outbox.subscribe('hook', '*', outbox.pull(), retry => {SLOW})")
    db.sql("SELECT outbox.nack('hook', %s)", [publish(db, "a")])
    publish_many(db, 100, "'a'", padding=500_000)
    db.sql("SET outbox_saga.log_retention = 0")

    def all_aside():
        db.sql("SELECT FROM outbox.poll('hook')")
        db.sql("CALL outbox.maintain()")
        return db.sql("SELECT FROM outbox.messages LIMIT 1") == []

    wait_until(all_aside)
    operator = db.connect()
    before = peak_memory_mb(operator.one("SELECT pg_backend_pid()"))
    assert operator.one("SELECT outbox.discard_before('hook', 'infinity')") == 101
    assert peak_memory_mb(operator.one("SELECT pg_backend_pid()")) - before < 20
