"""Another database that is down, slow or unfit: no message is blamed, and nothing else waits."""

import socket

import pytest

import webhooks
from harness import wait_until
from harness.delivery import relay_pid, status
from peers import connections, received, subscribe
from webhooks import (
    ONE_TRY,
    publish,
    set_for_database,
    wait_delivered,
    wait_error,
    wait_unavailable,
)


@pytest.fixture
def far(server):
    return server.create_database()


@pytest.fixture
def silent_port():
    """Takes connections, and never says a word."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize(
    ("harm", "cure", "error"),
    [
        ("ALTER DATABASE {far} RENAME TO away", "ALTER DATABASE away RENAME TO {far}", "login: "),
        (
            "ALTER ROLE sender CONNECTION LIMIT 0",
            "ALTER ROLE sender CONNECTION LIMIT 9",
            "too many",
        ),
        (
            "ALTER ROLE sender SET default_transaction_read_only = on",
            "ALTER ROLE sender RESET ALL",
            "read-only",
        ),
        ("REVOKE receivers FROM sender", "GRANT receivers TO sender", "inbox.receive: permission"),
    ],
)
def test_unfit_far_end_is_waited_for(db, far, harm, cure, error):
    far.sql("""CREATE ROLE receivers; CREATE ROLE sender LOGIN IN ROLE receivers;
               GRANT USAGE ON SCHEMA inbox TO receivers;
               GRANT EXECUTE ON FUNCTION inbox.receive(text) TO receivers""")
    far.disconnect()
    db.sql(harm.format(far=far.name))
    subscribe(db, f"dbname={far.name} user=sender", retry=ONE_TRY)
    publish(db, 1)
    assert error in wait_unavailable(db)
    db.sql(cure.format(far=far.name))
    wait_delivered(db)
    assert received(far) == [1]


def test_far_end_without_the_extension_is_waited_for(db, server):
    far = server.create_database(extension=False)
    subscribe(db, f"dbname={far.name}", retry=ONE_TRY)
    publish(db, 1)
    assert wait_unavailable(db).startswith('inbox.receive: schema "inbox" does not exist')
    far.sql("CREATE EXTENSION outbox_saga")
    wait_delivered(db)


def test_delivery_follows_a_failover(db, make_server):
    primary = make_server()
    far = primary.create_database()
    standby = make_server(standby_of=primary)
    hosts = f"host=127.0.0.1,127.0.0.1 port={standby.port},{primary.port}"
    subscribe(db, f"{far.conninfo(tcp=True)} {hosts}", retry=ONE_TRY)
    publish(db, 1)
    wait_delivered(db)
    standby.wait_for_replay(primary)

    primary.stop()
    publish(db, 2)
    error = wait_unavailable(db)
    assert "read-only" in error
    assert "; connect: " in error
    standby.promote()
    wait_delivered(db)
    assert received(standby.database(far.name)) == [1, 2]


def test_silent_host_is_passed_over(db, far, silent_port):
    hosts = f"host=127.0.0.1,127.0.0.1 port={silent_port},{far.server.port} connect_timeout=1"
    subscribe(db, f"{far.conninfo(tcp=True)} {hosts}")
    publish(db)
    wait_delivered(db)


@pytest.mark.parametrize(("sslmode", "phase"), [("require", "TLS"), ("disable", "login")])
def test_timeout_names_its_phase(db, silent_port, sslmode, phase):
    conninfo = f"host=127.0.0.1 port={silent_port} dbname=x sslmode={sslmode}"
    subscribe(db, conninfo, timeout="300 ms", retry=ONE_TRY)
    publish(db)
    assert wait_unavailable(db) == f"{phase}: timeout"


def test_hung_far_ends_delay_no_other_subscription(db, far, server, silent_port):
    locked = server.create_database()
    subscribe(db, f"host=127.0.0.1 port={silent_port} dbname=x", name="silent", timeout="1 h")
    subscribe(db, f"dbname={locked.name}", name="locked", timeout="1 h")
    subscribe(db, f"dbname={far.name}")
    with locked.connect(autocommit=False) as holder:
        holder.sql("LOCK inbox.seen")
        for n in range(10):
            publish(db, n)
            wait_delivered(db)
        relay = relay_pid(db)
        for name in ("silent", "locked"):
            db.sql("SELECT outbox.unsubscribe(%s, discard => true)", [name])
        publish(db, 10)
        wait_delivered(db)
    assert received(far) == list(range(11))
    assert relay_pid(db) == relay


def test_calls_that_time_out_do_not_pile_up_at_the_far_end(db, far):
    subscribe(db, f"dbname={far.name}", timeout="200 ms")
    position = far.server.log_position()
    with far.connect(autocommit=False) as holder:
        holder.sql("LOCK inbox.seen")
        publish(db, 1)
        assert "timeout" in wait_error(db)
        wait_until(lambda: far.server.log(position).count("ERROR:  canceling statement") >= 4)
        wait_until(lambda: len(connections(far)) <= 1)
    wait_delivered(db)
    assert received(far) == [1]


def test_error_at_the_far_ends_commit_is_not_taken_for_delivery(db, far):
    far.sql("""
        CREATE TABLE ticket (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
        DROP EXTENSION outbox_saga;
        CREATE SCHEMA inbox;
        CREATE FUNCTION inbox.receive(text) RETURNS int LANGUAGE sql
            AS 'INSERT INTO public.ticket VALUES (1), (1) RETURNING 1'""")
    subscribe(db, f"dbname={far.name}")
    publish(db)
    assert "23505" in wait_error(db)
    far.sql("ALTER TABLE ticket DROP CONSTRAINT ticket_n_key")
    wait_delivered(db)


def test_denied_address_is_not_connected_to(db, far):
    set_for_database(db, "outbox_saga.denied_networks", "127.0.0.0/8")
    subscribe(db, far.conninfo(tcp=True))
    publish(db)
    assert wait_unavailable(db) == "connect: the address is in outbox_saga.denied_networks"
    assert received(far) == []


def test_idle_http_connections_make_room(make_server, make_receiver):
    server = make_server({"max_files_per_process": 160})
    db, far = server.create_database(), server.create_database()
    receivers = [make_receiver() for _ in range(45)]
    with db.transaction():
        for receiver in receivers:
            webhooks.subscribe(db, receiver.url, name=receiver.url, topics="web")
    publish(db, topic="web")
    for receiver in receivers:
        wait_delivered(db, receiver.url)

    subscribe(db, f"dbname={far.name}", batch_size=1, concurrency=12)
    with far.transaction():
        far.sql("LOCK inbox.seen")
        db.sql("SELECT outbox.publish('t', '{}') FROM generate_series(1, 12)")
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        wait_until(lambda: db.one(waiting) == 12, describe=lambda: status(db))
    wait_delivered(db)

    publish(db, topic="web")
    for receiver in receivers:
        receiver.wait_for(2)
    assert "unavailable" not in server.log()
