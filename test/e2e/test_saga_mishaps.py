"""What one saga, or a crash, must not do to a saga that is in order."""

import time

import psycopg
import pytest

from harness import wait_until
from logs import WalWriterStopped
from sagas import NO, Sagas, step, undoable

EXPECT = "saga.step('go', saga.expect('go'), timeout => '1 h')"
START = "SELECT saga.start(%s, %s, locks => %s)"


@pytest.fixture
def sagas(db):
    return Sagas(db)


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def test_data_that_no_command_could_carry_is_refused(db, sagas):
    db.sql("SELECT saga.participant('p', outbox.pull())")
    send = "saga.command('p', 'x')"
    sagas.define(
        "s",
        "saga.step('go', saga.expect('go'), timeout => '1 h', result => 'r')",
        f"saga.step('x', {send}, pivot => true, timeout => '100 ms')",
    )
    with db.transaction():
        instance = sagas.start(nested(1000))
        db.sql("SELECT saga.signal(%s, 'go', %s)", [instance, nested(999)])
        db.sql("SELECT saga.run(%s)", [instance])
        token = db.one("SELECT attributes ->> 'sagatoken' FROM outbox.pending()")
    assert sagas.story(instance) == ["stuck"]

    for call, arguments in [
        ("start('s', %s)", [nested(1001)]),
        ("signal(%s, 'go', %s)", [instance, nested(1000)]),
        ("reply(%s, true, %s)", [token, nested(1000)]),
        ("resolve(%s, true, 'seen', %s)", [instance, nested(1000)]),
    ]:
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="nested too deeply"):
            db.sql(f"SELECT saga.{call}", arguments)


def test_a_result_that_no_command_could_carry_is_a_fault(db, sagas):
    db.sql(f"CREATE FUNCTION deep(jsonb) RETURNS jsonb RETURN '{nested(1000)}'::jsonb")
    deep = "saga.step('b', saga.call('deep'), timeout => '200 ms', result => 'r')"
    sagas.define("s", undoable("a"), deep)
    instance = sagas.start()
    assert sagas.story(instance) == ["compensated", "a", "undo a"]
    assert "nested too deeply" in sagas.error(instance)


def test_a_condition_with_a_variable_is_refused_when_declared(sagas):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="variable"):
        sagas.define("s", step("a", "only_if => '$.amount > $limit'"))
    sagas.define("s", step("a", r"""only_if => '$."$" == "\"US$"'"""))
    assert sagas.story(sagas.start({"$": '"US$'})) == ["completed", "a"]


@pytest.mark.parametrize("move", ["signal", "timer"])
def test_a_saga_that_cannot_be_stored_says_why_and_blocks_no_other(db, sagas, move):
    db.sql("""CREATE INDEX ours ON saga.instance ((1 / (status <> 'completed')::int))
              WHERE key = 'odd'""")
    sagas.define("odd", EXPECT if move == "signal" else "saga.step('go', saga.sleep('50 ms'))")
    odd = db.one("SELECT saga.start('odd', key => 'odd')")
    if move == "signal":
        wait_until(lambda: sagas.outcomes(odd, "go") == ["waiting"])
        db.sql("SELECT saga.signal(%s, 'go')", [odd])
    wait_until(lambda: sagas.error(odd) == "division by zero", 10)
    assert sagas.story(sagas.start())[0] == "completed"

    db.sql("DROP INDEX saga.ours")
    assert (sagas.story(odd), sagas.error(odd)) == (["completed"], "")


def test_a_command_that_cannot_leave_costs_no_saga_its_signal(db, sagas):
    db.sql("SELECT saga.participant('p', outbox.pull())")
    sagas.define("s", EXPECT, "saga.step('x', saga.command('p', 'x'), only_if => 'strict $.n')")
    first, odd, last = instances = [sagas.start(data) for data in ({"n": 1}, {}, {"n": 3})]
    wait_until(lambda: all(sagas.outcomes(each, "go") for each in instances))

    db.sql("SELECT saga.signal(unnest(%s::uuid[]), 'go')", [instances])
    wait_until(lambda: all(sagas.outcomes(each, "x") for each in instances))
    assert [sagas.outcomes(each, "go") for each in instances] == [["waiting", "succeeded"]] * 3
    assert sagas.outcomes(first, "x") == sagas.outcomes(last, "x") == ["sent"]
    assert sagas.outcomes(odd, "x")[0] == "faulted"
    assert sagas.error(odd) == 'JSON object does not contain key "n"'
    assert db.column("SELECT key::uuid FROM outbox.poll('p', 10) ORDER BY 1") == [first, last]


@pytest.mark.parametrize("earlier", ["1 s", "1 h"])
def test_a_wait_ends_at_its_own_timeout_whatever_that_of_the_one_before(db, sagas, earlier):
    sagas.define(
        "s",
        f"saga.step('go', saga.expect('go'), timeout => '{earlier}')",
        "saga.step('never', saga.expect('never'), timeout => '1.2 s')",
    )
    with db.transaction():
        instance = sagas.start()
        db.sql("SELECT saga.run(%s)", [instance])
        db.sql("SELECT saga.signal(%s, 'go')", [instance])
    assert sagas.story(instance) == ["compensated"]
    assert sagas.outcomes(instance, "never") == ["waiting", "timed_out"]
    waited = "SELECT max(finished_at) - min(started_at) FROM saga.history WHERE step = 'never'"
    assert db.one(waited).total_seconds() >= 1.2


def test_a_reply_that_was_taken_survives_a_crash_without_synchronous_commit(make_server):
    db = make_server({"outbox_saga.enabled": False, "synchronous_commit": "off"}).create_database()
    db.sql("SELECT saga.participant('p', outbox.pull())")
    db.sql("SELECT saga.define('s', ARRAY[saga.step('a', saga.command('p', 'a'))])")
    with db.transaction():
        db.sql("SELECT saga.run(saga.start('s'))")
        token = db.one("SELECT attributes ->> 'sagatoken' FROM outbox.pending()")
    db.sql("CHECKPOINT")
    with WalWriterStopped(db.server):
        assert db.one("SELECT saga.reply(%s, true)", [token])
    assert db.one("SELECT saga.run(id) FROM saga.instances") == "completed"


def test_a_saga_that_is_canceled_while_queued_leaves_its_lines_at_once(db, sagas):
    sagas.define("waiting", EXPECT)
    hopeless = "saga.step('a', NULL, saga.call('act'), timeout => '50 ms')"
    sagas.define("canceled", hopeless, step("b"))
    db.sql(START, ["waiting", {}, ["x"]])
    canceled = db.one(START, ["canceled", {"undo a": NO}, ["x", "y"]])
    behind = db.one(START, ["s", {}, ["y"]])
    db.sql("SELECT saga.cancel(%s)", [canceled])
    assert sagas.story(canceled) == ["stuck"]
    assert db.sql("SELECT lock FROM saga.locks WHERE instance = %s", [canceled]) == []
    assert sagas.story(behind)[0] == "completed"


def test_only_the_next_in_line_watches_a_lock_that_is_being_freed(db, sagas):
    sagas.define("waiting", EXPECT)
    holder = db.one(START, ["waiting", {}, ["x"]])
    wait_until(lambda: sagas.outcomes(holder, "go") == ["waiting"])
    slow = db.connect(autocommit=False)
    slow.sql("SELECT saga.signal(%s, 'go')", [holder])
    assert slow.one("SELECT saga.run(%s)", [holder]) == "completed"

    line = [db.one(START, ["s", {}, ["x"]]) for _ in range(20)]
    reminded = "SELECT instance FROM saga.queue WHERE reminder <> 0"
    wait_until(lambda: db.column(reminded) == line[:1], 10)
    slow.commit()
    assert sagas.story(line[-1])[0] == "completed"
    assert db.column("SELECT instance FROM effects WHERE what = 'a' ORDER BY n") == line


def test_no_more_executors_come_for_a_barred_role_whose_sagas_have_ended(db):
    db.sql(f"""CREATE ROLE clerk LOGIN; SELECT saga.define('s', ARRAY[{EXPECT}], run_as => 'clerk');
               ALTER ROLE clerk NOLOGIN""")
    db.connect().sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")  # keeps the dead timers
    db.sql("SELECT saga.start('s') FROM generate_series(1, 3000)")
    wait_until(lambda: db.one("SELECT count(*) FROM saga.history") == 3000)
    db.sql("SELECT saga.signal(id, 'go') FROM saga.instances")
    wait_until(lambda: db.column("SELECT DISTINCT status FROM saga.instances") == ["completed"])
    seen_at = time.monotonic()

    def none_has_come_for_a_while():
        nonlocal seen_at
        if db.column("""SELECT pid FROM pg_stat_activity WHERE datname = current_database()
                        AND backend_type = 'outbox_saga executor'"""):
            seen_at = time.monotonic()
        return time.monotonic() - seen_at > 2

    wait_until(none_has_come_for_a_while)
