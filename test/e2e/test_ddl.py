"""DDL neither waits for a slow request or step, nor lets its late outcome touch new rows."""

import psycopg
import pytest

from harness import Hang, wait_until
from harness.delivery import SLOW, await_status, publish, settle, status, subscribe
from logs import AT_ONCE, workers
from sagas import GATE, Sagas, step

HANDLER = """
CREATE TABLE handled (topic text);
CREATE FUNCTION handle(m outbox.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.handled VALUES (m.topic);
    PERFORM pg_sleep(60) WHERE m.topic = 'slow' AND nextval('public.tries') = 1;
END
$$;
CREATE SEQUENCE tries;
SELECT outbox.subscribe('handler', 'slow', outbox.handler('handle'));
"""

STEP = """
CREATE FUNCTION act(jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO public.handled VALUES ('slow');
    SELECT pg_sleep(60) WHERE nextval('public.tries') = 1;
$$;
SELECT saga.define('s', ARRAY[saga.step('a', saga.call('act'),
                                        retry => outbox.backoff('10 ms', '10 ms'))]);
"""

ASLEEP = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


def at_once(db, statement, **parameters):
    connection = db.connect(options=f"-c lock_timeout={AT_ONCE}s", **parameters)
    connection.sql(statement)
    connection.close()


def our_tables(db):
    query = """SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables
               WHERE schemaname IN ('outbox', 'inbox', 'saga')"""
    return db.one(query)


@pytest.fixture(
    params=["SELECT outbox.publish('slow', '{}')", "SELECT saga.start('s')"],
    ids=["handler", "step"],
)
def slow(request, db):
    """An executor is in a call that takes a minute, and would be quick a second time."""
    db.sql(HANDLER + STEP)
    db.sql(request.param)
    wait_until(lambda: db.sql(ASLEEP))
    return db


def assert_ran_once(db):
    wait_until(lambda: db.sql("TABLE handled"))
    settle(db, "handler")
    assert set(db.column("SELECT saga.wait(id) FROM saga.instances")) <= {"completed"}
    assert db.column("TABLE handled") == ["slow"]


@pytest.mark.parametrize("late_answer", [200, 500, 410])
def test_answer_from_before_a_new_extension_touches_nothing(db, receiver, late_answer):
    old, new = Hang(late_answer), Hang()
    receiver.answer_next(old, new)
    subscribe(db, receiver, retry=SLOW)
    publish(db, "k")
    receiver.wait_for(1)

    # The new subscription and message get the id and the position of the old ones.
    at_once(db, "DROP EXTENSION outbox_saga; CREATE EXTENSION outbox_saga")
    subscribe(db, receiver, retry=SLOW)
    publish(db, "k")
    receiver.wait_for(2, AT_ONCE)
    old.release()
    assert not db.one("SELECT outbox.wait('hook', '200 ms')")
    assert {"state": "active", "backlog": 1, "failing": 0}.items() <= status(db).items()
    new.release()
    settle(db)
    assert len(receiver.requests) == 2


def test_dropped_extension_takes_its_workers_and_requests_along(db, receiver):
    receiver.answer = Hang()
    subscribe(db, receiver)
    publish(db, "k")
    receiver.wait_for(1)
    at_once(db, "DROP EXTENSION outbox_saga")
    wait_until(lambda: not workers(db, "relay"), AT_ONCE)


def test_vacuum_full_during_a_slow_request(db, receiver):
    receiver.answer_next(500, hang := Hang())
    subscribe(db, receiver)
    publish(db, "k", 1)
    receiver.wait_for(2)
    publish(db, "k", 2)
    await_status(db, failing=1)
    at_once(db, f"VACUUM FULL {our_tables(db)}")
    hang.release()
    settle(db)
    assert [request.json["data"]["n"] for request in receiver.requests] == [1, 1, 2]
    assert db.sql("TABLE outbox.failures") == []


def test_extension_is_replaced_during_a_slow_call(slow):
    at_once(slow, "DROP EXTENSION outbox_saga CASCADE; CREATE EXTENSION outbox_saga")
    assert slow.sql("TABLE handled") == []
    slow.sql("DROP TABLE handled; DROP SEQUENCE tries; DROP FUNCTION act")
    slow.sql(HANDLER + STEP + "SELECT nextval('tries'), outbox.publish('slow', '{}')")
    assert_ran_once(slow)
    assert slow.one("SELECT failing FROM outbox.status") == 0


def test_drop_that_is_rolled_back_loses_no_call(slow):
    at_once(slow, "BEGIN; DROP EXTENSION outbox_saga CASCADE; ROLLBACK")
    assert_ran_once(slow)


def test_vacuum_full_of_the_log_during_a_slow_call(slow):
    before = slow.sql(ASLEEP)
    at_once(slow, f"VACUUM FULL {', '.join(f'outbox.log_{n}' for n in range(8))}")
    assert slow.sql(ASLEEP) == before


def test_vacuum_full_waits_for_a_step_as_for_any_transaction_and_loses_nothing(db):
    sagas = Sagas(db)
    sagas.define("one", step("a"))
    holder = db.connect()
    holder.sql("SELECT pg_advisory_lock(1)")
    instance = sagas.start({"a": GATE}, "one")
    sagas.wait_at_gate()

    vacuum = db.connect()
    vacuum.pgconn.send_query(f"VACUUM FULL {our_tables(db)}".encode())
    db.wait_until_blocked(vacuum)
    holder.close()
    assert vacuum.pgconn.get_result().status == psycopg.pq.ExecStatus.COMMAND_OK
    assert sagas.story(instance) == ["completed", "a"]


@pytest.mark.parametrize(
    ("statement", "name"),
    [("ALTER DATABASE {} RENAME TO renamed", "renamed"), ("CREATE DATABASE c TEMPLATE {}", None)],
)
def test_database_is_renamed_or_cloned_during_a_slow_call(server, slow, statement, name):
    slow.disconnect()
    server.admin.sql(statement.format(slow.name))
    assert_ran_once(server.database(name or slow.name))


def test_database_is_moved_during_a_slow_call(server, slow):
    server.admin.sql("SET allow_in_place_tablespaces = on")
    server.admin.sql("CREATE TABLESPACE elsewhere LOCATION ''")
    slow.disconnect()
    server.admin.sql(f"ALTER DATABASE {slow.name} SET TABLESPACE elsewhere")
    assert_ran_once(slow)
    server.admin.sql(f"DROP DATABASE {slow.name} (FORCE)")
    server.admin.sql("DROP TABLESPACE elsewhere")


def test_database_is_dropped_during_a_slow_call(server, slow):
    slow.disconnect()
    server.admin.sql(f"DROP DATABASE {slow.name}")
    assert server.admin.sql(ASLEEP) == []


@pytest.mark.parametrize(
    "statement",
    ["DROP DATABASE {}", "ALTER DATABASE {} RENAME TO renamed", "CREATE DATABASE c TEMPLATE {}"],
)
def test_idle_workers_step_aside(server, db, statement):
    sagas = Sagas(db)
    assert sagas.story(sagas.start())[0] == "completed"
    wait_until(lambda: workers(db, "relay"))
    assert workers(db, "executor")
    db.disconnect()
    server.admin.sql(statement.format(db.name))


def test_refused_or_unrelated_statements_disturb_no_worker(server, slow, receiver):
    receiver.answer = Hang()
    subscribe(slow, receiver)
    publish(slow, "k")
    receiver.wait_for(1)
    before = workers(slow, "relay"), slow.sql(ASLEEP)

    slow.sql("CREATE ROLE stranger LOGIN CREATEDB")
    for place, statement in (
        (server.admin, f"DROP DATABASE {slow.name}"),
        (server.admin, f"ALTER DATABASE {slow.name} RENAME TO mine"),
        (server.admin, f"CREATE DATABASE mine TEMPLATE {slow.name}"),
        (slow, "DROP EXTENSION outbox_saga CASCADE"),
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            at_once(place, statement, user="stranger")
    other = server.create_database()
    other.sql("DROP EXTENSION outbox_saga")
    other.disconnect()
    server.admin.sql(f"DROP DATABASE {other.name}")

    assert not slow.one("SELECT outbox.wait('hook', '100 ms')")
    assert (workers(slow, "relay"), slow.sql(ASLEEP)) == before
    assert len(receiver.requests) == 1
