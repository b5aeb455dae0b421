"""Each event takes effect once, for as long as the inbox remembers it."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from events import event, receive, stored
from harness import wait_until
from harness.delivery import settle
from logs import WalWriterStopped


def once(connection, id, consumer=""):
    return connection.one("SELECT inbox.once(%s, %s)", [id, consumer])


def remembered(db):
    return db.one("SELECT count(*) FROM inbox.seen")


def test_duplicate_is_known_by_source_and_id(db):
    same = str(uuid.uuid4())
    batch = [event("1", data=1), event("1", data=2), event("1", source="/other"), event(same)]
    assert receive(db, batch) == 3
    assert receive(db, batch) == 0
    assert receive(db, [event(same.upper()), event(same, source="/other"), event("2")]) == 2
    assert [row["payload"] for row in stored(db)] == [1, None, None, None, None]


def test_batch_enters_the_log_in_its_own_order(db):
    assert receive(db, [event(data=n) for n in range(1000)]) == 1000
    assert [row["payload"] for row in stored(db)] == list(range(1000))


def test_rollback_forgets_the_event(db):
    with db.transaction():
        with db.transaction(force_rollback=True):
            assert (receive(db, event("1")), once(db, "1")) == (1, True)
        assert (receive(db, event("1")), once(db, "1")) == (1, True)
    assert len(stored(db)) == 1


@pytest.mark.parametrize("level", ["read committed", "serializable"])
@pytest.mark.parametrize(("ending", "new"), [("COMMIT", 0), ("ROLLBACK", 1)])
def test_concurrent_duplicate_waits_for_the_first(db, level, ending, new):
    first, second = db.connect(), db.connect()
    first.sql("BEGIN")
    assert receive(first, event("1")) == 1
    second.sql(f"BEGIN ISOLATION LEVEL {level}")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(receive, second, event("1"))
        db.wait_until_blocked(second)
        first.sql(ending)
        assert answer.result() == new
    second.sql("COMMIT")
    assert len(stored(db)) == 1


def test_overlapping_batches_in_any_order_do_not_deadlock(db):
    def send(seed):
        connection, rng = db.connect(), random.Random(seed)
        return sum(
            receive(connection, [event(f"{turn}/{n}") for n in rng.sample(range(200), 200)])
            for turn in range(20)
        )

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(send, range(6))) == 4000
    assert db.one("SELECT count(*), count(DISTINCT id) FROM outbox.messages") == (4000, 4000)


def test_handler_gets_a_redelivered_event_once(db):
    db.sql("""CREATE TABLE effects (n jsonb);
              CREATE FUNCTION apply(m outbox.message) RETURNS void
                  LANGUAGE sql AS 'INSERT INTO effects VALUES (m.payload)';
              SELECT outbox.subscribe('apply', 'order.*', outbox.handler('apply'))""")
    for n in 1, 2, 1, 2:
        receive(db, event(str(n), data=n, partitionkey="k"))
        settle(db, "apply")
    assert db.column("SELECT n FROM effects") == [1, 2]


def test_once_is_true_the_first_time_for_each_consumer(db):
    id = uuid.uuid4()
    assert [once(db, "a"), once(db, "a"), once(db, "A"), once(db, "a", "mail")] == [1, 0, 1, 1]
    assert [once(db, id), once(db, str(id)), once(db, str(id).upper())] == [True, False, False]
    assert [once(db, "x" * 100_000), once(db, "x" * 100_000)] == [True, False]
    assert db.one("SELECT inbox.once('a')") is False
    assert receive(db, event("a", source="mail")) == 1


def test_once_refuses_an_id_that_tells_nothing_apart(db):
    with pytest.raises(errors.InvalidParameterValue, match="empty"):
        once(db, "")
    for id, consumer in (None, ""), ("a", None):
        with pytest.raises(errors.NullValueNotAllowed):
            once(db, id, consumer)


def test_read_only_transaction_records_nothing(db):
    db.sql("SET default_transaction_read_only = on")
    for call in lambda: once(db, "a"), lambda: receive(db, event()):
        with pytest.raises(errors.ReadOnlySqlTransaction):
            call()


def test_receiver_needs_only_the_right_to_call(db):
    db.sql("CREATE ROLE gateway; GRANT USAGE ON SCHEMA inbox TO gateway")
    gateway = db.connect(options="-c role=gateway")
    with pytest.raises(errors.InsufficientPrivilege):
        receive(gateway, event())
    db.sql("GRANT EXECUTE ON FUNCTION inbox.receive(text) TO gateway")
    assert receive(gateway, event()) == 1


def test_what_was_acknowledged_survives_a_crash_despite_asynchronous_commit(make_server):
    db = make_server({"outbox_saga.enabled": False, "synchronous_commit": False}).create_database()
    db.sql("CREATE TABLE effects (n int); CHECKPOINT")
    with WalWriterStopped(db.server):
        receive(db, event("1"))
    assert len(stored(db)) == 1

    with WalWriterStopped(db.server):
        with db.transaction():
            db.sql("INSERT INTO effects SELECT 1 WHERE inbox.once('1')")
            db.sql("SET LOCAL synchronous_commit = off")
        assert db.one("SHOW synchronous_commit") == "off"
        db.sql("INSERT INTO effects VALUES (2)")
    assert db.column("SELECT n FROM effects") == [1]


def test_duplicate_is_not_acknowledged_before_the_standby_has_the_original(make_server):
    db = make_server().create_database()
    db.server.configure({"synchronous_standby_names": "absent"})
    db.server.restart()
    sender = db.connect(options="-c synchronous_commit=off")
    waits = f"SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = {sender.pid}"

    def receive_and_give_up():
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(receive, sender, event("1"))
            wait_until(lambda: db.one(waits))
            sender.cancel()
            return answer.result()

    receive_and_give_up()  # The server cannot take a commit back.
    with pytest.raises(errors.QueryCanceled):
        receive_and_give_up()


def test_maintain_forgets_only_what_is_past_retention(db):
    db.sql("SELECT count(inbox.once(n::text)) FROM generate_series(1, 5000) n")
    db.sql("UPDATE inbox.seen SET seen_at = seen_at - interval '30 days 1 min'")
    receive(db, event("recent"))
    db.sql("CALL outbox.maintain()")
    wait_until(lambda: remembered(db) == 1)  # The relay may have been at it first.
    assert (once(db, "1"), receive(db, event("recent"))) == (True, 0)


def test_maintain_goes_by_the_sessions_retention_and_waits_for_no_receiver(make_server):
    db = make_server({"outbox_saga.enabled": False}).create_database()
    once(db, "old")
    receiving = db.connect(autocommit=False)
    assert [once(receiving, "old"), once(receiving, "new")] == [False, True]
    db.sql("SET outbox_saga.inbox_retention = 0")
    db.sql("CALL outbox.maintain()")
    assert remembered(db) == 0


def test_relay_forgets_by_itself(db):
    db.sql(f"ALTER DATABASE {db.name} SET outbox_saga.inbox_retention = '1s'")
    db.server.admin.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE datname = %s AND backend_type ~ 'relay'",
        [db.name],
    )
    assert once(db, "a")
    wait_until(lambda: remembered(db) == 0)


def test_restored_database_knows_its_duplicates(db):
    batch = [event("1"), event()]
    assert (receive(db, batch), once(db, "a")) == (2, True)
    copy = db.server.create_database(extension=False)
    dump = db.server.write_file("inbox.dump", "")
    db.server.run("pg_dump", "-Fc", "-f", dump, db.name)
    db.server.run("pg_restore", "--exit-on-error", "-d", copy.name, dump)
    assert (receive(copy, batch), once(copy, "a")) == (0, False)
    assert stored(copy) == stored(db)


def test_erased_event_stays_erased_when_it_comes_again(db):
    personal = event("ada@example.com", partitionkey="customer-42", subject="Ada", data="Ada")
    receive(db, personal)
    db.sql("SELECT outbox.erase('customer-42')")
    assert receive(db, personal) == 0
    assert stored(db, "payload, attributes") == [{"payload": None, "attributes": None}]
    assert "example.com" not in db.server.run("pg_dump", db.name)
