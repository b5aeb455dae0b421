"""Sagas of local steps, run by the executors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from sagas import GATE, NO, QUICKLY, Sagas, step, undoable

COMPLETED = ["completed", "a", "b", "c", "d"]


@pytest.fixture
def sagas(db):
    return Sagas(db)


def test_completes_or_compensates_in_reverse(sagas):
    assert sagas.story(sagas.start()) == COMPLETED
    assert sagas.story(sagas.start({"c": NO})) == ["compensated", "a", "b", "undo b", "undo a"]


def test_each_step_of_many_sagas_runs_once(db, sagas):
    db.sql("SELECT saga.start('s', %s) FROM generate_series(1, 3000)", [{}])
    wait_until(lambda: db.one("SELECT bool_and(status = 'completed') FROM saga.instances"))
    counts = "SELECT count(*), count(DISTINCT (instance, what)) FROM effects"
    assert db.one(counts) == (12000, 12000)
    assert db.one("SELECT count(*) FROM saga.queue") == 0


def test_a_fault_is_retried(sagas):
    instance = sagas.start({"b": "PERFORM 1 / ((saga.current()).attempt / 3)"})
    assert sagas.story(instance) == COMPLETED
    assert sagas.outcomes(instance, "b") == ["faulted", "faulted", "succeeded"]


def test_a_timeout_compensates_up_to_the_pivot_and_sticks_after_it(sagas):
    hasty = "timeout => '300 ms'"
    sagas.define("s", undoable("a"), step("b", "pivot => true", hasty), step("c", hasty))
    before, after = sagas.start({"b": "PERFORM 1 / 0"}), sagas.start({"c": NO})
    assert sagas.story(before) == ["compensated", "a", "undo a"]
    assert sagas.error(before) == 'step "b" timed out: division by zero'
    assert sagas.story(after) == ["stuck", "a", "b"]
    assert sagas.error(after) == 'step "c" timed out: no'


def test_the_sagas_timeout_counts_only_up_to_the_pivot(sagas):
    assert sagas.story(sagas.start()) == COMPLETED
    sagas.define("s", undoable("a"), step("b", "pivot => true"), step("c"), options="'1 s'")
    after = sagas.start({"c": "PERFORM pg_sleep(1.1)"})
    before = sagas.start({"b": "PERFORM pg_sleep(60)"})
    assert sagas.story(before) == ["compensated", "a", "undo a"]
    assert sagas.error(before).startswith('saga timed out at step "b"')
    assert sagas.story(after) == ["completed", "a", "b", "c"]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_concurrent_starts_with_one_key_make_one_saga(db, sagas, isolation):
    barrier = threading.Barrier(20)

    def start(connection):
        connection.sql(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
        barrier.wait()
        instance = connection.one("SELECT saga.start('s', key => 'k')")
        connection.sql(f"COMMIT; BEGIN ISOLATION LEVEL {isolation}")
        return instance, connection.one("SELECT saga.wait(%s)", [instance])

    with ThreadPoolExecutor(20) as pool:
        results = set(pool.map(start, [db.connect() for _ in range(20)]))
    assert results == {db.one("SELECT id, 'completed' FROM saga.instances")}


def test_a_rolled_back_start_frees_its_key(db, sagas):
    first, second = db.connect(autocommit=False), db.connect()
    first.sql("SELECT saga.start('s', key => 'k')")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.one, "SELECT saga.start('s', %s, 'k')", [{"n": 2}])
        db.wait_until_blocked(second)
        first.rollback()
        assert sagas.story(waiting.result()) == COMPLETED
    assert db.one("SELECT data FROM saga.instances") == {"n": 2}


def test_an_instance_keeps_its_version(db, sagas):
    db.sql("SELECT pg_advisory_lock(1)")
    old = sagas.start({"b": GATE, "c": NO})
    sagas.wait_at_gate()
    assert sagas.define("s", undoable("b"), undoable("a"), step("c")) == 2
    new = sagas.start({"c": NO})
    assert sagas.story(new) == ["compensated", "b", "a", "undo a", "undo b"]
    assert db.one("SELECT saga.wait(%s, '10 ms')", [old]) == "running"
    db.sql("SELECT pg_advisory_unlock(1)")
    assert sagas.story(old) == ["compensated", "a", "b", "undo b", "undo a"]


def test_a_broken_deferred_constraint_is_a_refusal(db, sagas):
    db.sql("CREATE TABLE t (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    instance = sagas.start({"b": "INSERT INTO t VALUES (1), (1)"})
    assert sagas.story(instance) == ["compensated", "a", "undo a"]
    assert sagas.error(instance) == 'duplicate key value violates unique constraint "t_n_key"'
    assert db.one("SELECT max(detail) FROM saga.history") == "Key (n)=(1) already exists."


@pytest.mark.parametrize(
    "code",
    [
        "LOOP END LOOP",
        "PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN LOOP END LOOP",
        "LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN END; END LOOP",
    ],
)
def test_an_endless_step_times_out(sagas, code):
    sagas.define("s", undoable("a"), step("b", "timeout => '100 ms'"))
    instance = sagas.start({"b": code})
    assert sagas.story(instance) == ["compensated", "a", "undo a"]
    assert sagas.error(instance).startswith('step "b" timed out')


@pytest.mark.parametrize("ending", ["NULL", NO])
def test_nothing_of_a_steps_session_reaches_the_next(db, sagas, ending):
    db.sql("CREATE ROLE other")
    litter = f"""
        SET work_mem = 77; CREATE TEMP TABLE litter (); PERFORM pg_advisory_lock(5);
        EXECUTE 'PREPARE litter AS SELECT 1';
        EXECUTE 'DECLARE litter CURSOR WITH HOLD FOR SELECT 1'; SET ROLE other; {ending}"""
    inspect = """
        IF current_setting('work_mem') = '77kB' OR current_user = 'other'
           OR to_regclass('litter') IS NOT NULL OR EXISTS (
            SELECT FROM pg_locks WHERE locktype = 'advisory' UNION ALL
            SELECT FROM pg_prepared_statements UNION ALL
            SELECT FROM pg_cursors WHERE name = 'litter')
        THEN INSERT INTO effects (instance, what) SELECT instance, 'litter' FROM saga.current();
        END IF"""
    story = sagas.story(sagas.start({"b": litter, "c": inspect, "undo a": inspect}))
    assert story == (["compensated", "a", "undo a"] if ending == NO else COMPLETED)


def test_a_step_that_kills_its_backend_blocks_no_other_saga(db, sagas):
    with db.transaction():
        killer = sagas.start({"b": "PERFORM pg_terminate_backend(pg_backend_pid())"})
        other = sagas.start()
    assert sagas.story(other) == COMPLETED
    wait_until(lambda: "executor was terminated" in sagas.error(killer))


def test_a_crash_in_a_step_runs_it_once(make_server):
    server = make_server()
    sagas = Sagas(server.create_database())
    sagas.db.sql("SELECT pg_advisory_lock(1)")
    instance = sagas.start({"b": GATE})
    server.kill_backend(sagas.wait_at_gate())
    assert sagas.story(instance) == COMPLETED
    server.crash()
    assert sagas.db.one("SELECT status FROM saga.instances") == "completed"


def test_a_dropped_function_fails_only_its_saga(db, sagas):
    create = "CREATE FUNCTION gone(jsonb) RETURNS void LANGUAGE sql AS ''"
    db.sql(create)
    sagas.define("broken", f"saga.step('a', saga.call('gone'), {QUICKLY})")
    db.sql("DROP FUNCTION gone")
    broken = sagas.start(name="broken")
    wait_until(lambda: sagas.error(broken) == "routine public.gone(jsonb) does not exist")
    assert sagas.story(sagas.start()) == COMPLETED
    db.sql(create)
    assert sagas.story(broken) == ["completed"]


@pytest.mark.parametrize(
    ("harm", "error", "mend"),
    [
        ("DROP ROLE clerk", 'role "clerk" does not exist', "CREATE ROLE clerk LOGIN"),
        ("ALTER ROLE clerk NOLOGIN", "not permitted to log in", "ALTER ROLE clerk LOGIN"),
    ],
)
def test_an_unusable_role_fails_only_its_saga(db, sagas, harm, error, mend):
    db.sql("CREATE ROLE clerk LOGIN")
    sagas.define("clerks", step("a"), options="run_as => 'clerk'")
    db.sql(harm)
    broken = sagas.start(name="clerks")
    wait_until(lambda: error in sagas.error(broken))
    assert sagas.story(sagas.start()) == COMPLETED
    db.sql(mend)
    assert sagas.story(broken) == ["completed", "a"]
    assert db.one("SELECT role FROM effects WHERE instance = %s", [broken]) == "clerk"


def test_each_routine_runs_as_its_owner(db, sagas):
    db.sql("CREATE ROLE clerk LOGIN")
    db.sql("CREATE FUNCTION clerks(jsonb) RETURNS void LANGUAGE sql AS 'SELECT act($1)'")
    db.sql("ALTER FUNCTION clerks OWNER TO clerk")
    sagas.define("s", step("a"), "saga.step('b', saga.call('clerks'))", step("c"))
    assert sagas.story(sagas.start({"b": "RESET ROLE"})) == ["completed", "a", "b", "c"]
    assert db.column("SELECT role = 'clerk' FROM effects ORDER BY n") == [False, True, False]

    db.sql("ALTER FUNCTION act OWNER TO clerk")
    instance = sagas.start()
    wait_until(lambda: "cannot run as role" in sagas.error(instance))


def test_executors_take_over_when_run_is_rolled_back(db, sagas):
    instance = sagas.start({"b": "PERFORM 1 / count(*) FROM effects WHERE what = 'go'"})
    wait_until(lambda: sagas.error(instance))
    with db.transaction(force_rollback=True):
        assert db.one("SELECT saga.run(%s)", [instance]) == "running"
        other = db.connect()
        other.sql("INSERT INTO effects (what) VALUES ('go')")
        assert other.one("SELECT saga.wait(%s, '100 ms')", [instance]) == "running"
    assert sagas.story(instance) == COMPLETED


def test_a_cancel_of_run_is_the_callers(db, sagas):
    db.sql("SET statement_timeout = '50 ms'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.sql("SELECT saga.run(saga.start('s', %s))", [{"b": "PERFORM pg_sleep(60)"}])


def test_messages_continue_the_starters_conversation(db, sagas):
    with db.transaction():
        db.sql("SET LOCAL outbox_saga.correlation_id = 'checkout-1'")
        instance = sagas.start({"b": "PERFORM outbox.publish('from.step', '{}')"})
    assert sagas.story(instance) == COMPLETED
    inherited = {"correlationid": "checkout-1", "causationid": str(instance)}
    assert db.sql("SELECT topic, attributes FROM outbox.messages") == [
        ("from.step", inherited),
        ("saga.s.completed", inherited),
    ]


def test_large_data_passes_through(db, sagas):
    text = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 100000) i)"
    instance = db.one(f"SELECT saga.start('s', jsonb_build_object('text', {text}), 'k')")
    assert sagas.story(instance) == COMPLETED
    assert db.one(f"SELECT data ->> 'text' = {text} FROM saga.instances")


def test_a_slow_step_delays_no_other_saga(db, sagas):
    assert sagas.story(sagas.start()) == COMPLETED
    db.sql("SELECT pg_advisory_lock(1)")
    sagas.start({"a": GATE})
    sagas.wait_at_gate()
    assert sagas.story(sagas.start()) == COMPLETED


def test_steps_see_each_other_in_a_serializable_database(db, sagas):
    db.sql(f"ALTER DATABASE {db.name} SET default_transaction_isolation = serializable")
    sees_a = (
        "PERFORM 1 / count(*) FROM effects, saga.current() c WHERE c.instance = effects.instance"
    )
    instances = [sagas.start({"b": sees_a, "c": NO}) for _ in range(20)]
    for instance in instances:
        assert sagas.story(instance) == ["compensated", "a", "b", "undo b", "undo a"]
    assert db.one("SELECT count(*) FROM saga.history WHERE sqlstate = '22012'") == 0


def test_a_prepared_start_runs_once_it_is_committed(db, sagas):
    db.sql("BEGIN")
    instance = sagas.start()
    db.sql("PREPARE TRANSACTION 'start'")
    db.sql("COMMIT PREPARED 'start'")
    assert sagas.story(instance) == COMPLETED


def test_sagas_wait_while_all_is_paused(db, sagas):
    db.sql("SELECT outbox.pause_all()")
    instance = sagas.start()
    assert db.one("SELECT saga.wait(%s, '100 ms')", [instance]) == "running"
    db.sql("SELECT outbox.resume_all()")
    assert sagas.story(instance) == COMPLETED


def test_every_table_has_a_replica_identity_and_is_dumped(db):
    """Without one, a publication FOR ALL TABLES would make its deletes fail."""
    assert not db.column("""
        SELECT relname FROM pg_class c, pg_extension e
        WHERE relnamespace = 'saga'::regnamespace AND relkind IN ('r', 'S')
          AND extname = 'outbox_saga'
          AND (c.oid <> ALL (extconfig) OR relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
              SELECT FROM pg_index WHERE indrelid = c.oid
                                     AND (indisprimary OR indisreplident)))""")
