"""Handlers: SQL functions that get each message with its effects exactly once."""

import random

import psycopg
import pytest

from harness import wait_until
from libraries import build_library
from logs import workers

QUICK = "outbox.backoff('10 ms', '50 ms')"


def install(db, body="", *, options="", retry=QUICK):
    """Subscribes a handler that runs `body` and then records its message in `seen`."""
    db.sql("CREATE TABLE seen (arrival bigserial, key text, n int, role name DEFAULT current_user)")
    db.sql(f"""
        CREATE FUNCTION handle(m outbox.message) RETURNS void LANGUAGE plpgsql AS $$
        DECLARE n int := m.payload;
        BEGIN
            {body}
            INSERT INTO public.seen (key, n) VALUES (m.key, n);
        END $$""")
    db.sql(
        f"SELECT outbox.subscribe('h', 'job', outbox.handler('handle'{options}), retry => {retry})"
    )


def publish(db, first, last, keys=1):
    db.sql(
        "SELECT outbox.publish('job', to_jsonb(n), mod(n, %s)::text) "
        "FROM generate_series(%s, %s) n",
        [keys, psycopg.types.numeric.Int4(first), psycopg.types.numeric.Int4(last)],
    )


def seen(db):
    return db.column("SELECT n FROM seen ORDER BY arrival")


def assert_once_each_in_key_order(db, count):
    rows = db.sql("SELECT array_agg(n ORDER BY arrival) FROM seen GROUP BY key")
    assert all(numbers == sorted(numbers) for (numbers,) in rows)
    assert sorted(seen(db)) == list(range(1, count + 1))


def failure(db, state="retrying"):
    query = "SELECT last_error FROM outbox.failures WHERE state = %s"
    return wait_until(lambda: db.column(query, [state]))[0]


def test_each_message_is_handled_once_in_key_order(db):
    install(db)
    db.sql("SELECT outbox.publish('other', '0')")
    publish(db, 1, 5000, keys=7)
    assert db.one("SELECT outbox.wait('h')")
    assert_once_each_in_key_order(db, 5000)


def test_executor_that_is_running_learns_of_a_handler_whose_commit_is_slow(db, installation):
    install(db)
    publish(db, 1, 1)
    assert db.one("SELECT outbox.wait('h')")
    db.sql(f"LOAD '{build_library(installation, 'slow_commit')}'")
    db.sql("""SELECT outbox.subscribe('new', 'other', outbox.handler('handle')),
                     outbox.publish('other', '2')""")
    assert db.one("SELECT outbox.wait('new')")
    assert seen(db) == [1, 2]


def test_executors_at_rest_join_in_on_one_commit(db):
    install(db, "PERFORM pg_advisory_xact_lock_shared(1);")
    at_gate = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    executors = []
    for first in (1, 3001):
        db.sql("SELECT pg_advisory_lock(1)")
        publish(db, first, first + 2999, keys=3000)
        wait_until(lambda: db.one(at_gate) == 3)
        executors.append(set(workers(db, "executor")))
        db.sql("SELECT pg_advisory_unlock(1)")
        assert db.one("SELECT outbox.wait('h')")
    assert executors[0] == executors[1]


def test_procedure_gets_the_whole_message(db):
    db.sql("CREATE TABLE got OF outbox.message")
    db.sql(
        'CREATE PROCEDURE "Keep"(m outbox.message) LANGUAGE sql AS $$ INSERT INTO got SELECT m.* $$'
    )
    db.sql("""SELECT outbox.subscribe('h', '*', outbox.handler(' PUBLIC."Keep" '))""")
    db.sql("""SELECT outbox.publish('t', '{"a": 1}', 'k', '{"tenant": "x"}')""")
    assert db.one("SELECT outbox.wait('h')")
    assert db.sql("TABLE got") == db.sql("TABLE outbox.messages")


def test_failure_undoes_its_writes_and_holds_only_its_key(db):
    db.sql("CREATE TABLE broken AS SELECT 101 AS bad")
    install(
        db,
        """IF n IN (TABLE broken) THEN
               INSERT INTO seen (n) VALUES (-1);
               RAISE 'not %', n;
           END IF;""",
    )
    publish(db, 1, 300, keys=2)
    wait_until(lambda: len(seen(db)) == 200)
    assert failure(db) == "not 101 (SQLSTATE P0001)"
    assert set(seen(db)) == {n for n in range(1, 301) if n % 2 == 0 or n < 101}

    db.sql("DELETE FROM broken")
    assert db.one("SELECT outbox.wait('h')")
    assert_once_each_in_key_order(db, 300)


def test_dead_letter_is_handled_when_redelivered(db):
    db.sql("CREATE TABLE broken AS SELECT 1 AS bad")
    install(
        db,
        "ASSERT n NOT IN (TABLE broken);",
        retry="outbox.backoff('10 ms', '10 ms', '30 ms')",
    )
    publish(db, 1, 3)
    failure(db, "dead")
    db.sql("DELETE FROM broken")
    assert db.one("SELECT outbox.redeliver('h')") == 1
    assert db.one("SELECT outbox.wait('h')")
    assert seen(db) == [1, 2, 3]


def test_deferred_constraint_is_charged_to_the_message_that_broke_it(db):
    db.sql("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    db.sql("INSERT INTO once VALUES (40)")
    install(db, "INSERT INTO once VALUES (n);")
    publish(db, 1, 100, keys=100)
    wait_until(lambda: len(seen(db)) == 99)
    assert "23505" in failure(db)
    assert db.column("SELECT payload FROM outbox.failures") == [40]


@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        ("LOOP END LOOP;", "timeout"),
        ("LOOP BEGIN PERFORM pg_sleep(9); EXCEPTION WHEN query_canceled THEN END; END LOOP;", ""),
        ("PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9);", "terminated"),
    ],
    ids=["loops", "catches-the-cancel", "kills-its-process"],
)
def test_runaway_handler_fails_only_its_message(db, trouble, error):
    install(
        db,
        f"IF n = 1 THEN {trouble} END IF;",
        options=", timeout => '200 ms'",
        retry="outbox.backoff('1 min')",
    )
    publish(db, 1, 5, keys=5)
    assert error in failure(db)
    wait_until(lambda: sorted(seen(db)) == [2, 3, 4, 5])


def test_slow_handler_delays_neither_other_keys_nor_the_relay(db, receiver):
    install(db, "IF n = 1 THEN PERFORM pg_advisory_xact_lock(1); END IF;")
    db.sql("SELECT outbox.subscribe('hook', '*', outbox.http(%s))", [receiver.url])
    db.sql("SELECT pg_advisory_lock(1)")
    publish(db, 1, 1, keys=2)
    wait_until(lambda: db.one("SELECT count(*) FROM pg_locks WHERE NOT granted"))
    publish(db, 2, 3, keys=2)
    receiver.wait_for(3)
    wait_until(lambda: seen(db) == [2])
    db.sql("SELECT pg_advisory_unlock(1)")
    assert db.one("SELECT outbox.wait('h')")
    assert seen(db) == [2, 1, 3]


def test_nothing_of_one_call_reaches_the_next(db):
    install(
        db,
        """ASSERT current_setting('work_mem') <> '77kB';
           ASSERT NOT EXISTS (SELECT FROM pg_locks
                              WHERE locktype = 'advisory' AND pid = pg_backend_pid());
           SET work_mem = '77kB';
           CREATE TEMP TABLE scratch ();
           PERFORM pg_advisory_lock(n);""",
        retry="outbox.backoff('1 min')",
    )
    publish(db, 1, 20)
    assert db.one("SELECT outbox.wait('h')")
    assert seen(db) == list(range(1, 21))


def test_what_a_handler_publishes_continues_the_conversation(db):
    install(db, "PERFORM outbox.publish('result', m.payload);")
    named = db.one("""SELECT outbox.publish('job', '1', attributes =>
                      '{"correlationid": "c-1", "traceparent": "00-aa-bb-01", "tenant": "x"}')""")
    unnamed = db.one("SELECT outbox.publish('job', '2')")
    assert db.one("SELECT outbox.wait('h')")
    assert db.column(
        "SELECT attributes FROM outbox.messages WHERE topic = 'result' ORDER BY payload"
    ) == [
        {"correlationid": "c-1", "traceparent": "00-aa-bb-01", "causationid": str(named)},
        {"correlationid": str(unnamed), "causationid": str(unnamed)},
    ]


def test_paused_handler_waits(db):
    install(db)
    db.sql("SELECT outbox.pause('h')")
    publish(db, 1, 2)
    assert not db.one("SELECT outbox.wait('h', '300 ms')")
    assert seen(db) == []
    db.sql("SELECT outbox.resume('h')")
    assert db.one("SELECT outbox.wait('h')")
    assert seen(db) == [1, 2]


def make_role(db, name):
    db.sql(f"CREATE ROLE {name} LOGIN")
    db.sql("SELECT outbox.allow(%s, 'consume')", [name])
    db.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}")
    db.sql(f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {name}")


def test_handler_runs_as_its_owner_and_cannot_get_back(db):
    install(db, "RESET ROLE; RESET SESSION AUTHORIZATION;")
    make_role(db, "clerk")
    db.sql("ALTER FUNCTION handle OWNER TO clerk")

    # It was registered to run as a superuser, which its new owner is not.
    publish(db, 1, 1)
    assert 'cannot run as role "postgres"' in failure(db)
    assert seen(db) == []

    db.sql(f"SELECT outbox.subscribe('h', 'job', outbox.handler('handle'), retry => {QUICK})")
    assert db.one("SELECT outbox.wait('h')")
    assert db.column("SELECT role FROM seen") == ["clerk"]


def test_role_that_can_no_longer_log_in_gives_a_clear_error(db):
    install(db)
    make_role(db, "clerk")
    db.sql(f"""SELECT outbox.subscribe('h', 'job', outbox.handler('handle', run_as => 'clerk'),
                                       retry => {QUICK})""")
    position = db.server.log_position()
    db.sql("ALTER ROLE clerk NOLOGIN")
    db.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'clerk'")
    publish(db, 1, 1)
    assert "not permitted to log in" in failure(db)

    # The log hears of it once, however many executors come and go.
    executors = set()
    wait_until(lambda: executors.update(workers(db, "executor")) or len(executors) >= 3)
    assert db.server.log(position).count('role "clerk" is not permitted to log in') == 1
    db.sql("ALTER ROLE clerk LOGIN")
    assert db.one("SELECT outbox.wait('h')")
    assert db.column("SELECT role FROM seen") == ["clerk"]


def test_nobody_registers_a_handler_for_a_role_that_they_lack(db):
    install(db)
    make_role(db, "clerk")
    db.sql("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA outbox TO clerk")
    clerk = db.connect(user="clerk")
    forged = """('handler', jsonb_build_object('routine', 'public.handle', 'timeout', 1))"""
    for destination in ["outbox.handler('handle')", forged]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            clerk.sql(f"SELECT outbox.subscribe('mine', '*', {destination})")


def test_role_set_for_the_database_does_not_let_its_owner_replace_a_handler(db):
    db.sql(f"""
        CREATE ROLE landlord LOGIN;
        ALTER DATABASE {db.name} OWNER TO landlord;
        CREATE FUNCTION f(outbox.message) RETURNS void LANGUAGE sql AS '';
        SELECT outbox.subscribe('h', '*', outbox.handler('f'));
        SELECT outbox.allow('landlord', 'consume')
    """)
    db.connect(user="landlord").sql(f"""
        ALTER DATABASE {db.name} SET role = landlord;
        DROP FUNCTION f;
        CREATE FUNCTION f(outbox.message) RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN SET ROLE NONE; RAISE 'ran as %', current_user; END $$
    """)
    db.sql("SELECT outbox.publish('t', '1')")
    assert "cannot run as role" in failure(db)


def test_inheriting_from_a_role_is_not_enough_to_run_as_it(db):
    if db.conn.info.server_version < 160000:
        pytest.skip("before PostgreSQL 16, every member of a role can SET ROLE to it")
    db.sql("""
        CREATE ROLE boss LOGIN SUPERUSER;
        CREATE ROLE heir LOGIN;
        GRANT boss TO heir WITH INHERIT TRUE, SET FALSE;
        GRANT USAGE ON SCHEMA outbox TO heir;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA outbox TO heir;
        CREATE FUNCTION f(outbox.message) RETURNS void LANGUAGE sql AS '';
        ALTER FUNCTION f OWNER TO heir
    """)
    heir = db.connect(user="heir")
    subscribe = "SELECT outbox.subscribe('h', '*', outbox.handler('f', run_as => 'boss'))"
    for caller, refusal in (heir, "permission denied to have"), (db, "cannot run as role"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=refusal):
            caller.sql(subscribe)
    db.sql("GRANT boss TO heir WITH SET TRUE")
    heir.sql(subscribe)


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("'missing'", "42883"),
        ("'lower'", "42809"),
        ("NULL", "22004"),
        ("'handle', timeout => '0'", "22023"),
        ("'handle', timeout => NULL", "22004"),
    ],
)
def test_bad_handler_is_refused(db, arguments, sqlstate):
    install(db)
    with pytest.raises(psycopg.Error) as raised:
        db.sql(f"SELECT outbox.handler({arguments})")
    assert raised.value.sqlstate == sqlstate
    assert raised.value.diag.message_hint


def test_effects_are_exactly_once_through_crashes(make_server):
    dice = random.Random(20270102)
    server = make_server()
    db = server.create_database()
    install(db, "PERFORM pg_sleep(0.001) WHERE n % 4 = 0;")
    executors = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'outbox_saga executor'"
    total = 0
    for blow in ["terminate", "kill", "crash"] * 2:
        before = len(seen(db))
        publish(db, total + 1, total + 600, keys=13)
        total += 600
        target = before + dice.randrange(1, 200)
        wait_until(lambda target=target: len(seen(db)) >= target)
        pid = wait_until(lambda: db.column(executors))[0]
        if blow == "terminate":
            db.sql("SELECT pg_terminate_backend(%s)", [pid])
        elif blow == "kill":
            server.kill_backend(pid)
        else:
            server.crash()
    assert db.one("SELECT outbox.wait('h')")
    assert_once_each_in_key_order(db, total)
