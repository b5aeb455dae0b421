"""Messages with deliver_at enter the log when they fall due, unless they were cancelled."""

import pytest

from harness import wait_until
from logs import AT_ONCE, arrived, let_relay_work, publish, retained, subscribe, terminate


def test_messages_take_their_place_when_due(db, receiver):
    subscribe(db, receiver)
    publish(db, "next year", delay="1 year")
    with db.transaction():
        start = db.one("SELECT now()")
        late = publish(db, "late", delay="600 ms")
        publish(db, "soon", delay="400 ms")
        publish(db, "now")
    assert arrived(receiver, 3) == ["now", "soon", "late"]
    assert receiver.requests[2].json["id"] == str(late)
    entered = db.one("SELECT max(committed_at) FROM outbox.log_0")
    assert (entered - start).total_seconds() >= 0.6
    assert not db.one("SELECT outbox.cancel(%s)", [late])


def test_order_holds_when_the_due_time_passes_in_the_transaction(db):
    delayed = "SELECT outbox.publish('t', %s, 'k', deliver_at => now() + '50 ms')"
    with db.transaction():
        db.sql(delayed, ["1"])
        db.sql("SELECT pg_sleep_until(now() + '60 ms')")
        db.sql(delayed, ["2"])
    wait_until(lambda: len(retained(db)) == 2, AT_ONCE)
    assert db.column("SELECT payload FROM outbox.messages") == [1, 2]


def test_messages_due_together_keep_their_order(db):
    db.sql("""
        SELECT outbox.publish('t', jsonb_build_array(n, repeat('x', 500)), 'k',
                              deliver_at => now() + '500 ms')
        FROM generate_series(1, 5000) n
    """)
    wait_until(lambda: len(retained(db)) == 5000, AT_ONCE)
    assert db.column("SELECT payload -> 0 FROM outbox.messages") == list(range(1, 5001))


def test_message_that_is_overdue_at_its_commit_is_released(db, receiver):
    subscribe(db, receiver)
    slow = db.connect(autocommit=False)
    publish(slow, "overdue", delay="50 ms")
    let_relay_work(db)
    slow.commit()
    assert arrived(receiver, 2) == ["tick", "overdue"]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_delay_and_cancel_outlive_a_restart(make_server, receiver, mode):
    db = make_server().create_database()
    subscribe(db, receiver)
    with db.transaction():
        cancelled = publish(db, "cancelled", delay="900 ms")
        publish(db, "kept", delay="1 s")
    assert db.one("SELECT outbox.cancel(%s)", [cancelled])
    db.server.restart(mode)
    assert arrived(receiver, 1) == retained(db) == ["kept"]


@pytest.mark.parametrize(
    ("statement", "ends", "released"),
    [
        ("cancel(%(id)s)", ["COMMIT"], False),
        ("cancel(%(id)s)", ["ROLLBACK"], True),
        ("cancel(%(id)s)", ["ROLLBACK TO s", "COMMIT"], True),
        ("cancel(%(id)s)", ["PREPARE TRANSACTION 'p'", "ROLLBACK PREPARED 'p'"], True),
        ("erase('k')", ["COMMIT"], True),
        ("erase('k')", ["ROLLBACK"], True),
    ],
)
def test_message_falls_due_while_somebody_holds_it(db, statement, ends, released):
    holder = db.connect()
    message = publish(db, "held", delay="400 ms")
    holder.sql("BEGIN; SAVEPOINT s")
    holder.sql(f"SELECT outbox.{statement}", {"id": message})
    let_relay_work(db, "400 ms")
    assert retained(db) == ["tick"]

    for end in ends:
        holder.sql(end)
    if released:
        wait_until(lambda: retained(db) == ["tick", "held"], AT_ONCE)
    else:
        let_relay_work(db)
        assert retained(db) == ["tick", "tick"]


def test_relay_does_not_walk_cancelled_messages_at_every_commit(db, receiver):
    subscribe(db, receiver)
    db.connect().sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    ids = db.column(
        "SELECT outbox.publish('t', '1', deliver_at => now() + '1 h') FROM generate_series(1, 1000)"
    )
    db.sql("SELECT outbox.cancel(id) FROM unnest(%s::uuid[]) id", [ids])
    for n in range(30):
        publish(db, "t")
        receiver.wait_for(n + 1)

    terminate(db, "relay")  # It reports its statistics as it goes.
    walked = "SELECT idx_tup_read FROM pg_stat_all_indexes WHERE indexrelname = 'delayed_due'"
    assert db.one(walked) < 5000
