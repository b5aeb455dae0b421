"""Commands over HTTP: what each answer means, and what happens when none comes."""

import json
from datetime import datetime, timedelta, timezone

import pytest

from harness import Drop, Endless, Hang, Response, wait_until
from harness.delivery import SLOW, await_status, relay_pid, round_trip, settle
from participants import COMPENSATED, COMPLETED, Kitchen, Orders, paths


@pytest.fixture
def orders(db):
    return Orders(db)


@pytest.fixture
def kitchen(server):
    return Kitchen(server.create_database())


def define_with_deadline(db, timeout):
    """The action has only the saga's timeout, and its compensation has a day."""
    step = "saga.step('cook', saga.command('kitchen', 'cook'), saga.command('kitchen', 'scrap'))"
    db.sql(f"SELECT saga.define('s', ARRAY[{step}], timeout => %s)", [timeout])


def test_command_carries_its_marks_and_its_result_joins_the_data(db, orders, receiver):
    orders.declare(receiver)
    receiver.answer = Response(201, {"ticket": 7})
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    db.sql("SELECT set_config('outbox_saga.traceparent', %s, false)", [trace])
    saga = orders.start({"dish": "crêpe"})

    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"dish": "crêpe", "ticket": 7}
    (request,) = receiver.requests
    assert request.path == "/cook"
    expected = {
        "type": "kitchen.cook",
        "data": {"dish": "crêpe"},
        "sagaid": str(saga),
        "sagastep": "cook",
        "sagaphase": "action",
        "traceparent": trace,
    }
    assert expected.items() <= request.json.items()
    expires = datetime.fromisoformat(request.json["sagaexpires"].replace("Z", "+00:00"))
    assert timedelta(0) < expires - datetime.now(timezone.utc) <= timedelta(minutes=1)
    assert db.one("SELECT count(*) FROM outbox.awaited") == 0


def results_for(db, receiver, bodies):
    """What a saga makes of each body."""
    db.sql("SELECT saga.participant('k', outbox.http(%s))", [receiver.url])
    db.sql("SELECT saga.define('s', ARRAY[saga.step('a', saga.command('k', 'c'), result => 'r')])")
    receiver.answer = lambda request: Response(200, bodies[request.json["data"]["n"]])
    sagas = [db.one("SELECT saga.start('s', %s)", [{"n": n}]) for n in range(len(bodies))]
    assert {db.one("SELECT saga.wait(%s)", [saga]) for saga in sagas} == {"completed"}
    return [db.one("SELECT data -> 'r' FROM saga.instances WHERE id = %s", [s]) for s in sagas]


def test_any_body_of_a_success_will_do(db, receiver):
    deep, deeper = ("[" * n + "]" * n for n in (1001, 200_000))
    large = {"text": "x" * 1_000_000}
    cases = {
        b"": None,
        b" \r\n": None,
        b"[1, 2]": [1, 2],
        b'\xef\xbb\xbf{"a": 1}': {"a": 1},
        b'{"ok": false}': {"ok": False},
        json.dumps(large): large,
        "très\nbien\n": "très\nbien",
        b'{"cut": ': '{"cut":',
        b'{"a": "\\u0000"}': '{"a": "\\u0000"}',
        b"1e999999999": "1e999999999",
        b"caf\xe9 a\x00b": "caf? a?b",
        b"{}\x00{}": "{}?{}",
        deep: deep,
        deeper: deeper,
    }
    assert results_for(db, receiver, list(cases)) == list(cases.values())


def test_result_is_converted_to_the_encoding_of_the_database(server, receiver):
    db = server.create_database(encoding="LATIN1")
    bodies = ['{"a": "é"}', '{"a": "\\u00e9"}', "1 €"]
    assert results_for(db, receiver, bodies) == [{"a": "é"}, {"a": "é"}, "1 ???"]


@pytest.mark.parametrize(
    "answer",
    [
        Response(200, "x" * (1024 * 1024 + 1)),
        Endless(),
        Response(200, "{", {"Content-Length": 9, "Connection": "close"}),
    ],
    ids=["large", "endless", "cut short"],
)
def test_success_without_its_whole_result_is_a_fault(orders, receiver, answer):
    orders.declare(receiver)
    receiver.answer_next(answer)
    receiver.answer = Response(200, {"ticket": 7})
    saga = orders.start()

    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"ticket": 7}
    assert "cut short, or is larger than 1 MB" in orders.errors(saga)


def test_refusal_compensates_only_the_earlier_steps(orders, receiver):
    orders.declare(receiver, more=", refusals => '{409,410,503}'")
    for answer, reason in [
        (Response(409, {"error": "sold out"}), "sold out"),
        (Response(410, "no more"), "no more"),
        (503, "status 503"),
        (Endless(409), "status 409"),
    ]:
        receiver.answer = answer
        saga = orders.start()
        assert orders.wait(saga) == "compensated"
        assert reason in orders.get(saga, "error")
    assert paths(receiver) == ["/cook"] * 4
    assert orders.effects() == COMPENSATED * 4


def test_fault_brings_the_same_command_again_and_never_gives_up(orders, receiver):
    orders.declare(receiver, retry="outbox.backoff('10 ms', '20 ms', give_up_after => '0')")
    receiver.answer_next(Response(500, "oven broken"), 404, 410, 302, Drop(), 503)
    saga = orders.start()

    assert orders.wait(saga) == "completed"
    assert len(receiver.requests) == 7
    assert len({request.body for request in receiver.requests}) == 1
    assert "oven broken" in orders.errors(saga)


def test_participant_that_is_down_only_delays_its_sagas(db, orders, receiver):
    orders.declare(receiver)
    receiver.down()
    sagas = [orders.start() for _ in range(20)]
    await_status(db, "kitchen", state="unavailable", backlog=20)

    receiver.up()
    assert {orders.wait(saga) for saga in sagas} == {"completed"}
    assert paths(receiver) == ["/cook"] * 20


def test_accepted_command_waits_for_a_later_reply(db, orders, receiver):
    orders.declare(receiver)
    receiver.answer = Response(202, {"not": "a result"})
    saga = orders.start()
    (request,) = receiver.wait_for(1)
    settle(db, "kitchen")
    assert orders.get(saga, "status, step") == ("running", "cook")

    assert db.one("SELECT saga.reply(%s, true, %s)", [request.json["sagatoken"], {"ticket": 7}])
    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"ticket": 7}
    assert len(receiver.requests) == 1


def test_reply_by_sql_before_the_http_answer_moves_the_saga_once(db, orders, receiver):
    orders.declare(receiver)
    receiver.answer = hang = Hang(Response(422, "second thoughts"))
    saga = orders.start()
    (request,) = receiver.wait_for(1)
    assert db.one("SELECT saga.reply(%s, true, %s)", [request.json["sagatoken"], {"ticket": 7}])
    assert orders.wait(saga) == "completed"

    before = orders.story(saga)
    hang.release()
    wait_until(lambda: len(orders.story(saga)) > len(before))
    assert orders.get(saga, "status, data") == ("completed", {"ticket": 7})
    assert orders.effects() == COMPLETED


def test_action_that_took_effect_and_never_answered_is_compensated(orders, kitchen, receiver):
    def cook_in_silence(request):
        answer = kitchen.answer(request)
        return Hang() if request.path == "/cook" else answer

    orders.declare(receiver, timeout="3 s")
    receiver.answer = cook_in_silence

    assert orders.wait(orders.start()) == "compensated"
    assert paths(receiver) == ["/cook", "/scrap"]
    assert receiver.requests[0].status is None
    assert kitchen.tickets() == ["scrapped"]
    assert orders.effects() == COMPENSATED


def test_action_that_arrives_after_its_compensation_has_no_effect(db, orders, kitchen, receiver):
    orders.declare(receiver)
    network = Hang(kitchen.answer)
    receiver.answer = lambda request: network if request.path == "/cook" else kitchen.answer
    define_with_deadline(db, "3 s")
    saga = orders.start()
    assert orders.wait(saga) == "compensated"

    network.release()
    wait_until(lambda: receiver.requests[0].status)
    assert [(r.path, r.status) for r in receiver.requests] == [("/cook", 422), ("/scrap", 200)]
    assert kitchen.tickets() == []


def test_refusal_that_was_lost_is_given_again(orders, kitchen, receiver):
    def refuse_unheard_and_open(request):
        assert kitchen.answer(request).status == 422
        kitchen.db.sql("INSERT INTO tickets (status) VALUES ('open')")
        return Drop()

    orders.declare(receiver)
    receiver.answer_next(refuse_unheard_and_open)
    receiver.answer = kitchen.answer
    saga = orders.start({"refuse": True})

    assert orders.wait(saga) == "compensated"
    assert "closed" in orders.get(saga, "error")
    assert paths(receiver) == ["/cook", "/cook"]
    assert kitchen.tickets() == ["open"]


def test_command_that_is_withdrawn_during_an_outage_is_never_sent(db, orders, receiver):
    orders.declare(receiver)
    define_with_deadline(db, "1 s")
    receiver.down()
    sagas = [orders.start() for _ in range(10)]
    for saga in sagas:
        wait_until(lambda saga=saga: orders.get(saga, "status") != "running")

    receiver.up()
    assert {orders.wait(saga) for saga in sagas} == {"compensated"}
    settle(db, "kitchen")
    assert set(paths(receiver)) == {"/scrap"}


def test_withdrawn_commands_leave_nothing_aside_and_make_room(make_server, receiver):
    db = make_server({"outbox_saga.max_failing_keys": 3}).create_database()
    orders = Orders(db)
    orders.declare(receiver, retry=SLOW)
    receiver.answer = lambda request: 500 if request.path == "/cook" else 200
    sagas = [orders.start() for _ in range(3)]
    await_status(db, "kitchen", state="overwhelmed", failing=3)
    assert set(db.column("SELECT key::uuid FROM outbox.failures")) == set(sagas)

    for request in receiver.requests:
        db.sql("SELECT saga.reply(%s, false)", [request.json["sagatoken"]])
    assert {orders.wait(saga) for saga in sagas} == {"compensated"}
    assert db.sql("SELECT * FROM outbox.failures") == []
    await_status(db, "kitchen", state="active", failing=0, dead=0, backlog=0)
    assert db.one("SELECT count(*) FROM outbox.aside") == 0
    assert len(receiver.requests) == 3


def test_answer_that_the_relay_could_not_store_is_asked_for_again(db, orders, receiver):
    orders.declare(receiver)
    receiver.answer = hang = Hang(Response(200, {"ticket": 7}))
    saga = orders.start()
    receiver.wait_for(1)
    relay = relay_pid(db)

    with db.connect() as blocker, blocker.transaction():
        blocker.sql("LOCK saga.mail")
        hang.release()
        wait_until(lambda: blocker.pid in db.one("SELECT pg_blocking_pids(%s)", [relay]))
        assert db.one("SELECT pg_terminate_backend(%s, 30000)", [relay])

    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"ticket": 7}
    assert paths(receiver) == ["/cook", "/cook"]


def test_replay_sends_only_the_commands_that_await_a_reply(db, orders, receiver):
    orders.declare(receiver)
    assert orders.wait(orders.start()) == "completed"
    receiver.answer_next(202)
    forgotten = orders.start()
    receiver.wait_for(2)
    settle(db, "kitchen")

    db.sql("SELECT outbox.replay('kitchen', '-infinity')")
    assert orders.wait(forgotten) == "completed"
    round_trip(db)
    assert [request.json["sagaid"] for request in receiver.requests[1:]] == [str(forgotten)] * 2


def test_retry_of_an_unanswered_pivot_keeps_its_idempotency_key(db, orders, receiver):
    orders.declare(receiver)
    db.sql("""SELECT saga.define('s', ARRAY[
                  saga.step('check', saga.command('kitchen', 'check')),
                  saga.step('cook', saga.command('kitchen', 'cook'), pivot => true,
                            timeout => '3 s')])""")
    receiver.answer_next(200, Hang())
    saga = orders.start()
    assert orders.wait(saga) == "stuck"

    db.sql("SELECT saga.retry(%s)", [saga])
    assert orders.wait(saga) == "completed"
    check, first, again = receiver.requests
    assert check.headers["Idempotency-Key"] == check.json["id"] != first.json["id"]
    assert first.headers["Idempotency-Key"] == again.headers["Idempotency-Key"] == first.json["id"]
    assert again.json["sagarepeats"] == first.json["id"]
    assert again.json["sagaexpires"] > first.json["sagaexpires"]
    assert db.sql("TABLE outbox.awaited") == []


def test_server_crashes_lose_no_result(make_server, receiver):
    server = make_server()
    orders = Orders(server.create_database())
    orders.declare(receiver)
    receiver.answer = lambda request: Response(200, {"for": request.json["sagaid"]})
    for _ in range(3):
        sent = len(receiver.requests)
        orders.db.sql("SELECT count(saga.start('s')) FROM generate_series(1, 200)")
        receiver.wait_for(sent + 50)
        server.crash()

    done = "SELECT count(*) FROM saga.instances WHERE status = 'completed'"
    wait_until(lambda: orders.db.one(done) == 600, 60)
    assert orders.db.one(f"{done} AND data ->> 'for' = id::text") == 600
    assert len({request.json["sagatoken"] for request in receiver.requests}) == 600
