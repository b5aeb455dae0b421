"""Sagas that wait: for replies, signals, timers and locks, and for somebody to step in."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from sagas import GATE, NO, Sagas, step, undoable

EXPECT = "saga.step('go', saga.expect('go'), timeout => '1 h')"


@pytest.fixture
def sagas(db):
    db.sql("SELECT saga.participant('p', outbox.pull())")
    return Sagas(db)


def command(name, *options):
    return f"saga.step({', '.join([repr(name), f'saga.command($$p$$, $${name}$$)', *options])})"


def take_commands(connection):
    """Settles the commands that are out, and returns their attributes."""
    with connection.transaction():
        rows = connection.sql("SELECT id, attributes FROM outbox.poll('p', wait => '30 s')")
        connection.sql("SELECT outbox.ack('p', %s::uuid[])", [[row[0] for row in rows]])
    return [row[1] for row in rows]


def start_and_send(db, count):
    """Returns new sagas and their commands' tokens, which a timeout could take from a poll."""
    with db.transaction():
        instances = db.column("SELECT saga.start('s') FROM generate_series(1, %s)", [count])
        db.sql("SELECT saga.run(unnest(%s::uuid[]))", [instances])
        return instances, db.column("SELECT attributes ->> 'sagatoken' FROM outbox.pending()")


def status(db, instance):
    return db.one("SELECT status FROM saga.instances WHERE id = %s", [instance])


def wait_for_mail(db):
    wait_until(lambda: db.one("SELECT count(*) FROM saga.history WHERE outcome = 'pending'") == 0)


def test_a_mended_compensation_is_retried_and_the_rest_follows(db, sagas):
    db.sql("CREATE TABLE broken AS SELECT 1")
    steps = undoable("a"), undoable("b"), undoable("c", "timeout => '1 s'"), undoable("d")
    sagas.define("s", *steps, step("e"))
    instance = sagas.start({"e": NO, "undo c": "ASSERT NOT EXISTS (TABLE broken), 'broken'"})
    assert sagas.story(instance) == ["stuck", "a", "b", "c", "d", "undo d"]
    assert sagas.error(instance).startswith('compensation of step "c" timed out')

    db.sql("DELETE FROM broken")
    assert db.one("SELECT saga.retry(%s)", [instance]) == "compensating"
    assert sagas.story(instance)[5:] == ["undo d", "undo c", "undo b", "undo a"]
    assert (status(db, instance), sagas.error(instance)) == ("compensated", "no")
    topics = "SELECT topic FROM outbox.messages ORDER BY seq"
    assert db.column(topics) == ["saga.s.stuck", "saga.s.compensated"]


def test_repeats_after_the_end_change_nothing(db, sagas):
    sagas.define("s", undoable("a"), command("b", "timeout => '1 h'"), EXPECT, options="'1 h'")
    start = "SELECT saga.start('s', key => 'k')"
    instance = db.one(start)
    (sent,) = take_commands(db)
    assert db.one("SELECT saga.signal(%s, 'go')", [instance])
    assert db.one("SELECT saga.reply(%s, true, %s)", [sent["sagatoken"], '{"n": 1}'])
    assert sagas.story(instance) == ["completed", "a"]
    before = db.sql("TABLE saga.instances"), db.sql("TABLE outbox.messages")

    assert not db.one("SELECT saga.reply(%s, false, %s)", [sent["sagatoken"], {"n": 2}])
    assert not db.one("SELECT saga.signal(%s, 'go', ok => false)", [instance])
    assert not db.one("SELECT saga.cancel(%s, 'late')", [instance])
    assert db.one(start) == instance
    wait_for_mail(db)
    assert (db.sql("TABLE saga.instances"), db.sql("TABLE outbox.messages")) == before
    history = db.column("SELECT outcome FROM saga.history ORDER BY number")
    assert history[-3:] == ["ignored", "ignored", "declined"]
    wait_until(lambda: db.sql("TABLE saga.queue") == [])  # No timeout is left to fire.


def test_reply_timeout_and_cancel_race_to_one_lawful_outcome(db, sagas):
    racer = command("b", "compensation => saga.call('act')", "timeout => '1 s'")
    sagas.define("s", undoable("a"), racer, step("c", "pivot => true"))
    dice = random.Random(1)
    rounds, size = 10, 100

    def race(connection, query, arguments, began):
        for delay, argument in sorted((dice.uniform(0, 1.3), each) for each in arguments):
            time.sleep(
                max(0, began + delay - time.monotonic())
            )  # Scatters them around the timeout.
            connection.one(query, [argument])

    with ThreadPoolExecutor(2 * rounds) as pool:
        races = []
        for _ in range(rounds):
            ids, tokens = start_and_send(db, size)
            began = time.monotonic()
            for query, arguments in (
                ("SELECT saga.reply(%s, true)", tokens),
                ("SELECT saga.cancel(%s, 'race')", ids),
            ):
                connection = db.connect(options="-c synchronous_commit=off")
                races.append(pool.submit(race, connection, query, arguments, began))
        for each in races:
            each.result()

    ended = "SELECT bool_and(status IN ('completed', 'compensated')) FROM saga.instances"
    wait_until(lambda: db.one(ended))
    wait_for_mail(db)
    stories = db.sql("""
        SELECT status, (SELECT string_agg(what, ', ' ORDER BY n) FROM effects WHERE instance = id),
               (SELECT string_agg(outcome, ' ' ORDER BY number) FROM saga.history
                WHERE instance = id AND outcome IN ('timed_out', 'canceled'))
        FROM saga.instances""")
    assert len(stories) == rounds * size
    assert set(stories) == {
        ("completed", "a, c", None),
        ("compensated", "a, undo b, undo a", "timed_out"),
        ("compensated", "a, undo b, undo a", "canceled"),
    }, Counter(stories)
    announced = "SELECT count(*), count(DISTINCT key) FROM outbox.messages WHERE topic ^@ 'saga.'"
    assert db.one(announced) == (rounds * size, rounds * size)
    assert db.sql("TABLE outbox.awaited") == []


def test_canceling_twice_waits_for_no_step_and_compensates_once(db, sagas):
    db.sql("SELECT pg_advisory_lock(1); SET statement_timeout = '20 s'")
    instance = sagas.start({"b": GATE})
    sagas.wait_at_gate()
    cancel = "SELECT saga.cancel(%s, 'enough')"
    assert [db.one(cancel, [instance]), db.one(cancel, [instance])] == [True, False]
    db.sql("SELECT pg_advisory_unlock(1)")
    assert sagas.story(instance) == ["compensated", "a", "b", "undo b", "undo a"]
    assert sagas.error(instance) == "canceled: enough"


def test_a_cancel_during_the_pivot_is_declined(db, sagas):
    db.sql("SELECT pg_advisory_lock(1)")
    instance = sagas.start({"c": GATE})
    sagas.wait_at_gate()
    db.sql("SELECT saga.cancel(%s, 'late')", [instance])
    db.sql("SELECT pg_advisory_unlock(1)")
    assert sagas.story(instance) == ["completed", "a", "b", "c", "d"]
    wait_until(lambda: "declined" in db.column("SELECT outcome FROM saga.history"))


def test_a_step_can_cancel_its_own_saga(sagas):
    instance = sagas.start({"a": "PERFORM saga.cancel(c.instance) FROM saga.current() c"})
    assert sagas.story(instance) == ["compensated", "a", "undo a"]


def test_a_reply_counts_only_if_it_commits(db, sagas):
    sagas.define("s", command("a"))
    instance = sagas.start()
    (sent,) = take_commands(db)
    rival = db.connect(autocommit=False)
    assert rival.one("SELECT saga.reply(%s, false)", [sent["sagatoken"]])
    assert not db.one("SELECT saga.reply(%s, true)", [sent["sagatoken"]])
    rival.rollback()
    assert sagas.story(instance) == ["completed"]


def test_a_signal_outlasts_a_transaction_that_holds_the_saga(db, sagas):
    sagas.define("s", EXPECT)
    instance = sagas.start()
    wait_until(lambda: sagas.outcomes(instance, "go") == ["waiting"])
    holder = db.connect(autocommit=False)
    assert holder.one("SELECT saga.run(%s)", [instance]) == "running"
    assert db.one("SELECT saga.signal(%s, 'go')", [instance])
    reminder = "SELECT reminder FROM saga.queue WHERE reminder <> 0"
    first = db.one(reminder)
    wait_until(lambda: db.one(reminder) != first)
    holder.commit()
    assert sagas.story(instance) == ["completed"]


def test_a_late_reply_frees_a_stuck_pivot(db, sagas):
    sagas.define("s", undoable("a"), command("b", "pivot => true", "timeout => '50 ms'"), step("c"))
    (instance,), (token,) = start_and_send(db, 1)
    assert sagas.story(instance) == ["stuck", "a"]
    assert db.one("SELECT saga.reply(%s, true)", [token])
    assert sagas.story(instance) == ["completed", "a", "c"]


def test_timers_and_timeouts_survive_a_crash(make_server):
    server = make_server()
    sagas = Sagas(server.create_database())
    db = sagas.db
    sagas.define("nap", "saga.step('nap', saga.sleep('2 s'))", step("a"))
    sagas.define("step", undoable("a"), "saga.step('go', saga.expect('go'), timeout => '2 s')")
    sagas.define("saga", undoable("a"), EXPECT, options="'2 s'")
    instances = [db.one("SELECT saga.start(%s)", [name]) for name in ("nap", "step", "saga")]
    wait_until(lambda: db.one("SELECT count(*) FROM saga.history WHERE outcome = 'waiting'") == 3)
    db.sql("CHECKPOINT")
    server.crash()
    assert [sagas.story(instance) for instance in instances] == [
        ["completed", "a"],
        ["compensated", "a", "undo a"],
        ["compensated", "a", "undo a"],
    ]
    assert db.one("SELECT min(updated_at - started_at) >= '2 s' FROM saga.instances")


def test_each_branch_of_a_group_runs_as_its_own_role(db, sagas):
    db.sql("""CREATE ROLE other LOGIN;
              CREATE FUNCTION theirs(jsonb) RETURNS void LANGUAGE sql AS 'SELECT act($1)';
              ALTER FUNCTION theirs OWNER TO other""")
    theirs = "saga.step('y', saga.call('theirs'), saga.call('theirs'))"
    sagas.define("s", f"saga.parallel('g', {undoable('x')}, {theirs}, {command('z')})", step("end"))
    instance = sagas.start({"x": "PERFORM 1 / ((saga.current()).attempt / 5)", "end": NO})
    (sent,) = take_commands(db)
    assert db.one("SELECT saga.reply(%s, true)", [sent["sagatoken"]])
    assert sorted(sagas.story(instance)) == ["compensated", "undo x", "undo y", "x", "y"]
    assert db.column("SELECT what FROM effects WHERE role = 'other' ORDER BY n") == ["y", "undo y"]


def test_a_stuck_branch_keeps_its_reason_when_another_succeeds(db, sagas):
    hopeless = "saga.step('x', saga.call('act'), retry => outbox.backoff(give_up_after => '0'))"
    sagas.define("s", step("a", "pivot => true"), f"saga.parallel('g', {hopeless}, {step('y')})")
    instance = sagas.start({"x": NO, "y": "PERFORM 1 / ((saga.current()).attempt / 2)"})
    assert sagas.story(instance) == ["stuck", "a", "y"]
    assert db.one("SELECT step, error FROM saga.instances") == ("x", "no")


def test_a_saga_without_routines_needs_no_role_that_logs_in(db, sagas):
    db.sql("""CREATE ROLE migrator NOLOGIN; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA saga TO PUBLIC;
              CREATE ROLE stranger; SET ROLE migrator""")
    sagas.define("nap", "saga.step('a', saga.sleep('1 ms'))")
    db.sql("SET ROLE stranger")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="redefine"):
        sagas.define("nap", EXPECT)
    db.sql("RESET ROLE")
    assert sagas.story(sagas.start(name="nap")) == ["completed"]


def test_sagas_that_share_a_lock_never_overlap(db, sagas):
    db.sql("CREATE TABLE inside (name text PRIMARY KEY)")
    data = {
        "a": """INSERT INTO inside SELECT lock FROM saga.locks l, saga.current() c
                WHERE l.instance = c.instance""",
        "b": """DELETE FROM inside USING saga.locks l, saga.current() c
                WHERE l.instance = c.instance AND inside.name = l.lock""",
    }
    data["undo a"] = data["b"]
    sagas.define("s", undoable("a"), "saga.step('nap', saga.sleep('1 ms'))", step("b"))

    def start(seed):
        dice, connection = random.Random(seed), db.connect()
        for _ in range(75):
            locks = dice.sample("uvwxyz", dice.randint(1, 3))
            instance = connection.one("SELECT saga.start('s', %s, locks => %s)", [data, locks])
            if dice.random() < 0.3:
                connection.sql("SELECT saga.cancel(%s)", [instance])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    wait_until(lambda: db.sql("TABLE saga.locks") == [], 60)
    assert db.sql("SELECT error FROM saga.history WHERE outcome IN ('refused', 'faulted')") == []
    assert set(db.column("SELECT status FROM saga.instances")) == {"completed", "compensated"}


def test_locks_go_in_order_of_arrival_and_an_open_start_holds_nobody_up(db, sagas):
    sagas.define("s", step("a"), EXPECT)
    start = "SELECT saga.start('s', locks => '{x}')"
    slow = db.connect(autocommit=False)
    early = slow.one(start)
    holder = db.one(start)
    wait_until(lambda: status(db, holder) == "running")
    later = [db.one(start) for _ in range(3)]
    slow.commit()
    assert {status(db, each) for each in [early, *later]} == {"queued"}

    db.sql("SELECT saga.signal(id, 'go') FROM saga.instances")
    assert sagas.story(later[-1]) == ["completed", "a"]
    assert db.column("SELECT instance FROM effects ORDER BY n") == [holder, early, *later]


def test_a_lock_that_is_being_freed_reaches_a_newcomer(db, sagas):
    sagas.define("s", EXPECT)
    start = "SELECT saga.start('s', locks => '{x}')"
    first = db.one(start)
    wait_until(lambda: sagas.outcomes(first, "go") == ["waiting"])
    slow = db.connect(autocommit=False)
    slow.sql("SELECT saga.signal(%s, 'go')", [first])
    assert slow.one("SELECT saga.run(%s)", [first]) == "completed"
    second = db.one(start)
    reminder = "SELECT reminder FROM saga.queue WHERE instance = %s"
    original = db.one(reminder, [second])
    wait_until(lambda: db.one(reminder, [second]) != original)
    slow.commit()
    wait_until(lambda: status(db, second) == "running")


def test_waiting_sagas_are_not_looked_at(make_server):
    server = make_server({"autovacuum": "off"})
    sagas = Sagas(server.create_database())
    db = sagas.db
    sagas.define("waiting", EXPECT)
    db.sql("SELECT saga.run(saga.start('waiting')) FROM generate_series(1, 5000)")
    assert sagas.story(sagas.start())[0] == "completed"
    server.restart()  # This flushes the statistics.
    db.sql("SELECT pg_stat_reset()")
    for _ in range(10):
        assert sagas.story(sagas.start())[0] == "completed"
    server.restart()
    read = """SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_all_tables
              WHERE schemaname = 'saga'"""
    assert 0 < db.one(read) < 2500


def test_erasing_leaves_nothing_of_the_content(db, sagas):
    sagas.define("s", command("a", "result => 'a'"), command("b"))
    start = """SELECT saga.start('s', '{"name": "Secret"}', 'k')"""
    instance = db.one(start)
    db.sql("""SELECT outbox.publish('other', '{"kept": true}', 'k')""")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        db.sql("SELECT saga.erase(%s)", [instance])
    for ok in (True, False):
        (sent,) = take_commands(db)
        assert db.one("""SELECT saga.reply(%s, %s, '"Secret"')""", [sent["sagatoken"], ok])
    assert sagas.story(instance) == ["compensated"]

    def leaks():
        tables = db.column("""SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
                              WHERE schemaname IN ('saga', 'outbox')""")
        return [t for t in tables if db.sql(f"SELECT 1 FROM {t} t WHERE t::text ~ 'Secret'")]

    assert {"saga.instance", "saga.instance_key", "saga.event"} < set(leaks())
    db.sql("SELECT saga.erase(%s)", [instance])
    assert not db.one("""SELECT saga.reply(%s, false, '"Secret"')""", [sent["sagatoken"]])
    wait_for_mail(db)
    assert leaks() == []
    assert db.one("SELECT payload FROM outbox.messages WHERE topic = 'other'") == {"kept": True}
    assert db.one(start) == instance


def test_retention_removes_only_sagas_that_have_ended(db, sagas):
    sagas.define("stuck", step("a", "pivot => true"), step("b", "timeout => '10 ms'"))
    sagas.define("waiting", EXPECT)
    stuck, waiting = sagas.start({"b": NO}, "stuck"), sagas.start(name="waiting")
    ended = db.one("SELECT saga.start('s', key => 'k')")
    assert [sagas.story(each)[0] for each in (stuck, ended)] == ["stuck", "completed"]
    db.sql("CALL outbox.maintain()")
    assert status(db, ended) == "completed"

    db.sql("SET outbox_saga.saga_retention = 0")
    db.sql("CALL outbox.maintain()")
    assert set(db.column("SELECT id FROM saga.instances")) == {stuck, waiting}
    assert db.sql("SELECT * FROM saga.event WHERE instance = %s", [ended]) == []
    assert db.one("SELECT saga.start('s', key => 'k')") != ended


def test_the_relay_sees_to_retention(make_server):
    sagas = Sagas(make_server({"outbox_saga.saga_retention": "1s"}).create_database())
    sagas.start()
    wait_until(lambda: sagas.db.sql("TABLE saga.instances") == [])
    assert sagas.db.column("SELECT what FROM effects ORDER BY n") == ["a", "b", "c", "d"]
