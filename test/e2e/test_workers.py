"""Workers come back when they are ended, share a stock server, and step aside for DDL."""

import time
from collections import Counter

import psycopg
import pytest

from harness import Hang, wait_until
from logs import (
    AT_ONCE,
    arrived,
    let_relay_work,
    prepare,
    publish,
    readable,
    subscribe,
    terminate,
    workers,
)
from sagas import NO, Sagas, step


def fill(db, count):
    db.sql(
        "SELECT outbox.publish('t', to_jsonb(n), (n %% 5)::text) FROM generate_series(1, %s) n",
        [count],
    )


def assert_drained(db, receiver, count):
    """Every message has been accepted, and each key's first in order."""
    assert db.one("SELECT outbox.wait('hook')")
    numbers = list(dict.fromkeys(request.json["data"] for request in receiver.accepted))
    for key in range(5):
        assert [n for n in numbers if n % 5 == key] == list(range(key or 5, count + 1, 5))


def terminate_while_starting(db, kind):
    """Keeps the next such worker from reading a catalog that it starts with, and ends it there."""
    old = wait_until(lambda: workers(db, kind))
    catalog = "pg_database" if kind == "launcher" else "pg_db_role_setting"

    def waiting():
        query = "SELECT pid FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
        return db.column(query, [catalog])

    with db.transaction():
        db.sql(f"LOCK {catalog}")
        db.sql("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", [old])
        starting = wait_until(lambda: set(waiting()) - set(old)).pop()
        assert db.one("SELECT pg_terminate_backend(%s)", [starting])
        wait_until(lambda: starting not in waiting())


@pytest.mark.parametrize("end", [terminate, terminate_while_starting])
def test_relay_comes_back_and_drains(make_server, receiver, end):
    db = make_server({"autovacuum": False}).create_database()
    subscribe(db, receiver)
    receiver.answer = Hang()
    fill(db, 100)
    receiver.wait_for(5)
    receiver.answer = 200
    end(db, "relay")
    assert_drained(db, receiver, 100)


def handle(db, topics="*"):
    """Subscribes a handler that notes each message, and waits while advisory lock 1 is held."""
    db.sql(f"""
        CREATE TABLE handled (n int, turn serial);
        CREATE FUNCTION note(m outbox.message) RETURNS void LANGUAGE sql AS $$
            INSERT INTO handled VALUES (m.payload::int);
            SELECT pg_advisory_xact_lock_shared(1);
        $$;
        SELECT outbox.subscribe('handler', '{topics}', outbox.handler('note'))
    """)


def hold_handler(db, count):
    """Publishes, and returns the connection for whose lock an executor then waits."""
    holder = db.connect()
    holder.sql("SELECT pg_advisory_lock(1)")
    fill(db, count)
    wait_until(lambda: db.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory'"))
    return holder


def assert_handled_once(db, count):
    assert db.one("SELECT outbox.wait('handler', %s * interval '1 s')", [AT_ONCE])
    assert db.column("SELECT n FROM handled ORDER BY n") == list(range(1, count + 1))


@pytest.mark.parametrize("end", [terminate, terminate_while_starting, None])
def test_executor_comes_back_and_drains(make_server, end):
    db = make_server({"autovacuum": False, "outbox_saga.max_executors": 1}).create_database()
    handle(db)
    holder = hold_handler(db, 100)
    if end:
        end(db, "executor")
        holder.close()
    else:
        db.server.crash()
    assert_handled_once(db, 100)


def test_launcher_comes_back_and_starts_what_is_due(make_server, receiver):
    db = make_server({"autovacuum": False}).create_database()
    subscribe(db, receiver)
    wait_until(lambda: workers(db, "relay"))
    terminate_while_starting(db, "launcher")
    db.sql("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", [workers(db, "relay")])
    fill(db, 100)
    assert_drained(db, receiver, 100)
    assert len(workers(db, "launcher")) == len(workers(db, "relay")) == 1


@pytest.mark.parametrize("how", ["fast", "immediate", "kill"])
def test_backlog_drains_after_a_restart_with_no_new_message(make_server, receiver, how):
    db = make_server().create_database()
    subscribe(db, receiver)
    receiver.answer = Hang()
    fill(db, 100)
    receiver.wait_for(5)
    receiver.answer = 200
    if how == "kill":
        db.server.kill_backend(workers(db, "relay")[0])
    else:
        db.server.restart(how)
    receiver.wait_for_accepted(100, AT_ONCE)
    assert_drained(db, receiver, 100)


def test_messages_wait_for_a_preload(make_server, receiver):
    db = make_server(preload=False).create_database()
    subscribe(db, receiver)
    # A session that loads the library only now, inside a savepoint that it then rolls back.
    late = db.connect(autocommit=False)
    late.sql("SAVEPOINT s")
    publish(late, "undone")
    late.sql("ROLLBACK TO s")
    publish(late, "kept")
    publish(late, "delayed", delay="200 ms")
    late.commit()
    assert readable(db) == ["kept"]
    assert not db.one("SELECT outbox.wait('hook', '10 ms')")

    db.server.configure({"shared_preload_libraries": "outbox_saga"})
    db.server.restart()
    assert arrived(receiver, 2) == ["kept", "delayed"]


def test_disabled_workers_leave_and_return_on_reload(make_server, receiver):
    db = make_server().create_database()
    subscribe(db, receiver)
    wait_until(lambda: workers(db, "relay"))
    db.server.configure({"outbox_saga.enabled": False})
    db.server.reload()
    wait_until(lambda: not workers(db, "relay"))
    publish(db, "kept")
    assert not db.one("SELECT outbox.wait('hook', '100 ms')")
    db.server.configure({"outbox_saga.enabled": True})
    db.server.reload()
    assert arrived(receiver, 1) == ["kept"]


def test_more_databases_than_worker_slots_take_turns(make_server, receiver, make_receiver):
    server = make_server()
    dbs = [server.create_database() for _ in range(12)]
    assert int(dbs[0].one("SHOW max_worker_processes")) < len(dbs)

    # As many relays as may run at once have an endpoint that is down.
    dead = make_receiver()
    dead.answer = 503
    for n, db in enumerate(dbs):
        subscribe(db, dead if n < 4 else receiver)
        handle(db)
    for turn in range(3):
        for db in dbs:
            db.sql("SELECT outbox.publish(%s, to_jsonb(%s))", [f"turn{turn}", turn + 1])
        receiver.wait_for(8 * (turn + 1), AT_ONCE)
    assert sorted((r.json["source"], r.json["type"]) for r in receiver.requests) == sorted(
        (f"/{db.name}", f"turn{turn}") for db in dbs[4:] for turn in range(3)
    )
    for db in dbs:
        assert_handled_once(db, 3)

    # A relay that has given up its slot leaves its timer with the launcher.
    for db in dbs[4:]:
        publish(db, "delayed", delay="500 ms")
    assert arrived(receiver, 32)[24:] == ["delayed"] * 8


def test_fifty_databases_work_on_a_stock_server(make_server, receiver):
    server = make_server()
    assert server.admin.one("SHOW max_worker_processes") == "8"
    model = server.create_database()
    model.disconnect()
    dbs = [server.create_database(template=model.name) for _ in range(50)]
    for db in dbs:
        subscribe(db, receiver)
        handle(db, "t")
        Sagas(db).define("nap", "saga.step('nap', saga.sleep('100 ms'))", step("a"))

    for db in dbs:
        with db.transaction():
            fill(db, 10)
            db.sql("SELECT saga.start('s'), saga.start('nap'), saga.start('s', %s)", [{"c": NO}])
    for db in dbs:
        statuses = sorted(db.column("SELECT saga.wait(id) FROM saga.instances"))
        assert statuses == ["compensated", "completed", "completed"]
        assert db.one("SELECT count(*) FROM effects") == 4 + 1 + 4
        assert db.one("SELECT outbox.wait('hook') AND outbox.wait('handler')")
        assert_handled_once(db, 10)

    # Each database's ten messages, and the ends of its three sagas.
    sources = Counter(request.json["source"] for request in receiver.requests)
    assert sources == {f"/{db.name}": 13 for db in dbs}


@pytest.fixture
def busy(db, receiver):
    """A database with no session, whose relay waits for an answer."""
    subscribe(db, receiver)
    receiver.answer_next(Hang())
    publish(db, "hung")
    receiver.wait_for(1)
    db.disconnect()
    return db


def test_database_with_workers_is_dropped_without_force(server, busy, receiver):
    other = server.create_database()
    subscribe(other, receiver)
    server.admin.sql(f"DROP DATABASE {busy.name}")
    position = server.log_position()
    publish(other, "other")
    assert arrived(receiver, 2) == ["hung", "other"]
    assert "FATAL" not in server.log(position)


@pytest.mark.parametrize(
    "statement", ["ALTER DATABASE {} RENAME TO renamed", "CREATE DATABASE clone TEMPLATE {}"]
)
def test_workers_step_aside_and_come_back(server, busy, receiver, statement):
    server.admin.sql(statement.format(busy.name))
    assert arrived(receiver, 2)[:2] == ["hung", "hung"]


def test_workers_step_aside_for_anybody_who_clones_a_new_template(server, busy):
    server.admin.sql(f"ALTER DATABASE {busy.name} IS_TEMPLATE true")
    server.admin.sql("CREATE ROLE stranger LOGIN CREATEDB")
    server.admin.connect(user="stranger").sql(f"CREATE DATABASE clone TEMPLATE {busy.name}")
    assert server.database("clone").column("SELECT topic FROM outbox.messages") == ["hung"]


def test_workers_step_aside_for_a_clone_made_from_inside(busy, receiver):
    busy.sql(f"CREATE DATABASE clone TEMPLATE {busy.name}")
    assert arrived(receiver, 2) == ["hung", "hung"]


@pytest.mark.parametrize(("option", "shut"), [("ALLOW_CONNECTIONS", False), ("IS_TEMPLATE", True)])
def test_backlog_drains_when_a_database_is_opened_again(make_server, receiver, option, shut):
    server = make_server({"log_min_messages": "debug1"})
    db = server.create_database()
    subscribe(db, receiver)
    receiver.answer_next(Hang())
    publish(db, "hung")
    receiver.wait_for(1)
    oid = db.one("SELECT oid FROM pg_database WHERE datname = current_database()")
    server.admin.sql(f"ALTER DATABASE {db.name} {option} {shut}")

    # Opened while the launcher is still trying, it would be found without being told.
    position = server.log_position()
    terminate(db, "relay")
    gone = f'unregistering background worker "outbox_saga relay for database {oid}"'
    wait_until(lambda: server.log(position).count(gone) >= 2)
    server.admin.sql(f"ALTER DATABASE {db.name} {option} {not shut}")
    assert arrived(receiver, 2) == ["hung", "hung"]


def test_sagas_started_during_a_pause_do_not_cost_a_process_each(make_server):
    db = make_server({"log_min_messages": "debug1"}).create_database()
    db.sql("""
        CREATE FUNCTION nothing(jsonb) RETURNS void LANGUAGE sql AS '';
        SELECT saga.define('s', ARRAY[saga.step('a', saga.call('nothing'))]), outbox.pause_all()
    """)

    began = time.monotonic()
    while db.server.log().count('starting background worker process "outbox_saga executor') < 3:
        db.sql("SELECT saga.start('s'), pg_sleep(0.02)")
    assert time.monotonic() - began >= 1  # Half a second between two of them.


@pytest.mark.parametrize("read", ["currval('handled_turn_seq')", "lastval()"])
def test_no_call_sees_what_the_one_before_drew_from_a_sequence(db, read):
    db.sql(f"""
        CREATE TABLE handled (n int, turn serial);
        CREATE FUNCTION note(m outbox.message) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM {read};
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
            INSERT INTO handled VALUES (m.payload::int);
        END
        $$;
        SELECT outbox.subscribe('handler', '*', outbox.handler('note'))
    """)
    fill(db, 20)
    assert_handled_once(db, 20)


def test_end_of_a_prepared_transaction_sets_off_no_search_for_work(db, receiver):
    subscribe(db, receiver)
    publish(db, "first")
    assert db.one("SELECT outbox.wait('hook')")

    # A relay that looked for sagas to run would get no further than this lock.
    other = db.connect()
    with other.transaction():
        other.sql("LOCK saga.queue")
        for end, topic in (("COMMIT", None), ("ROLLBACK", "undone"), ("COMMIT", "prepared")):
            prepare(db, "p", topic)
            db.sql(f"{end} PREPARED 'p'")
        assert arrived(receiver, 2) == ["first", "prepared"]


@pytest.mark.parametrize("roles", [1, 6])
def test_prepared_transaction_wakes_the_executors_of_each_role(db, roles):
    for n in range(roles):
        db.sql(f"""
            CREATE ROLE r{n} LOGIN;
            CREATE FUNCTION f{n}(jsonb) RETURNS void LANGUAGE sql AS '';
            ALTER FUNCTION f{n} OWNER TO r{n};
            SELECT saga.define('s{n}', ARRAY[saga.step('a', saga.call('f{n}'))])
        """)
    db.sql("BEGIN; SELECT saga.start(name) FROM saga.definitions; PREPARE TRANSACTION 'p'")
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.sql("COMMIT PREPARED 'q'")
    let_relay_work(db)
    db.connect().sql("COMMIT PREPARED 'p'")
    statuses = db.column("SELECT saga.wait(id, %s * interval '1 s') FROM saga.instances", [AT_ONCE])
    assert statuses == ["completed"] * roles


def test_step_may_have_a_timeout_that_is_centuries_away(db):
    db.sql("""CREATE FUNCTION f(jsonb) RETURNS void LANGUAGE sql AS '';
              SELECT saga.define('s', ARRAY[saga.step('a', saga.call('f'), timeout => '900 y')])""")
    assert db.one("SELECT saga.wait(%s)", [db.one("SELECT saga.start('s')")]) == "completed"
