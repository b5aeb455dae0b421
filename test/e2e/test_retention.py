"""The ring gives back the space of settled messages, and of no others."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from logs import arrived, prepare, publish, readable, retained, subscribe

SEGMENTS = [f"outbox.log_{n}" for n in range(8)]


def maintain(db, retention="0"):
    db.sql("SELECT set_config('outbox_saga.log_retention', %s, false)", [retention])
    db.sql("CALL outbox.maintain()")


def turn_ring(db):
    """Does what can be done at once; unlike outbox.maintain(), it gives nobody time to finish."""
    db.sql("SET outbox_saga.log_retention = 0")
    while db.one("SELECT outbox._maintain_step()"):
        pass


def log_bytes(db):
    return db.one("SELECT sum(pg_relation_size(s))::int FROM unnest(%s::regclass[]) s", [SEGMENTS])


def generation(db):
    return db.one("SELECT coalesce(max(generation) + 1, 0) FROM outbox.segment")


def fill(connection, count=1000):
    connection.sql(
        "SELECT outbox.publish('t', to_jsonb(repeat('x', 200))) FROM generate_series(1, %s)",
        [count],
    )


def settle(db, name="pull"):
    ids = db.column("SELECT id FROM outbox.poll(%s, 1000)", [name])
    db.sql("SELECT outbox.ack(%s, %s::uuid[])", [name, ids])
    return ids


def test_maintain_frees_what_is_past_retention(db):
    fill(db)
    maintain(db, "1h")
    assert len(retained(db)) == 1000
    maintain(db)
    assert log_bytes(db) == 0
    assert retained(db) == []


@pytest.mark.parametrize(
    "obstacle",
    [
        "LOCK outbox.segment IN SHARE ROW EXCLUSIVE MODE",
        "LOCK outbox.log_0 IN ROW EXCLUSIVE MODE",
        "LOCK outbox.log_0 IN ACCESS SHARE MODE",
        "SELECT pg_current_xact_id()",
    ],
)
def test_maintain_outlasts_a_short_transaction(db, obstacle):
    fill(db)
    other = db.connect()
    other.sql(f"BEGIN; {obstacle}")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(other.sql, "SELECT pg_sleep(0.1); COMMIT")
        maintain(db)
        assert log_bytes(db) == 0


def test_reading_below_the_floor_is_an_error(db):
    fill(db, 3)
    maintain(db)
    publish(db, "new")
    assert readable(db, 0) == readable(db, 3) == ["new"]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as refusal:
        readable(db, 2)
    assert refusal.value.diag.message_detail == "The log starts after position 3."
    assert "Pass 0" in refusal.value.diag.message_hint


def test_full_ring_grows_rather_than_drop_an_unsettled_message(db):
    db.sql("SELECT outbox.subscribe('pull', '*', outbox.pull())")
    published = []
    for _ in range(12):
        published.append(publish(db, "t"))
        maintain(db)
    assert generation(db) == 7
    assert db.column("SELECT id FROM outbox.read(0)") == published

    assert settle(db) == published
    maintain(db)
    assert log_bytes(db) == 0


def test_paused_subscription_keeps_its_messages(db, receiver):
    subscribe(db, receiver)
    db.sql("SELECT outbox.pause('hook')")
    publish(db, "kept")
    maintain(db)
    db.sql("SELECT outbox.resume('hook')")
    assert arrived(receiver, 1) == ["kept"]


def test_subscription_to_other_topics_pins_nothing(db):
    db.sql("SELECT outbox.subscribe('pull', 'other', outbox.pull())")
    fill(db)
    maintain(db)
    assert log_bytes(db) == 0


def test_message_set_aside_pins_nothing_and_is_kept(db, receiver):
    subscribe(db, receiver)
    receiver.answer = 400
    publish(db, "failing")
    publish(db, "waiting")
    wait_until(lambda: len(db.sql("SELECT id FROM outbox.failures")) == 2)
    maintain(db)
    assert log_bytes(db) == 0
    receiver.answer = 200
    assert [r.json["type"] for r in receiver.wait_for_accepted(2)] == ["failing", "waiting"]


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_rotation_spares_the_segment_of_a_prepared_transaction(db, end):
    db.sql("SELECT outbox.subscribe('pull', '*', outbox.pull())")
    publish(db, "first")
    settle(db)
    prepare(db, "held", "held")
    turn_ring(db)
    later = publish(db, "later")
    turn_ring(db)
    db.sql(f"{end} PREPARED 'held'")
    expected = ["held", "later"] if end == "COMMIT" else ["later"]
    wait_until(lambda: readable(db, 1) == expected)
    maintain(db)
    assert settle(db)[-1] == later
    maintain(db)
    assert log_bytes(db) == 0


def test_rotation_under_writers_loses_and_reorders_nothing(db, receiver):
    db.sql(
        "SELECT outbox.subscribe('hook', '*', outbox.http(%s, batch_size => 100))", [receiver.url]
    )
    db.sql("SELECT outbox.subscribe('pull', '*', outbox.pull())")
    done = False

    def write(key):
        connection = db.connect()
        ids = []
        while not done:
            ids.append(str(publish(connection, "t", key)))
        return ids

    pulled = []

    def laps_are_done():
        pulled.extend(map(str, settle(db)))
        for _ in range(8):
            db.sql("SELECT outbox._maintain_step()")
        return generation(db) > 17

    db.sql("SET outbox_saga.log_retention = 0")
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, key) for key in "abcd"]
        try:
            wait_until(laps_are_done, 60)
        finally:
            done = True
    while ids := settle(db):
        pulled.extend(map(str, ids))
    assert db.one("SELECT outbox.wait('hook')")

    pushed = [event["id"] for request in receiver.requests for event in request.json]
    for writer in writers:
        own = set(writer.result())
        assert [message for message in pulled if message in own] == writer.result()
        assert [message for message in pushed if message in own] == writer.result()


def test_old_snapshot_keeps_its_messages_through_a_rotation(db):
    fill(db)
    reader = db.connect()
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for _ in range(10):
        publish(db, "new")
        turn_ring(db)
    assert "t" not in retained(db)
    notices = []
    db.conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    maintain(db)
    assert notices == ["some space is left for later, since another transaction may need it"]
    assert readable(reader) == retained(reader) == ["t"] * 1000

    reader.sql("COMMIT")
    maintain(db)
    assert log_bytes(db) == 0


def test_snapshot_on_a_standby_that_sends_feedback_keeps_its_messages(make_server):
    db = make_server().create_database()
    fill(db)
    feedback = {"hot_standby_feedback": True, "wal_receiver_status_interval": "1s"}
    standby = make_server(feedback, standby_of=db.server)
    reader = standby.database(db.name).connect()
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    wait_until(lambda: any(db.column("SELECT backend_xmin FROM pg_stat_replication")))
    wait_until(lambda: turn_ring(db) or retained(db) == [])
    turn_ring(db)
    standby.wait_for_replay(db.server)
    assert readable(reader) == ["t"] * 1000


def test_slow_dump_keeps_its_messages_through_a_rotation(server, db):
    db.sql("CREATE TABLE gate ()")
    fill(db)
    expected = db.sql("SELECT * FROM outbox.messages")
    holder = db.connect()
    holder.sql("BEGIN; LOCK gate")
    with ThreadPoolExecutor(1) as pool:
        dump = pool.submit(server.run, "pg_dump", dbname=db.name)
        try:
            wait_until(lambda: db.sql("SELECT pid FROM pg_locks WHERE NOT granted"))
            wait_until(lambda: turn_ring(db) or retained(db) == [])
            turn_ring(db)
        finally:
            holder.sql("COMMIT")

    copy = server.create_database(extension=False)
    script = server.write_file("slow.sql", dump.result())
    server.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", script, dbname=copy.name)
    assert copy.sql("SELECT * FROM outbox.read(0, 1000)") == expected


def test_relay_keeps_disk_use_level_by_itself(server, receiver):
    db = server.create_database(extension=False)
    db.sql(f"ALTER DATABASE {db.name} SET outbox_saga.log_retention = '1s'")
    db.sql("CREATE EXTENSION outbox_saga")
    db.sql(
        "SELECT outbox.subscribe('hook', '*', outbox.http(%s, batch_size => 100))", [receiver.url]
    )
    sizes = []

    def write():
        fill(db, 100)
        sizes.append(log_bytes(db))
        return generation(db) > 5

    wait_until(write)
    assert max(sizes) < sizes[0] * len(sizes) * 0.7
    wait_until(lambda: log_bytes(db) == 0)
    assert sum(len(request.json) for request in receiver.requests) == 100 * len(sizes)
