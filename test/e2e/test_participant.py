"""Participants: declaring them, the destinations other than HTTP, and who may see a command."""

import json

import psycopg
import pytest

from harness import Response, wait_until
from harness.delivery import SLOW, await_status, settle, subscribe
from participants import COMPENSATED, COMPLETED, Kitchen, Orders, paths


@pytest.fixture
def orders(db):
    return Orders(db)


def token(command):
    return command["attributes"]["sagatoken"]


def consumer(db, role):
    db.sql(f"""CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA outbox TO {role};
               GRANT EXECUTE ON FUNCTION outbox.poll TO {role}""")
    return db.connect(user=role)


def test_mistakes_are_refused_when_declared(db):
    db.sql("SELECT outbox.subscribe('taken', '*', outbox.pull())")
    db.sql("SELECT saga.participant('kitchen', outbox.pull())")
    http = "outbox.http('http://127.0.0.1:1'"
    for call, sqlstate, words in [
        ("saga.participant(NULL, outbox.pull())", "22004", '"name"'),
        ("saga.participant('k', NULL)", "22004", '"destination"'),
        ("saga.participant('k', outbox.pull(), NULL)", "22004", '"refusals"'),
        ("saga.participant('', outbox.pull())", "22023", "invalid participant name"),
        ("saga.participant('a.b', outbox.pull())", "22023", '"a.b"'),
        (f"saga.participant('k', {http}), '{{200}}')", "22023", "{200}"),
        (f"saga.participant('k', {http}), '{{402,NULL}}')", "22023", "{402,NULL}"),
        (f"saga.participant('k', {http}, batch_size => 5))", "22023", "batches of 5"),
        (f"saga.participant('k', {http}), consumer => 'postgres')", "22023", "consumer"),
        ("saga.participant('k', outbox.pull(), consumer => 'nobody')", "42704", "nobody"),
        ("saga.participant('taken', outbox.pull())", "42710", "taken by a subscription"),
        ("outbox.subscribe('kitchen', '*', outbox.pull())", "42710", "taken by a participant"),
        ("saga.define('s', ARRAY[saga.step('a', saga.command('taken', 'c'))])", "42704", "taken"),
    ]:
        with pytest.raises(psycopg.Error, match=words.replace("{", r"\{")) as refused:
            db.sql(f"SELECT {call}")
        assert refused.value.sqlstate == sqlstate, call


def test_declaring_again_keeps_the_commands_that_wait(db, orders, receiver):
    orders.declare("outbox.notify('kitchen')")
    saga = orders.start()
    await_status(db, "kitchen", backlog=1)
    rows = "SELECT xmin::text FROM outbox.subscription ORDER BY id"
    before = db.sql(rows)
    orders.declare("outbox.notify('kitchen')")
    assert db.sql(rows) == before

    orders.declare(receiver)
    assert orders.wait(saga) == "completed"
    assert db.column("SELECT name FROM outbox.status") == ["kitchen"]


def test_participant_is_dropped_only_when_no_saga_needs_it(db, orders):
    def refused():
        with pytest.raises(psycopg.errors.DependentObjectsStillExist, match='1 of saga "s"'):
            db.sql("SELECT outbox.unsubscribe('kitchen', discard => true)")

    orders.declare("outbox.notify('kitchen')")
    refused()
    saga = orders.start()
    db.sql("SELECT saga.define('s', ARRAY[saga.step('open', saga.call('note'))])")
    refused()

    db.sql("SELECT saga.reply(%s, true)", [token(orders.poll())])
    assert orders.wait(saga) == "completed"
    db.sql("SELECT outbox.unsubscribe('kitchen')")
    assert db.sql("SELECT * FROM outbox.status") == []


def test_pulled_command_is_nacked_polled_again_and_answered(db, orders):
    orders.declare("outbox.pull()")
    saga = orders.start({"dish": "soup"})
    command = orders.poll()
    assert (command["topic"], command["payload"]) == ("kitchen.cook", {"dish": "soup"})
    db.sql("SELECT outbox.nack('kitchen', %s, 'no pot')", [command["id"]])

    with db.transaction():
        assert orders.poll() == command
        db.sql("SELECT saga.reply(%s, true, %s)", [token(command), {"ticket": 7}])
        assert db.one("SELECT outbox.ack('kitchen', %s)", [[command["id"]]]) == 1
    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"dish": "soup", "ticket": 7}
    assert "no pot" in orders.errors(saga)


@pytest.mark.parametrize("nacked", [False, True])
def test_withdrawn_command_is_not_polled(db, orders, nacked):
    orders.declare("outbox.pull()", retry=SLOW)
    saga = orders.start()
    command = orders.poll()
    if nacked:
        db.sql("SELECT outbox.nack('kitchen', %s)", [command["id"]])
    db.sql("SELECT saga.reply(%s, false)", [token(command)])
    assert orders.wait(saga) == "compensated"

    assert db.sql("SELECT * FROM outbox.failures") == []
    assert db.sql("SELECT * FROM outbox.poll('kitchen')") == []
    await_status(db, "kitchen", backlog=0, failing=0)


def test_listener_hears_of_a_command_and_pulls_it(db, orders):
    orders.declare("outbox.notify('kitchen', payload => true)")
    missed = orders.start()
    await_status(db, "kitchen", backlog=1)
    settle(db, "kitchen (notify)")

    listener = db.connect()
    listener.sql("LISTEN kitchen")
    heard = orders.start({"card": "4242"})
    (notification,) = listener.notifies(timeout=30, stop_after=1)
    commands = db.dicts("SELECT * FROM outbox.poll('kitchen')")
    assert [command["key"] for command in commands] == [str(missed), str(heard)]
    assert json.loads(notification.payload) == {
        "seq": commands[1]["seq"],
        "id": str(commands[1]["id"]),
        "type": "kitchen.cook",
    }

    for command in commands:
        db.sql("SELECT saga.reply(%s, true)", [token(command)])
    assert orders.wait(missed) == orders.wait(heard) == "completed"


@pytest.mark.parametrize("destination", ["outbox.pull()", "outbox.notify('kitchen')"])
def test_only_the_named_consumer_may_poll(db, orders, destination):
    cook, stranger = consumer(db, "cook"), consumer(db, "stranger")
    orders.declare(destination)
    orders.start()
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match='subscription "kitchen"'):
        orders.poll(cook)

    orders.declare(destination, more=", consumer => 'cook'")
    assert orders.poll(cook)["topic"] == "kitchen.cook"
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match='subscription "kitchen"'):
        orders.poll(stranger)


def test_handler_serves_commands_in_the_same_database(db, orders):
    kitchen = Kitchen(db)
    db.sql("""CREATE FUNCTION answer(m outbox.message) RETURNS void LANGUAGE sql AS $$
                  SELECT saga.reply(m.attributes ->> 'sagatoken', (r -> 'ok')::boolean, r -> 'data')
                  FROM saga.execute(to_jsonb(m)) r
              $$""")
    orders.declare("outbox.handler('answer')")

    assert orders.wait(orders.start({"refuse": True})) == "compensated"
    saga = orders.start()
    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"ticket": 7}
    assert kitchen.tickets() == ["cooking"]


def test_other_database_succeeds_refuses_and_faults(server, orders):
    kitchen = Kitchen(server.create_database())
    orders.declare("outbox.postgres(%s)", kitchen.db.conninfo())
    refused = orders.start({"refuse": True})
    assert orders.wait(refused) == "compensated"
    assert "closed" in orders.get(refused, "error")
    assert orders.effects() == COMPENSATED

    kitchen.db.sql("ALTER TABLE tickets RENAME TO mislaid")
    sagas = [orders.start() for _ in range(5)]
    wait_until(lambda: "does not exist" in orders.errors(sagas[0]))
    kitchen.db.sql("ALTER TABLE mislaid RENAME TO tickets")
    assert {orders.wait(saga) for saga in sagas} == {"completed"}
    assert [orders.get(saga, "data") for saga in sagas] == [{"ticket": 7}] * 5
    assert kitchen.tickets() == ["cooking"] * 5


def test_later_reply_comes_from_the_outbox_of_the_participant(server, db, orders, receiver):
    kitchen = server.create_database()
    kitchen.sql(
        "SELECT outbox.subscribe('replies', 'saga.reply', outbox.postgres(%s))", [db.conninfo()]
    )
    orders.declare(receiver)
    receiver.answer = 202
    saga = orders.start()
    (request,) = receiver.wait_for(1)

    kitchen.sql(
        "SELECT outbox.publish('saga.reply', %s, attributes => %s)",
        [{"ok": True, "data": {"ticket": 7}}, {"sagatoken": request.json["sagatoken"]}],
    )
    assert orders.wait(saga) == "completed"
    assert orders.get(saga, "data") == {"ticket": 7}
    assert orders.effects() == COMPLETED
    assert db.sql("SELECT * FROM outbox.messages WHERE topic = 'saga.reply'") == []


def test_received_reply_must_say_whether_it_is_a_success(db, orders):
    orders.declare("outbox.pull()")
    saga = orders.start()
    event = {"specversion": "1.0", "id": "1", "source": "/kitchen", "type": "saga.reply"}
    event["sagatoken"] = token(orders.poll())

    for data in [None, {"ticket": 7}, {"ok": "false"}, [True]]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match='no boolean "ok"'):
            db.sql("SELECT inbox.receive(%s)", [event | {"data": data}])
    guessed = event | {"id": "2", "sagatoken": "guess", "data": {"ok": True}}
    db.sql("SELECT inbox.receive(%s)", [guessed])
    db.sql("SELECT inbox.receive(%s)", [event | {"data": {"ok": False, "data": "sold out"}}])
    assert orders.wait(saga) == "compensated"
    assert "sold out" in orders.get(saga, "error")


def test_participant_gets_nothing_that_is_published_or_received(db, orders, receiver):
    orders.declare(receiver)
    assert orders.wait(orders.start()) == "completed"
    copy = receiver.requests[0].json | {"id": "1", "source": "/elsewhere"}

    assert db.one("SELECT inbox.receive(%s)", [copy]) == 1
    db.sql("SELECT outbox.publish('kitchen.cook', '{}')")
    with pytest.raises(psycopg.errors.ReservedName):
        db.sql(
            "SELECT outbox.publish('kitchen.cook', '{}', NULL, %s)", [{"sagaid": copy["sagaid"]}]
        )
    assert orders.wait(orders.start()) == "completed"
    settle(db, "kitchen")
    assert paths(receiver) == ["/cook", "/cook"]


def test_no_other_reader_sees_a_command(db, orders, make_receiver):
    kitchen, bystander = make_receiver(), make_receiver()
    kitchen.answer = lambda request: Response(500, f"lost {request.json['sagatoken']}")
    orders.declare(kitchen, retry=SLOW)
    subscribe(db, bystander, more="forward => true")
    db.sql("SELECT outbox.subscribe('puller', '*', outbox.pull())")
    db.sql("SELECT saga.participant('other', outbox.pull())")
    db.sql("SET outbox_saga.correlation_id = 'talk'")
    saga = orders.start({"card": "secret"})
    await_status(db, "kitchen", failing=1)
    wait_until(lambda: "lost" in orders.errors(saga))
    db.sql(
        "SELECT outbox.replay(name, '-infinity') FROM unnest('{hook,puller,other}'::text[]) name"
    )

    for source in ["messages", "read(0)", "trace('talk')", "poll('puller')", "poll('other')"]:
        assert db.sql(f"SELECT * FROM outbox.{source}") == [], source
    settle(db)
    assert bystander.requests == []
    shown = [db.sql(f"SELECT * FROM {view}") for view in ("outbox.failures", "outbox.status")]
    shown.append(orders.story(saga))
    assert "secret" not in str(shown)
    assert kitchen.requests[0].json["sagatoken"] not in str(shown)


def test_sending_transaction_sees_its_command_and_a_rollback_sends_none(db, orders, receiver):
    orders.declare(receiver)
    with db.transaction(force_rollback=True):
        saga = orders.start({"dish": "soup"})
        db.sql("SELECT saga.run(%s)", [saga])
        (command,) = db.dicts("SELECT * FROM outbox.pending()")
        assert (command["topic"], command["payload"]) == ("kitchen.cook", {"dish": "soup"})
        db.sql("SELECT saga.reply(%s, true)", [token(command)])
        assert db.one("SELECT saga.run(%s)", [saga]) == "completed"

    saga = orders.start()
    assert orders.wait(saga) == "completed"
    assert [request.json["sagaid"] for request in receiver.requests] == [str(saga)]
