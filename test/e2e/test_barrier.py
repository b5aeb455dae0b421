"""The participant's side of a saga: each command runs once, in whatever order it comes."""

import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime, timedelta, timezone

import psycopg
import pytest
from psycopg import errors

from harness import wait_until
from logs import WalWriterStopped
from test_copies import restore
from test_log_durability import replicated, wait_for_standby_wait  # noqa: F401

SAGA = "0194f000-0000-7000-8000-000000000001"
NOTHING_TO_UNDO = {"ok": True, "data": None}
LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]

# The payload says how a run ends, so a redelivery can ask for another ending.
KITCHEN = """
CREATE TABLE ticket (id serial, saga text, open boolean DEFAULT true);
CREATE TABLE seat (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE FUNCTION end_as_told(data jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    CASE data ->> 'end'
        WHEN 'refuse' THEN RAISE 'kitchen is closed' USING DETAIL = data ->> 'token';
        WHEN 'fault' THEN PERFORM 1 / (random() * 0)::int;
        WHEN 'deferred' THEN INSERT INTO seat VALUES (1), (1);
        WHEN 'hang' THEN PERFORM pg_sleep(60);
        ELSE NULL;
    END CASE;
END $$;
CREATE FUNCTION create_ticket(data jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ticket (saga) VALUES (data ->> 'saga');
    PERFORM outbox.publish('ticket.created', '{}');
    PERFORM end_as_told(data);
    RETURN data -> 'token';
END $$;
CREATE PROCEDURE reject_ticket(INOUT data jsonb) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE ticket SET open = NOT open WHERE saga = data ->> 'saga';
    PERFORM end_as_told(data);
    data := data -> 'token';
END $$;
SELECT saga.serve('kitchen.create', 'create_ticket'), saga.serve('kitchen.reject', 'reject_ticket');
"""


def command(phase, token, end=None, *, saga=SAGA, days=1, **members):
    return {
        "type": "kitchen.create" if phase == "action" else "kitchen.reject",
        "data": {"saga": saga, "token": token, "end": end},
        "sagaid": saga,
        "sagastep": "ticket",
        "sagaphase": phase,
        "sagatoken": token,
        "sagaexpires": (datetime.now(timezone.utc) + timedelta(days=days)).isoformat(),
    } | members


def action(token="a", end=None, **options):
    return command("action", token, end, **options)


def compensation(token="c", end=None, **options):
    return command("compensation", token, end, **options)


def execute(db, event):
    return db.one("SELECT saga.execute(%s)", [event])


def admit(db, event):
    return db.one("SELECT * FROM saga.admit(%s)", [event])


def record(db, event, ok=True, data=None):
    return db.one("SELECT saga.record(%s, %s, %s)", [event, ok, data])


def success(data):
    return {"ok": True, "data": data}


def tickets(db, saga=SAGA):
    return db.column("SELECT open FROM ticket WHERE saga = %s", [saga])


@pytest.fixture
def kitchen(db):
    db.sql(KITCHEN)
    return db


def test_success_answers_every_token_even_once_compensated(kitchen):
    for event in action("a"), action("a"), action("b", "refuse"), action("late", days=-1):
        assert execute(kitchen, event) == success("a")
    assert tickets(kitchen) == [True]
    for token in "c", "c", "d":
        assert execute(kitchen, compensation(token)) == success("c")
    assert execute(kitchen, action("a")) == success("a")
    assert tickets(kitchen) == [False]


def test_lost_refusal_is_never_followed_by_a_success(kitchen):
    refusal = execute(kitchen, action("a", "refuse"))
    reason = {"error": "kitchen is closed", "detail": "a", "sqlstate": "P0001"}
    assert refusal == {"ok": False, "data": reason}
    assert execute(kitchen, action("a")) == refusal
    assert tickets(kitchen) == kitchen.column("SELECT topic FROM outbox.messages") == []
    assert execute(kitchen, action("b")) == success("b")
    assert execute(kitchen, action("a")) == refusal


def test_action_that_comes_after_its_compensation_has_no_effect(kitchen):
    assert execute(kitchen, compensation()) == NOTHING_TO_UNDO
    for token in "a", "b":
        assert "after its compensation" in execute(kitchen, action(token))["data"]["error"]
    assert tickets(kitchen) == []
    assert execute(kitchen, action(sagastep="another")) == success("a")


def test_fault_stores_nothing(kitchen):
    with pytest.raises(errors.DivisionByZero):
        execute(kitchen, action("a", "fault"))
    assert execute(kitchen, action("a")) == success("a")
    assert tickets(kitchen) == [True]


def test_deferred_constraint_refuses_only_if_the_routine_broke_it(kitchen):
    assert execute(kitchen, action("a", "deferred"))["data"]["sqlstate"] == "23505"
    with pytest.raises(errors.UniqueViolation), kitchen.transaction():
        kitchen.sql("INSERT INTO seat VALUES (2), (2)")
        execute(kitchen, action("b"))
    assert execute(kitchen, action("b")) == success("b")


def test_routine_is_cancelled_at_the_expiry_and_then_refused(kitchen):
    event = action("a", "hang", days=2 / 86400)
    with pytest.raises(errors.QueryCanceled):
        execute(kitchen, event)
    assert execute(kitchen, event)["data"]["error"] == "command has expired"
    assert tickets(kitchen) == []


def test_command_comes_as_text_json_or_a_polled_message(kitchen):
    event = action(sagaexpires="9999-12-31t23:59:59.123456789z", sagaid=SAGA.upper())
    for cast in "", "::text", "::json", "::jsonb":
        assert kitchen.one(f"SELECT saga.execute(%s{cast})", [json.dumps(event)]) == success("a")
    event = compensation()
    message = """SELECT saga.execute(to_jsonb(
        (1, gen_random_uuid(), '/orders', %s, NULL, %s, %s, now())::outbox.message))"""
    assert kitchen.one(message, [event.pop("type"), event.pop("data"), event]) == success("c")
    assert tickets(kitchen) == [False]


def test_routine_publishes_in_the_conversation_of_its_command(kitchen):
    lineage = {"correlationid": 'order "7"', "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    with kitchen.transaction():
        execute(kitchen, action(id="m1", **lineage))
        kitchen.sql("SELECT outbox.publish('unrelated', '{}')")
    inherited, unrelated = kitchen.column("SELECT attributes FROM outbox.messages ORDER BY seq")
    assert inherited == lineage | {"causationid": "m1"}
    assert not unrelated


def test_what_is_no_command_is_refused_with_the_cause(kitchen):
    cases = [({k: v for k, v in action().items() if k != name}, name) for name in action()]
    for name, values in {
        "sagaid": ["7", 7, None],
        "sagastep": ["", {}, "x" * 2000],
        "sagaphase": ["undo"],
        "sagatoken": [[], "x" * 2000],
        "sagaexpires": ["tomorrow", "infinity", "2030-01-01T00:00:00", "2030-13-01T00:00:00Z"],
        "traceparent": [{}],
        "type": ["kitchen", "kitchen.", ".create"],
    }.items():
        cases += [(action(**{name: value}), name) for value in values]
    cases += [("[]", "JSON object"), ("7", "JSON object"), ("{", "JSON"), (None, "null")]
    cases += [({"topic": "a.b", "attributes": value}, "attributes") for value in (None, [], 1)]
    for event, cause in cases:
        for call in execute, admit, record:
            with pytest.raises((psycopg.DataError, errors.ProgramLimitExceeded), match=cause):
                call(kitchen, event)
    with pytest.raises(errors.UndefinedObject, match=r"kitchen\.cook"):
        execute(kitchen, action(type="kitchen.cook"))
    with pytest.raises(errors.ReadOnlySqlTransaction):
        execute(kitchen.connect(options="-c default_transaction_read_only=on"), action())
    assert kitchen.one("SELECT count(*) FROM saga.barrier") == 0


def test_admit_and_record_are_the_same_barrier(kitchen):
    with kitchen.transaction():
        assert admit(kitchen, action("a")) == (True, None)
        refusal = record(kitchen, action("a"), False, '"no"')
        assert admit(kitchen, action("b")) == (True, None)
        assert record(kitchen, json.dumps(action("b")), True, {"n": 1}) == success({"n": 1})
    assert admit(kitchen, action("a")) == (False, refusal) == (False, {"ok": False, "data": "no"})
    assert execute(kitchen, action("c")) == success({"n": 1})
    with kitchen.transaction():
        assert admit(kitchen, compensation()) == (True, None)
        assert kitchen.one("SELECT saga.record(%s, true)", [compensation()]) == success(None)


def test_record_needs_its_own_admit(kitchen):
    for other in action("b"), compensation("a"), action(sagastep="another"):
        with pytest.raises(errors.ObjectNotInPrerequisiteState), kitchen.transaction():
            admit(kitchen, action("a"))
            record(kitchen, other)
    with pytest.raises(errors.ObjectInUse), kitchen.transaction():
        admit(kitchen, action())
        execute(kitchen, compensation())
    assert execute(kitchen, action()) == success("a")
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        record(kitchen, action(), False)
    assert execute(kitchen, action()) == success("a")


@pytest.mark.parametrize("end", ["COMMIT", "PREPARE TRANSACTION 'p'"])
def test_admitted_work_cannot_commit_without_its_record(kitchen, end):
    kitchen.sql("BEGIN")
    admit(kitchen, action())
    kitchen.sql("INSERT INTO ticket (saga) VALUES (%s)", [SAGA])
    with kitchen.transaction(force_rollback=True):
        record(kitchen, action())
    with pytest.raises(errors.InvalidTransactionTermination, match="not recorded"):
        kitchen.sql(end)
    with kitchen.transaction(), kitchen.transaction(force_rollback=True):
        assert admit(kitchen, action()) == (True, None)
    assert execute(kitchen, action()) == success("a")
    assert tickets(kitchen) == [True]


def deliver(connection, event, level):
    """As a sender does: again after a serialization failure."""
    while True:
        try:
            with connection.transaction():
                connection.sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
                return execute(connection, event)
        except errors.SerializationFailure:
            continue


@pytest.mark.parametrize("level", LEVELS)
def test_second_of_two_racing_commands_waits_for_the_first(kitchen, level):
    rival = kitchen.connect()
    holder = kitchen.connect()
    for first, second, end, ok, left in [
        (action, action, "COMMIT", True, [True]),
        (action, action, "ROLLBACK", True, [True]),
        (action, compensation, "COMMIT", True, [False]),
        (action, compensation, "ROLLBACK", True, []),
        (compensation, action, "COMMIT", False, []),
        (compensation, action, "ROLLBACK", True, [True]),
    ]:
        for step_is_known in False, True:
            saga = str(uuid.uuid4())
            if step_is_known:
                execute(kitchen, action("earlier", "refuse", saga=saga))
            holder.sql(f"BEGIN ISOLATION LEVEL {level}")
            execute(holder, first(saga=saga))
            with ThreadPoolExecutor(1) as pool:
                reply = pool.submit(deliver, rival, second(saga=saga), level)
                try:
                    kitchen.wait_until_blocked(rival)
                finally:
                    holder.sql(end)
            assert (reply.result()["ok"], tickets(kitchen, saga)) == (ok, left)


def test_old_snapshot_cannot_compensate_even_after_a_redelivery(kitchen):
    old = kitchen.connect()
    event = action()
    old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    execute(kitchen, event)
    assert execute(old, event) == success("a")
    with pytest.raises(errors.SerializationFailure):
        execute(old, compensation())


def test_crowd_of_senders_leaves_no_effect_uncompensated(kitchen):
    sagas = [str(uuid.UUID(int=n)) for n in range(60)]

    def send(seed):
        dice = random.Random(seed)
        connection = kitchen.connect()
        replies = {}
        for saga in sagas:
            for event in dice.sample([action("a"), action("b"), compensation()], 3):
                event["sagaid"] = event["data"]["saga"] = saga
                replies[saga, event["sagatoken"]] = deliver(connection, event, dice.choice(LEVELS))
        return replies

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(send, range(4))
    assert all(replies == first for replies in others)
    for saga in sagas:
        assert tickets(kitchen, saga) == ([False] if first[saga, "a"]["ok"] else [])


@pytest.mark.parametrize("seed", range(3))
def test_random_deliveries_follow_the_rules(kitchen, seed):
    dice = random.Random(seed)
    for number in range(60):
        saga = str(uuid.UUID(int=number))
        replies, succeeded, left = {}, {}, []
        for _ in range(12):
            phase = dice.choice(["action", "action", "action", "compensation"])
            token = dice.choice("abcx")
            end = dice.choice([None, "refuse", "deferred", "fault"])
            event = command(phase, token, end, saga=saga, days=-1 if token == "x" else 1)
            known = replies.get((phase, token)) or succeeded.get(phase)
            turned_away = token == "x" or "compensation" in succeeded
            idle = phase == "compensation" and "action" not in succeeded
            runs = not (known or turned_away or idle)
            faults = runs and end == "fault"
            lost = dice.random() < 0.2

            outcome = pytest.raises(errors.DivisionByZero) if faults else nullcontext()
            with outcome, kitchen.transaction(force_rollback=lost):
                reply = execute(kitchen, event)
                if known:
                    assert reply == known
                elif turned_away or (runs and end):
                    assert reply["ok"] is False
                else:
                    assert reply == (success(token) if runs else NOTHING_TO_UNDO)
            if not (faults or lost):
                replies[phase, token] = reply
                if reply["ok"]:
                    succeeded[phase] = reply
                    left = [phase == "action"] if runs else left
            assert tickets(kitchen, saga) == left


def test_one_transaction_answers_more_commands_than_it_could_lock(db):
    db.sql("CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1")
    db.sql("SELECT saga.serve('kitchen.create', 'echo')")
    query = """SELECT count(saga.execute(%s || jsonb_build_object('sagaid', gen_random_uuid())))
               FROM generate_series(1, 20000)"""
    assert db.one(query, [action()]) == db.one("SELECT count(action) FROM saga.barrier") == 20000


def test_retention_keeps_a_success_until_its_saga_is_known_to_have_ended(kitchen):
    stuck, barred, refused, ended, recent = (str(uuid.UUID(int=n)) for n in range(5))
    execute(kitchen, action("first", "refuse", saga=stuck))
    for saga in stuck, ended, recent:
        execute(kitchen, action(saga=saga))
    execute(kitchen, compensation(saga=barred))
    execute(kitchen, action("a", "refuse", saga=refused))
    kitchen.sql("UPDATE saga.barrier SET expires_at = now() - interval '10 years'")
    execute(kitchen, action("newer", saga=recent, days=-29))
    kitchen.sql("SELECT saga.forget(%s), saga.forget(%s)", [ended, recent])
    kitchen.sql("CALL outbox.maintain()")

    kept = "SELECT instance::text FROM saga.{} ORDER BY 1"
    wait_until(lambda: kitchen.column(kept.format("barrier")) == [stuck, barred, recent])
    assert kitchen.column(kept.format("refusal")) == [stuck]
    assert execute(kitchen, compensation(saga=stuck)) == success("c")
    assert not execute(kitchen, action(saga=barred))["ok"]


def test_dump_keeps_routines_and_replies(kitchen):
    refusal = execute(kitchen, action("a", "refuse"))
    execute(kitchen, action("b"))
    copy = restore(kitchen)
    assert [execute(copy, action(token)) for token in "ab"] == [refusal, success("b")]
    assert execute(copy, compensation()) == success("c")


def test_roles_keep_to_their_own_routines_and_types(db):
    for role in "cook", "thief":
        db.sql(f"""
            CREATE ROLE {role} LOGIN;
            CREATE SCHEMA AUTHORIZATION {role};
            CREATE FUNCTION {role}."Who"(jsonb) RETURNS jsonb RETURN to_jsonb(current_user);
            ALTER FUNCTION {role}."Who" OWNER TO {role};
            GRANT USAGE ON SCHEMA {role} TO PUBLIC;
            GRANT USAGE ON SCHEMA saga TO {role}""")
    cook, thief = db.connect(user="cook"), db.connect(user="thief")
    serve = "SELECT saga.serve('kitchen.create', %s)"
    for call in execute, admit, record:
        with pytest.raises(errors.InsufficientPrivilege):
            call(cook, action())
    db.sql("GRANT EXECUTE ON FUNCTION saga.serve, saga.execute(jsonb) TO cook, thief")

    with pytest.raises(errors.InsufficientPrivilege, match="belongs to"):
        thief.sql(serve, ['cook."Who"'])
    db.sql(serve, [' COOK."Who"(jsonb)'])
    cook.sql(serve, ['"Who"'])
    assert execute(cook, action()) == success("cook")
    for caller in thief, db:
        with pytest.raises(errors.InsufficientPrivilege, match="cannot run as"):
            execute(caller, action())

    for change in "SELECT", 'DROP FUNCTION "Who"':
        cook.sql(change)
        with pytest.raises(errors.InsufficientPrivilege, match="serves it"):
            thief.sql(serve, ['"Who"'])
    cook.sql("CREATE FUNCTION quiet(jsonb) RETURNS void LANGUAGE sql AS ''")
    cook.sql(serve, ["quiet"])
    assert execute(cook, action(sagastep="another")) == success(None)


def test_serve_refuses_mistakes(kitchen):
    for arguments, error in [
        (["kitchen", "create_ticket"], errors.InvalidParameterValue),
        (["kitchen." + "x" * 300, "create_ticket"], errors.NameTooLong),
        (["kitchen.create", "missing"], errors.UndefinedFunction),
        (["kitchen.create", "lower"], errors.WrongObjectType),
        ([None, "create_ticket"], errors.NullValueNotAllowed),
    ]:
        with pytest.raises(error):
            kitchen.sql("SELECT saga.serve(%s, %s)", arguments)


def test_answer_survives_a_crash_without_synchronous_commit(make_server):
    db = make_server({"outbox_saga.enabled": False, "synchronous_commit": "off"}).create_database()
    db.sql(KITCHEN)
    with WalWriterStopped(db.server):
        refusal = execute(db, action("a", "refuse"))
        assert db.one("SHOW synchronous_commit") == "off"
    assert execute(db, action("a")) == refusal


def test_no_answer_is_given_that_the_standby_lacks(replicated):  # noqa: F811
    db, standby = replicated
    db.sql(KITCHEN)
    standby.stop()
    first, second = (db.connect(options="-c synchronous_commit=off") for _ in range(2))
    with ThreadPoolExecutor(2) as pool:
        try:
            original = pool.submit(execute, first, action())
            wait_for_standby_wait(db, first)
            first.cancel()  # That makes the commit visible.
            original.result()
            second.sql("BEGIN")
            repeated = pool.submit(execute, second, action())
            wait_for_standby_wait(db, second)
        finally:
            standby.start()
    assert repeated.result() == success("a")
