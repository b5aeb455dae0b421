"""Delivery to another database."""

import random

import pytest

from harness import wait_until
from harness.delivery import status
from harness.pgbouncer import pgbouncer
from peers import connections, received, record_effects, subscribe
from webhooks import ONE_TRY, publish, set_for_database, wait_dead, wait_delivered


@pytest.fixture
def far(server):
    return server.create_database()


def publish_numbers(db, first, last, keys=10):
    query = """SELECT outbox.publish('number', to_jsonb(n), key => (n %% %s)::text)
               FROM generate_series(%s::int, %s::int) n"""
    db.sql(query, [keys, first, last])


def assert_effects(far, count, keys=10):
    """Each number has had its effect once, and in the order of its key."""
    wait_until(lambda: far.one("SELECT count(DISTINCT payload) FROM effects") == count, 60)
    query = "SELECT key::int, array_agg(payload::int ORDER BY n) FROM effects GROUP BY key"
    assert dict(far.sql(query)) == {
        key: [n for n in range(1, count + 1) if n % keys == key] for key in range(keys)
    }


def test_name_of_a_database_is_enough_and_the_message_arrives_whole(db, far):
    subscribe(db, f"dbname={far.name}")
    publish(db, {"text": "'); \\ \" $1"}, key="k", attributes={"tenant": "a"})
    wait_delivered(db)

    query = "SELECT id, source, topic, key, payload, attributes->'tenant' FROM outbox.messages"
    assert far.one(query) == db.one(query)
    assert status(db)["destination"] == f"postgres {far.name}"


def test_messages_go_in_batches_and_each_key_keeps_its_order(db, far):
    record_effects(far)
    subscribe(db, far.conninfo(tcp=True), batch_size=50)
    publish_numbers(db, 1, 2000)
    assert_effects(far, 2000)
    assert len(connections(far)) <= 4


def test_message_larger_than_the_sockets_buffers_arrives(db, far):
    subscribe(db, far.conninfo(tcp=True))
    db.sql("SELECT outbox.publish('large', to_jsonb(repeat('0123456789', 1000000)))")
    wait_delivered(db)
    assert far.one("SELECT payload #>> '{}' = repeat('0123456789', 1000000) FROM outbox.messages")


def test_effect_is_exactly_once_across_crashes_of_either_side(make_server):
    # The far end must make its commit last, whatever it does for its other clients.
    db = make_server().create_database()
    far = make_server({"synchronous_commit": "off", "wal_writer_delay": "10s"}).create_database()
    record_effects(far)
    far.sql("CHECKPOINT")
    subscribe(db, far.conninfo(tcp=True), batch_size=10)
    dice = random.Random(1)

    for turn, victim in enumerate([db, far, far, db, far, db]):
        publish_numbers(db, turn * 500 + 1, turn * 500 + 500)
        arrived = turn * 500 + dice.randrange(1, 400)
        wait_until(lambda arrived=arrived: len(received(far)) >= arrived)
        victim.server.crash()
    assert_effects(far, 3000)


def test_replay_has_no_second_effect(db, far):
    subscribe(db, f"dbname={far.name}")
    publish_numbers(db, 1, 20)
    wait_delivered(db)
    db.sql("SELECT outbox.replay('hook', '-infinity')")
    wait_delivered(db)
    assert sorted(received(far)) == list(range(1, 21))


@pytest.mark.parametrize("forward", [False, True])
def test_databases_that_subscribe_to_each_other_do_not_loop(db, far, forward):
    subscribe(db, f"dbname={far.name}", forward=forward)
    subscribe(far, f"dbname={db.name}", forward=forward)
    publish(db, "from here")
    publish(far, "from there")
    for side in (db, far) * 3:
        assert side.one("SELECT outbox.wait('hook')")
    assert sorted(received(db)) == sorted(received(far)) == ["from here", "from there"]


def test_forwarded_message_of_a_namesake_is_not_taken_for_an_echo(db, far, server):
    hub = server.create_database()
    set_for_database(far, "outbox_saga.source", f"/{db.name}")
    subscribe(db, f"dbname={hub.name}")
    subscribe(hub, f"dbname={far.name}", forward=True)
    publish(db, "passed on")
    wait_until(lambda: received(far) == ["passed on"])
    assert not far.one("SELECT attributes ? 'receivedid' FROM outbox.messages")


def test_commands_run_side_by_side_and_their_replies_move_the_sagas(db, far):
    far.sql("""
        CREATE FUNCTION cook(dish jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM pg_advisory_xact_lock_shared(1);
            IF dish->>'name' = 'stone' THEN RAISE 'inedible'; END IF;
            RETURN jsonb_build_object('cooked', dish->'name');
        END $$;
        SELECT saga.serve('kitchen.cook', 'cook'), pg_advisory_lock(1)""")
    db.sql("SELECT saga.participant('kitchen', outbox.postgres(%s))", [f"dbname={far.name}"])
    db.sql("SELECT saga.define('meal', ARRAY[saga.step('cook', saga.command('kitchen', 'cook'))])")
    db.sql("""SELECT saga.start('meal', jsonb_build_object('name', name), key => name)
              FROM unnest(ARRAY['soup', 'crêpe', 'stone']) name""")
    waiting = """SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event = 'advisory'"""
    wait_until(lambda: far.one(waiting) == 3)
    far.sql("SELECT pg_advisory_unlock(1)")

    query = "SELECT key, status::text, data->>'cooked' FROM saga.instances ORDER BY key"
    ends = [("crêpe", "completed", "crêpe"), ("soup", "completed", "soup")]
    ends.append(("stone", "compensated", None))
    wait_until(lambda: db.sql(query) == ends, 10, describe=lambda: db.sql(query))


def test_text_survives_different_encodings(server):
    db = server.create_database(encoding="LATIN1")
    far = server.create_database(encoding="WIN1252")
    subscribe(db, f"dbname={far.name} options='-c client_encoding=LATIN2'")
    db.sql("SELECT outbox.publish('greeting', %s::jsonb, key => 'é')", ['"crème brûlée"'])
    wait_delivered(db)
    assert far.one("SELECT key, payload FROM outbox.messages") == ("é", "crème brûlée")


def test_message_that_the_far_end_cannot_store_fails_alone(db, server):
    far = server.create_database(encoding="LATIN1")
    subscribe(db, f"dbname={far.name}", retry=ONE_TRY)
    with db.transaction():
        for payload in ("one", "two", "寿司", "é"):
            publish(db, payload, key=str(len(payload)) + ascii(payload))
    (error,) = wait_dead(db, 1)
    assert error.startswith("inbox.receive: ")
    assert "22P05" in error
    wait_until(lambda: sorted(received(far)) == ["one", "two", "é"])


def test_idle_connection_does_not_keep_the_far_end_from_being_dropped(db, far, server):
    subscribe(db, f"dbname={far.name}")
    publish(db)
    wait_delivered(db)
    assert connections(far)
    far.disconnect()
    server.admin.sql(f"DROP DATABASE {far.name}")


def test_connection_that_was_ended_while_idle_fails_no_message(db, far):
    subscribe(db, f"dbname={far.name}", retry=ONE_TRY)
    for n in range(5):
        publish(db, n)
        wait_delivered(db)
        for pid in connections(far):
            far.sql("SELECT pg_terminate_backend(%s, 5000)", [pid])
    assert received(far) == list(range(5))


def test_pooler_in_transaction_mode_may_stand_between(db, far):
    record_effects(far)
    with pgbouncer(far, 2) as pooler:
        subscribe(db, f"{far.conninfo()} port={pooler['port']}", batch_size=10)
        publish_numbers(db, 1, 200)
        assert_effects(far, 200)
