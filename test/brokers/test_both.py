"""What holds for either broker."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from clients import MAX_MESSAGE_BYTES
from harness import wait_until
from harness.delivery import (
    NO_RETRY,
    SLOW,
    await_status,
    failures,
    numbers,
    publish,
    publish_many,
    relay_pid,
    settle,
    status,
    subscribe,
)
from participants import KITCHEN, Orders

KEYS = 7


def publish_keys(db, count, first=1):
    publish_many(db, count, f"'k' || mod(n, {KEYS})", first=first)


def assert_all_came_in_order(messages, count):
    """A message may come again, but none for the first time before an earlier one of its key."""
    firsts = list(dict.fromkeys(messages))
    for k in range(KEYS):
        assert numbers(firsts, f"k{k}") == [n for n in range(1, count + 1) if n % KEYS == k]


def await_outage(db, text):
    wait_until(lambda: text in (status(db)["last_error"] or ""), 60, describe=lambda: status(db))


def await_progress(db):
    """Returns with some messages delivered, and more to come."""
    before = status(db)["backlog"]
    db.sql("SELECT outbox.resume('hook')")
    wait_until(lambda: status(db)["backlog"] < before, 60)


def test_each_key_keeps_its_order_and_nothing_comes_twice(db, broker):
    broker.subscribe(db)
    publish_keys(db, 3000)
    db.sql("""SELECT outbox.publish('event', '{"key": null, "n": 0}')""")
    settle(db)
    messages = broker.numbered()
    assert len(messages) == 3001
    assert_all_came_in_order(messages, 3000)


def test_nothing_is_lost_when_the_broker_is_killed(db, broker):
    broker.subscribe(db, retry="outbox.backoff('100 ms', '500 ms')")
    publish_keys(db, 500)
    settle(db)

    # Stopped first, so that it dies with messages that it has been sent and has not answered.
    broker.node.processes[-1].send_signal(signal.SIGSTOP)
    publish_keys(db, 1500, first=501)
    assert not db.one("SELECT outbox.wait('hook', '500 ms')")
    broker.node.kill()
    try:
        await_status(db, state="unavailable")
        publish_keys(db, 500, first=2001)
    finally:
        broker.node.start()
    settle(db)
    assert_all_came_in_order(broker.numbered(), 2500)
    assert failures(db) == []


def test_nothing_is_lost_when_postgresql_is_killed(make_server, broker):
    server = make_server()
    db = server.create_database()
    broker.subscribe(db, route="{type}")
    other = f"{broker.name}.other"
    broker.create(other)
    db.sql("SELECT outbox.pause('hook')")
    # A key that changes its route goes one message at a time, which leaves time for the kill.
    db.sql(
        f"""SELECT count(outbox.publish(CASE mod(n, 2) WHEN 0 THEN %s ELSE %s END,
                                        jsonb_build_object('key', key, 'n', n), key))
            FROM generate_series(1, 20000) n, concat('k', mod(n, {KEYS})) key""",
        [broker.name, other],
    )
    pid = relay_pid(db)
    await_progress(db)
    server.kill_backend(pid)
    assert db.one("SELECT outbox.wait('hook', '5 min')")
    for name, first in ((broker.name, 2), (other, 1)):
        firsts = list(dict.fromkeys(broker.numbered(name)))
        for k in range(KEYS):
            assert numbers(firsts, f"k{k}") == [n for n in range(first, 20001, 2) if n % KEYS == k]


@pytest.mark.parametrize("position", [1, 3])
def test_an_oversize_message_fails_alone_and_is_not_overtaken(db, broker, position):
    broker.subscribe(db, retry=SLOW)
    with db.transaction():
        publish_keys(db, 200)
        for n in range(1, 6):
            publish_many(db, 1, "'big'", first=n, padding=2 * MAX_MESSAGE_BYTES * (n == position))
        publish_keys(db, 200, first=201)

    held = [("big", n) for n in range(position, 6)]
    wait_until(lambda: [f[:2] for f in failures(db)] == held, describe=lambda: failures(db))
    wait_until(lambda: assert_all_came_in_order(broker.numbered(), 400) is None)
    assert set(numbers(broker.numbered(), "big")) == set(range(1, position))
    error, message = db.one("SELECT last_error, id FROM outbox.failures WHERE attempts > 0")
    assert re.search("too large|larger than", error)

    db.sql("SELECT outbox.discard('hook', %s)", [message])
    settle(db)
    arrived = list(dict.fromkeys(numbers(broker.numbered(), "big")))
    assert arrived == [n for n in range(1, 6) if n != position]


def test_a_message_with_nowhere_to_go_holds_back_its_key_until_it_has(db, broker):
    missing = f"{broker.name}.missing"
    broker.subscribe(db, route="{type}")
    with db.transaction():
        publish(db, "a", 1, topic=broker.name)
        publish(db, "a", 2, topic=missing)
        publish(db, "a", 3, topic=broker.name)
        publish(db, "b", 1, topic=broker.name)
    error = wait_until(
        lambda: db.column("SELECT last_error FROM outbox.failures WHERE attempts > 1")
    )
    assert missing in error[0] and re.search("Unknown topic|unroutable", error[0])
    assert sorted(broker.numbered()) == [("a", 1), ("b", 1)]

    broker.create(missing)
    settle(db)
    assert broker.numbered(missing) == [("a", 2)]
    assert numbers(broker.numbered(), "a") == [1, 3]


def test_a_message_that_cannot_fill_in_its_route_becomes_a_dead_letter(db, broker):
    broker.subscribe(db, route="{data.to}", retry=NO_RETRY)
    with db.transaction():
        for key, bad in (("a", None), ("b", "x" * 300)):
            for n, to in enumerate([broker.name, broker.name, bad, broker.name]):
                payload = {"key": key, "n": n, "to": to}
                db.sql("SELECT outbox.publish('event', %s, %s)", [payload, key])
    held = [("a", 2, "dead"), ("a", 3, "waiting"), ("b", 2, "dead"), ("b", 3, "waiting")]
    wait_until(lambda: failures(db) == held, describe=lambda: failures(db))
    assert sorted(broker.numbered()) == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]


def test_a_broker_that_hangs_delays_neither_other_subscriptions_nor_a_shutdown(
    make_server, broker, receiver
):
    server = make_server()
    db = server.create_database()
    broker.subscribe(db, ", timeout => '3 s'")
    subscribe(db, receiver, "web")
    publish(db, "a", 1)
    settle(db)
    process = broker.node.processes[-1]
    process.send_signal(signal.SIGSTOP)
    try:
        # More than the sockets hold.
        publish_many(db, 16, "'k' || n", padding=MAX_MESSAGE_BYTES // 2)
        settle(db, "web")
        await_outage(db, "timeout")
        server.restart()
    finally:
        process.send_signal(signal.SIGCONT)
    settle(db)
    assert len(set(broker.numbered())) == 17


def test_threads_take_no_signal_and_end_with_the_subscription(db, broker):
    broker.subscribe(db)
    db.sql("SELECT outbox.subscribe('other', '*', outbox.notify('other'))")
    publish(db, "a")
    settle(db)
    pid = relay_pid(db)

    def threads():
        return [task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid)]

    assert threads()
    for thread in threads():
        mask = int(re.search(r"SigBlk:\s*(\w+)", (thread / "status").read_text())[1], 16)
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGURG, signal.SIGALRM):
            assert mask >> (number - 1) & 1
    db.sql("SELECT outbox.unsubscribe('hook')")
    wait_until(lambda: not threads())


def test_denied_networks_apply_to_an_open_connection_and_to_a_name(make_server, broker):
    server = make_server()
    db = server.create_database()
    broker.subscribe(db, address=f"localhost:{broker.node.port}")
    publish(db, "a", 1)
    settle(db)
    server.configure({"outbox_saga.denied_networks": "127.0.0.0/8, ::1"})
    server.reload()
    wait_until(lambda: "127" in db.one("SHOW outbox_saga.denied_networks"))
    publish(db, "a", 2)
    await_outage(db, "denied_networks")
    assert broker.numbered() == [("a", 1)]


def test_it_listens_on_loopback_only(broker):
    pids = {process.pid for process in broker.node.processes}
    listing = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
    addresses = [
        line.split()[3]
        for line in listing.splitlines()
        if pids & set(map(int, re.findall(r"pid=(\d+)", line)))
    ]
    assert len(addresses) >= 3
    assert all(re.match(r"127\.0\.0\.1:|\[::1]:|\[::ffff:127\.0\.0\.1]:", a) for a in addresses)


@pytest.mark.parametrize("way", ["saga.reply", "inbox.receive"])
def test_a_participant_behind_it_replies(server, db, broker, way):
    orders, kitchen = Orders(db), server.create_database()
    kitchen.sql(KITCHEN)
    destination, parameters = broker.destination(", format => 'structured'")
    orders.declare(destination, *parameters)
    instances = {"completed": orders.start(), "compensated": orders.start({"refuse": True})}

    wait_until(lambda: len(broker.events()) == 2)
    commands = sorted(broker.events(), key=lambda command: "refuse" in command["data"])
    for command in commands:
        assert command["type"] == "kitchen.cook"
        reply = kitchen.one("SELECT saga.execute(%s::jsonb)", [command])
        token = command["sagatoken"]
        if way == "saga.reply":
            db.sql("SELECT saga.reply(%s, %s, %s)", [token, reply["ok"], json.dumps(reply["data"])])
        else:
            event = {"specversion": "1.0", "id": command["id"], "source": "/kitchen"}
            event |= {"type": "saga.reply", "sagatoken": token, "data": reply}
            db.sql("SELECT inbox.receive(%s::jsonb)", [event])
    for outcome, instance in instances.items():
        orders.await_status(instance, outcome)
