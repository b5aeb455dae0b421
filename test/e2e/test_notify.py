"""The NOTIFY destination."""

import json

import pytest

from harness.delivery import accepted, await_status, publish, publish_many, settle, subscribe


def listen(db, channel="events"):
    listener = db.connect()
    listener.sql(f"LISTEN {channel}")
    return listener


def hear(listener, count):
    payloads = [note.payload for note in listener.notifies(timeout=30, stop_after=count)]
    assert len(payloads) == count
    return payloads


def test_notifies_with_a_reference_by_default(db):
    listener = listen(db)
    db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify('events'))")
    with db.transaction(force_rollback=True):
        publish(db, "undone")
    message = publish(db, "secret", topic="order.paid")
    (payload,) = hear(listener, 1)
    assert json.loads(payload) == {"seq": 1, "id": str(message), "type": "order.paid"}


def test_channel_is_read_as_listen_reads_it(db):
    for n, channel in enumerate(["Orders", '"Orders"', '"new orders"']):
        listener = listen(db, channel)
        db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify(%s, true))", [channel])
        publish(db, "a", n)
        assert json.loads(hear(listener, 1)[0])["data"] == {"key": "a", "n": n}
        settle(db, "bell")


def test_bulk_arrives_once_and_each_key_in_order(db):
    listener = listen(db)
    db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify('events'))")
    publish_many(db, 20000, "mod(n, 7)::text")
    heard = [json.loads(payload)["seq"] for payload in hear(listener, 20000)]
    for key in range(7):
        assert [n for n in heard if n % 7 == key] == [n for n in range(1, 20001) if n % 7 == key]


def test_event_that_does_not_fit_falls_back_to_the_reference(db):
    listener = listen(db)
    db.sql("SELECT outbox.subscribe('bell', '*', outbox.notify('events', payload => true))")

    def send(size):
        text = "😀" * (size // 4) + "x" * (size % 4)
        db.sql("SELECT outbox.publish('t', to_jsonb(%s::text))", [text])
        return hear(listener, 1)[0].encode()

    envelope = len(send(0))
    assert len(send(7999 - envelope)) == 7999
    assert json.loads(send(8000 - envelope)).keys() == {"seq", "id", "type"}
    assert json.loads(send(1_000_000)).keys() == {"seq", "id", "type"}


def test_listener_that_stops_reading_holds_up_nobody(db, receiver):
    deaf, listener = listen(db), listen(db)
    db.sql("SELECT outbox.subscribe('bell', 'bulk', outbox.notify('events', payload => true))")
    subscribe(db, receiver, topics="event")
    publish_many(db, 1000, "'a'", topic="bulk", padding=7000)
    hear(listener, 1000)
    assert db.one("SELECT pg_notification_queue_usage()") > 0
    publish(db, "a")
    settle(db)
    assert accepted(receiver) == [("a", 1)]
    hear(deaf, 1000)


def test_full_queue_is_an_outage_of_that_subscription_alone(make_server, server, receiver):
    if server.admin.conn.info.server_version < 170000:
        pytest.skip("the size of the queue can be set from PostgreSQL 17 on")
    db = make_server({"max_notify_queue_pages": 64}).create_database()
    listener = listen(db)
    db.sql(
        """SELECT outbox.subscribe('bell', 'bulk', outbox.notify('events', payload => true),
                                   retry => outbox.backoff('10 ms', '40 ms', '0'))"""
    )
    subscribe(db, receiver, topics="event")
    with listener.transaction():
        publish_many(db, 300, "'a'", topic="bulk", padding=7000)
        assert "NOTIFY" in await_status(db, "bell", state="unavailable", dead=0)["last_error"]
        publish(db, "a")
        settle(db)
        db.sql("NOTIFY somebody_else")
    assert [json.loads(payload)["data"]["n"] for payload in hear(listener, 300)] == [*range(1, 301)]
