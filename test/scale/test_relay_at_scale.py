"""The relay's memory, descriptors and disk use are bounded, whatever the load."""

import contextlib
import itertools
import re
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import Drop, Hang, Reset, wait_until
from harness.delivery import (
    SLOW,
    await_status,
    carried,
    for_keys,
    publish,
    publish_many,
    relay_pid,
    settle,
    status,
    subscribe,
)
from webhooks import relay_memory_mb

pytestmark = pytest.mark.timeout(900)

MEGABYTE = 1024 * 1024


@pytest.fixture
def db(make_server):
    return make_server().create_database()


def process_figure(pid, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@contextlib.contextmanager
def watching_the_relay(db):
    """Checks the peaks of its memory, shared buffers aside, and of its descriptors."""
    pid, done, private = relay_pid(db), threading.Event(), []

    def sample():
        while not done.wait(0.005):
            private.append(process_figure(pid, "RssAnon") / 1024)

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield
        finally:
            done.set()
        sampling.result()
    assert relay_pid(db) == pid

    # The kernel's peak misses no moment, but may date from before most buffers were touched.
    megabytes = max(*private, relay_memory_mb(db))
    descriptors = process_figure(pid, "FDSize")  # the size of their table, which never shrinks
    print(f"\nrelay: {megabytes:.0f} MB, room for {descriptors} descriptors")
    assert megabytes < 100
    assert descriptors <= 512


@contextlib.contextmanager
def timed(what):
    took = SimpleNamespace()
    began = time.monotonic()
    yield took
    took.seconds = time.monotonic() - began
    print(f"\n{what}: {took.seconds:.3f} s")


def test_backlog_of_ten_million_messages(db, make_receiver):
    down, hanging = make_receiver(), make_receiver()
    down.down()
    hanging.answer = Hang()
    subscribe(db, down, "down", retry="outbox.backoff()")
    subscribe(db, hanging, "hanging", http="timeout => '1 hour'")
    db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify('c')), outbox.pause('bell')")

    with watching_the_relay(db):
        for first in range(0, 10_000_000, 1_000_000):
            publish_many(db, 1_000_000, "mod(n, 100000)::text", first=first)
        with timed("outbox.status of three subscriptions, each ten million behind"):
            db.sql("SET statement_timeout = '2 s'")
            assert db.column("SELECT backlog FROM outbox.status") == [10_000_000] * 3
            db.sql("RESET statement_timeout")
        with timed("ten million notifications"):
            db.sql("SELECT outbox.resume('bell')")
            assert db.one("SELECT outbox.wait('bell', '10 min')")


def test_payloads_of_sixteen_megabytes(db, make_receiver):
    receivers = {name: make_receiver() for name in ("first", "second", "failing", "down")}
    sizes = {name: [] for name in receivers}

    def answer(request, name):
        sizes[name].append(len(request.body))
        request.body = b""
        return 500 if name == "failing" and len(sizes[name]) < 10 else 200

    for name, receiver in receivers.items():
        receiver.answer = lambda request, name=name: answer(request, name)
        subscribe(db, receiver, name, retry="outbox.backoff('100 ms', '1 s')")
    receivers["down"].down()

    with watching_the_relay(db), timed("20 messages of 16 MB to four subscriptions"):
        publish_many(db, 20, "mod(n, 10)::text", padding=16 * MEGABYTE)
        for name in ("first", "second", "failing"):
            settle(db, name)
        receivers["down"].up()
        settle(db, "down")
    assert [len(receiver.accepted) for receiver in receivers.values()] == [20] * 4
    assert min(map(min, sizes.values())) > 16 * MEGABYTE


def test_large_retries_of_many_subscriptions_take_turns(db, receiver):
    hang, attempts = Hang(), Counter()

    def answer(request):
        request.body = b""
        attempts[request.path] += 1
        return 500 if attempts[request.path] == 1 else hang

    receiver.answer = answer
    names = [f"hook{n}" for n in range(10)]
    for name in names:
        endpoint = SimpleNamespace(url=f"{receiver.url}/{name}")
        subscribe(db, endpoint, name, retry=SLOW)

    with watching_the_relay(db):
        publish_many(db, 1, "'a'", padding=16 * MEGABYTE)
        wait_until(lambda: db.one("SELECT sum(failing) FROM outbox.status") == len(names))
        db.sql("SELECT outbox.redeliver(name) FROM outbox.status")
        receiver.wait_for(len(names) + 1)
        hang.release()
        for name in names:
            settle(db, name)


def test_many_retries_of_one_subscription_take_turns(db, receiver):
    receiver.answer = 500
    subscribe(db, receiver, retry=SLOW, http="concurrency => 1000")
    with watching_the_relay(db):
        publish_many(db, 600, "n::text", padding=240_000)
        await_status(db, failing=600)
        receiver.answer = 200
        db.sql("SELECT outbox.redeliver('hook')")
        settle(db)
    assert len(receiver.accepted) == 600


def test_failing_key_with_a_million_messages_behind_it(db, receiver):
    receiver.answer = for_keys("bad", 500)
    subscribe(db, receiver, retry="outbox.backoff()")
    with watching_the_relay(db):
        publish_many(db, 1_000_000, "'bad'")
        with timed("a message behind a million of a failing key"):
            publish(db, "good")
            receiver.wait_for_accepted(1, timeout=300)
    await_status(db, backlog=1_000_000)
    with timed("outbox.status with a million messages aside"):
        assert status(db)["failing"] == 1


def test_dead_tenth_of_a_thousand_subscriptions_does_not_slow_the_rest(db, make_receiver):
    healthy, hanging, down = make_receiver(), make_receiver(), make_receiver()
    with db.transaction():
        for n in range(1000):
            base = healthy if n % 10 else hanging if n % 20 else down
            endpoint = SimpleNamespace(url=f"{base.url}/{n}")
            subscribe(
                db, endpoint, f"hook {n}", retry="outbox.backoff()", http="timeout => '1 hour'"
            )

    def deliver(first, what):
        with timed(f"30 messages to 900 healthy subscriptions, beside 100 {what} ones") as took:
            publish_many(db, 30, "n::text", first=first)
            healthy.wait_for(900 * (first + 29), timeout=300)
        return took.seconds

    with watching_the_relay(db):
        undisturbed = deliver(1, "healthy")
        hanging.answer = Hang()
        down.down()
        disturbed = [deliver(31, "dying"), deliver(61, "dead")]
        settled = "SELECT count(*) FROM outbox.status WHERE state = 'active' AND backlog = 0"
        wait_until(lambda: db.one(settled) == 900)
    with timed("outbox.status of 1000 subscriptions"):
        db.sql("SELECT * FROM outbox.status")

    copies = Counter((request.path, *carried(request)) for request in healthy.requests)
    assert len(copies) == 900 * 90 and set(copies.values()) == {1}
    assert max(disturbed) < 2 * undisturbed


def test_disk_use_levels_off_under_steady_load(make_server, receiver):
    """Time runs fast here: retention is four seconds, and autovacuum comes each second."""
    settings = {"outbox_saga.log_retention": "4s", "autovacuum_naptime": "1s"}
    db = make_server(settings).create_database()
    answered = itertools.count()

    def answer(request):
        request.body = b""
        return 500 if next(answered) % 50 == 0 else 200

    receiver.answer = answer
    subscribe(db, receiver, http="batch_size => 100")
    db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify('c'))")
    write = """SELECT count(outbox.publish('t', to_jsonb(%s::text || n), mod(n, 100)::text))
               FROM generate_series(1, 500) n"""
    size = "SELECT pg_database_size(current_database())"
    empty, sizes, began = db.one(size), [], time.monotonic()

    with watching_the_relay(db):
        for tick in range(600):
            time.sleep(max(began + tick / 10 - time.monotonic(), 0))
            db.sql(write, [secrets.token_hex(250)])
            sizes.append((db.one(size) - empty) / MEGABYTE)
        settle(db)

    peaks = [max(sizes[first : first + 200]) for first in (0, 200, 400)]
    print(f"\nafter 100,000, 200,000 and 300,000 messages: {[round(p, 1) for p in peaks]} MB")
    assert peaks[2] < 1.25 * peaks[1]


def test_million_sends_with_failures(make_server, receiver):
    db = make_server({"autovacuum_naptime": "1s"}).create_database()
    answered, seen = itertools.count(), set()
    poisoned = set(range(0, 1_000_000, 997))  # Each fails until it has failed on its own.

    def answer(request):
        numbers, turn = {n for _, n in carried(request)}, next(answered) % 200
        request.body = b""
        del request.json
        if turn < 2:
            return (Reset(), Drop())[turn]
        if numbers & poisoned:
            if len(numbers) == 1:
                poisoned.difference_update(numbers)
            return 500
        seen.update(numbers)
        return 200

    receiver.answer = answer
    subscribe(db, receiver, http="batch_size => 10")
    marks = []
    with watching_the_relay(db), timed("a million sends"):
        pid = relay_pid(db)
        for first in range(0, 1_000_000, 100_000):
            publish_many(db, 100_000, "mod(n, 1000)::text", first=first)
            assert db.one("SELECT outbox.wait('hook', '5 min')")
            descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
            marks.append((process_figure(pid, "RssAnon"), descriptors))
    print(f"\n{len(receiver.requests)} requests; kB and descriptors after each tenth: {marks}")
    assert seen == set(range(1_000_000))

    kilobytes, descriptors = zip(*marks, strict=True)
    assert min(kilobytes[-3:]) <= max(kilobytes[:3]) + 1024
    assert min(descriptors[-3:]) <= max(descriptors[:3]) + 5

    vacuumed = """SELECT relname FROM pg_stat_user_tables
                  WHERE schemaname = 'outbox' AND n_tup_del > 0 AND autovacuum_count > 0"""
    wait_until(
        lambda: {"progress", "aside", "hold"} <= set(db.column(vacuumed)),
        describe=lambda: db.column(vacuumed),
    )
