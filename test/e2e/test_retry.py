"""Order, retries, the circuit breaker and dead letters."""

import random
import secrets
import time
from datetime import timedelta

import pytest

from harness import Drop, Hang, Reset, wait_until
from harness.delivery import (
    IMPATIENT,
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
from webhooks import relay_memory_mb

POISONS = pytest.mark.parametrize("poison", [500, 502, Reset()], ids=["500", "502", "reset"])


def in_order(messages, keys, count):
    """Whether these are the numbers 1 to count, each once, with mod(n, keys) as their key."""
    expected = [(str(n % keys), n) for n in range(1, count + 1)]
    return sorted(messages, key=lambda m: m[0]) == sorted(expected, key=lambda m: m[0])


def test_failing_message_holds_its_key_and_no_other(db, receiver):
    second_try = Hang(then=500)
    answers = iter([500, second_try])
    receiver.answer = lambda request: next(answers, 200) if carried(request) == [("a", 1)] else 200
    subscribe(db, receiver)
    with db.transaction():
        publish(db, "a", 1)
        publish(db, "a", 2)
        publish(db, "b", 1)
    wait_until(lambda: numbers(carried(*receiver.requests), "a") == [1, 1])
    publish(db, "a", 3)
    publish(db, "b", 2)
    wait_until(lambda: accepted(receiver) == [("b", 1), ("b", 2)])
    assert failures(db) == [("a", 1, "retrying"), ("a", 2, "waiting"), ("a", 3, "waiting")]

    second_try.release()
    settle(db)
    assert numbers(carried(*receiver.requests), "a") == [1, 1, 1, 2, 3]
    assert failures(db) == []


def test_messages_without_a_key_do_not_wait_for_each_other(db, receiver):
    receiver.answer = lambda request: 500 if carried(request) == [(None, 1)] else 200
    subscribe(db, receiver, retry=SLOW, http="concurrency => 1")
    publish_many(db, 3, "NULL::text")
    receiver.wait_for_accepted(2)
    await_status(db, backlog=1, failing=1)


@pytest.mark.parametrize("answer", [500, Hang()], ids=["failing", "hanging"])
def test_other_keys_pass_half_a_million_messages_of_one_key(db, receiver, answer):
    receiver.answer = for_keys("bad", answer)
    subscribe(db, receiver, http="timeout => '5 min'")
    publish_many(db, 500_000, "'bad'")
    publish_many(db, 100, "mod(n, 5)::text")
    receiver.wait_for_accepted(100, timeout=90)
    assert in_order(accepted(receiver), 5, 100)
    assert set(numbers(carried(*receiver.requests), "bad")) == {1}
    await_status(db, backlog=500_000)


def test_other_keys_pass_a_hanging_key_that_has_nearly_filled_the_window(db, receiver):
    receiver.answer = for_keys("bad", Hang())
    subscribe(db, receiver, http="timeout => '5 min'")
    with db.transaction():
        publish(db, "good", 1)
        publish(db, "good", 2)
        publish_many(db, 20_000, "'bad'")
        publish(db, "good", 3)
    receiver.wait_for_accepted(3)


def test_other_keys_pass_a_key_that_is_first_in_a_hanging_batch(db, receiver):
    receiver.answer = for_keys("bad", Hang())
    subscribe(db, receiver, http="timeout => '5 min', batch_size => 10")
    publish_many(db, 2, "'bad' || n")
    assert carried(*receiver.wait_for(1)) == [("bad1", 1), ("bad2", 2)]
    publish_many(db, 20_000, "'bad1'", first=3)
    publish(db, "good")
    wait_until(lambda: accepted(receiver) == [("good", 1)])


def test_long_queue_behind_a_failure_drains_in_order(db, receiver):
    receiver.answer = 500
    subscribe(db, receiver, http="batch_size => 100")
    publish_many(db, 20_000, "mod(n, 2)::text")
    await_status(db, failing=2, seq=20_000)
    receiver.answer = 200
    publish_many(db, 1000, "mod(n, 2)::text", first=20_001)
    settle(db)
    assert in_order(accepted(receiver), 2, 21_000)


@POISONS
def test_other_keys_pass_thousands_of_poison_messages(db, receiver, poison):
    receiver.answer = for_keys("bad", poison)
    subscribe(db, receiver, retry=SLOW)
    with db.transaction():
        publish_many(db, 3000, "'bad' || n")
        publish_many(db, 200, "mod(n, 50)::text")
    receiver.wait_for_accepted(200)
    assert in_order(accepted(receiver), 50, 200)


def test_few_good_keys_get_through_among_many_that_look_like_an_outage(db, receiver):
    receiver.answer = for_keys("bad", 502)
    subscribe(db, receiver, retry=SLOW)
    good = [*range(1, 100, 3), *random.Random(1).sample(range(100, 1000), 90)]
    publish_many(db, 1000, f"CASE WHEN n = ANY (ARRAY{good}) THEN 'good' ELSE 'bad' END || n")
    receiver.wait_for_accepted(len(good))


def test_good_key_gets_through_a_breaker_that_poison_has_opened(db, receiver):
    receiver.answer = for_keys("bad", 502)
    subscribe(db, receiver, retry="outbox.backoff('1 ms', '1 hour')")
    publish_many(db, 40, "'bad' || n")
    with db.transaction():
        publish_many(db, 40, "'bad' || n", first=41)
    await_status(db, state="unavailable", failing=80)
    with db.transaction():
        publish(db, "good")
        publish(db, "bad")
    receiver.wait_for_accepted(1)


@POISONS
def test_poison_among_healthy_keys_becomes_a_dead_letter(db, receiver, poison):
    receiver.answer = for_keys("bad", poison)
    subscribe(db, receiver, retry=IMPATIENT)
    publish_many(db, 11, "CASE n WHEN 1 THEN 'bad' ELSE 'good' END")
    await_status(db, state="active", dead=1, failing=0, backlog=1)
    assert failures(db) == [("bad", 1, "dead")]


def test_dead_letter_holds_its_key_across_a_crash(make_server, receiver):
    db = make_server().create_database()
    receiver.answer_next(500)
    subscribe(db, receiver, topics="event", retry=NO_RETRY)
    publish(db, "a", 1)
    await_status(db, dead=1)
    publish(db, "a", 2)
    db.server.crash()
    publish(db, "a", 3)
    publish(db, "b", 1)
    await_status(db, backlog=3)
    assert failures(db) == [("a", 1, "dead"), ("a", 2, "waiting"), ("a", 3, "waiting")]
    assert carried(*receiver.requests) == [("a", 1), ("b", 1)]
    assert not db.one("SELECT outbox.wait('hook', '0')")


def test_refused_connections_make_no_dead_letter(db, receiver, make_receiver):
    receiver.down()
    subscribe(db, receiver, retry=NO_RETRY)
    publish_many(db, 300, "mod(n, 50)::text")
    assert "connect" in await_status(db, state="unavailable")["last_error"].lower()

    # Another subscription's retries are the clock.
    clock = make_receiver()
    clock.answer = 500
    subscribe(db, clock, "clock")
    publish(db, "1", 301)
    clock.wait_for(10)
    assert {"dead": 0, "failing": 0, "backlog": 301}.items() <= status(db).items()
    db.sql("SELECT outbox.unsubscribe('clock', discard => true)")

    receiver.up()
    settle(db)
    assert in_order(accepted(receiver), 50, 301)
    await_status(db, state="active", last_error=None)


def test_probing_goes_on_with_nothing_else_to_wake_the_relay(db, receiver):
    receiver.down()
    subscribe(db, receiver, retry="outbox.backoff('100 ms', '100 ms')")
    publish(db, "a")
    await_status(db, state="unavailable")
    assert not db.one("SELECT outbox.wait('hook', '500 ms')")
    receiver.up()
    receiver.wait_for(1, timeout=5)  # Less than the relay's own poll.


@pytest.mark.parametrize("answer", [503, 429, Drop()], ids=["503", "429", "drop"])
@pytest.mark.parametrize("keys", [1, 50])
def test_outage_makes_no_dead_letter(db, receiver, answer, keys):
    subscribe(db, receiver, retry=NO_RETRY)
    publish_many(db, 10, f"mod(n, {keys})::text")
    settle(db)
    receiver.answer = answer
    publish_many(db, 190, f"mod(n, {keys})::text", first=11)
    await_status(db, state="unavailable")
    receiver.wait_for(len(receiver.requests) + 10)
    assert status(db)["dead"] == 0
    receiver.answer = 200
    settle(db)
    assert in_order(accepted(receiver), keys, 200)


def test_one_success_in_an_outage_makes_no_dead_letter(db, receiver):
    receiver.answer = 503
    subscribe(db, receiver, retry=IMPATIENT)
    publish_many(db, 10, "n::text")
    await_status(db, state="unavailable", failing=10)
    receiver.answer_next(200)
    receiver.wait_for_accepted(1)
    most_attempts = "SELECT max(attempts) FROM outbox.failures"
    enough = db.one(most_attempts) + 7
    wait_until(lambda: db.one(most_attempts) >= enough or status(db)["dead"])
    assert status(db)["dead"] == 0


def test_open_breaker_spares_the_receiver(db, receiver):
    receiver.answer = 503
    subscribe(db, receiver, topics="event", retry=SLOW, http="concurrency => 8")
    publish_many(db, 1000, "n::text")
    await_status(db, state="unavailable")
    round_trip(db)
    assert len(receiver.requests) < 20


def test_hanging_endpoint_does_not_hold_up_a_healthy_one(db, make_receiver):
    hanging, healthy = make_receiver(), make_receiver()
    hanging.answer = Hang()
    subscribe(db, hanging, "hanging", http="timeout => '5 min'")
    subscribe(db, healthy, http="batch_size => 100")
    publish_many(db, 40_000, "mod(n, 100)::text")
    settle(db)
    assert in_order(accepted(healthy), 100, 40_000)
    assert len(hanging.wait_for(32)) == 32


def test_retries_go_on_while_another_endpoint_hangs_on_a_large_message(db, make_receiver):
    hanging, flaky = make_receiver(), make_receiver()
    hanging.answer = Hang()
    subscribe(db, hanging, "hanging", topics="large", http="timeout => '5 min'")
    publish_many(db, 1, "'a'", topic="large", padding=20_000_000)
    hanging.wait_for(1)

    flaky.answer_next(Hang(), 500)
    subscribe(db, flaky, topics="event", http="timeout => '5 min'")
    publish(db, "slow")
    flaky.wait_for(1)
    publish(db, "retried")
    assert carried(*flaky.wait_for_accepted(1)) == [("retried", 1)]


@pytest.mark.parametrize("attempt", [31, 64, 100_000])
def test_delay_of_a_late_attempt_is_the_maximum(db, receiver, attempt):
    receiver.answer = 500
    subscribe(db, receiver, retry="outbox.backoff('10 min', '1 hour')")
    publish(db, "a")
    await_status(db, failing=1)
    with db.transaction():
        db.sql("SELECT outbox.redeliver('hook')")
        db.sql("UPDATE outbox.hold SET attempts = %s", [attempt - 1])
    query = "SELECT due_at - failed_at FROM outbox.hold WHERE attempts = %s"
    (delay,) = wait_until(lambda: db.column(query, [attempt]))
    assert timedelta(minutes=47) < delay <= timedelta(hours=1)


def test_delay_doubles_and_is_spread(db, receiver):
    receiver.answer = 500
    subscribe(db, receiver, retry="outbox.backoff('100 s', '1 hour')")
    publish_many(db, 50, "n::text")
    delays = "SELECT extract(epoch FROM due_at - failed_at) FROM outbox.hold WHERE attempts = %s"
    for attempt, most in [(1, 100), (2, 200), (3, 400)]:
        wait_until(lambda attempt=attempt: len(db.column(delays, [attempt])) == 50)
        found = db.column(delays, [attempt])
        assert 0.79 * most < min(found) < max(found) - 5 and max(found) <= most
        with db.transaction():
            db.sql("SELECT outbox._take_subscription('hook')")
            db.sql("UPDATE outbox.hold SET due_at = now()")


@pytest.mark.parametrize("poison", [500, 502])
def test_failed_batch_is_split_until_the_poison_stands_alone(db, receiver, poison):
    receiver.answer = lambda request: poison if ("3", 43) in carried(request) else 200
    subscribe(db, receiver, retry=IMPATIENT, http="batch_size => 100")
    publish_many(db, 100, "mod(n, 10)::text")
    await_status(db, backlog=6, seq=100)
    held = [("3", n) for n in range(43, 100, 10)]
    assert [(key, n) for key, n, _ in failures(db)] == held
    assert in_order(accepted(receiver) + held, 10, 100)
    assert [n for _, n in carried(receiver.requests[0])] == [*range(1, 101)]
    assert len(receiver.accepted) < 20


def test_too_many_failing_keys_stop_new_messages(db, receiver):
    db.sql(f"ALTER DATABASE {db.name} SET outbox_saga.max_failing_keys = 20")
    db.sql(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE backend_type ~ 'relay'"
    )
    db.disconnect()
    receiver.answer = 401
    subscribe(db, receiver, topics="event", retry=NO_RETRY, http="concurrency => 4")
    publish_many(db, 1000, "mod(n, 500)::text")
    await_status(db, state="overwhelmed")
    round_trip(db)
    assert 20 <= status(db)["dead"] <= 24 and status(db)["backlog"] == 1000
    assert len(receiver.requests) <= 24 and len(failures(db)) <= 48

    wait_until(lambda: status(db)["dead"] == len(receiver.requests))
    receiver.answer = 200
    db.sql("SELECT outbox.redeliver('hook')")
    settle(db)
    assert in_order(accepted(receiver), 500, 1000)


def test_gone_pauses_the_subscription(db, receiver):
    receiver.answer_next(410)
    subscribe(db, receiver, topics="event", retry=NO_RETRY)
    publish(db, "a", 1)
    assert "410" in await_status(db, state="paused")["last_error"]
    publish(db, "b", 1)
    round_trip(db)
    assert len(receiver.requests) == 1
    db.sql("SELECT outbox.resume('hook')")
    settle(db)
    assert sorted(accepted(receiver)) == [("a", 1), ("b", 1)]
    await_status(db, state="active", last_error=None)


def test_rate_limit_covers_retries_and_spares_other_subscriptions(db, make_receiver):
    limited, free = make_receiver(), make_receiver()
    limited.answer_next(*[500] * 10)
    subscribe(db, limited, http="rate_limit => 50")
    subscribe(db, free, "free")
    began = time.monotonic()
    publish_many(db, 30, "mod(n, 10)::text")
    settle(db)
    assert in_order(accepted(limited), 10, 30)
    assert all(r.time - began >= (n - 1) / 50 for n, r in enumerate(limited.requests))

    subscribe(db, limited, http="rate_limit => 0.01")
    publish_many(db, 30, "mod(n, 10)::text", first=31)
    settle(db, "free")
    assert len(limited.requests) <= 41


def test_large_messages_go_aside_and_come_back_within_100_mb(db, receiver):
    receiver.answer_next(*[500] * 4)
    db.sql("CREATE TABLE noise AS SELECT %s::text AS text", [secrets.token_urlsafe(12 << 20)])
    for name in ("first", "second"):
        subscribe(db, receiver, name)
    db.sql("SELECT outbox.publish('t', to_jsonb(text), 'a') FROM noise, generate_series(1, 3)")
    for name in ("first", "second"):
        settle(db, name)
    assert [len(request.json["data"]) for request in receiver.accepted] == [16 << 20] * 6
    assert relay_memory_mb(db) < 100
