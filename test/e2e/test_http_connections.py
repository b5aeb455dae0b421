"""How the HTTP destination connects: TLS, HTTP/2, denied networks and descriptors."""

import contextlib
import json
import socket
import threading

import h2.config
import h2.connection
import h2.events
import psycopg
import pytest

from harness import Hang, wait_until
from harness.delivery import status
from harness.tls import Authority
from webhooks import ONE_TRY, publish, set_for_database, subscribe, wait_delivered, wait_unavailable


def test_certificate_is_verified_by_default(db, make_receiver):
    receiver = make_receiver(tls=True)
    subscribe(db, receiver.url, name="private", ca_cert=receiver.tls.ca_file.read_text())
    subscribe(db, receiver.url, name="unchecked", verify_tls=False)
    publish(db)
    receiver.wait_for(2)

    # Their connections are open, and must not serve a destination that trusts less.
    subscribe(db, receiver.url + "/default", retry=ONE_TRY)
    publish(db)
    assert wait_unavailable(db).startswith("TLS: SSL certificate")
    assert "/default" not in [r.path for r in receiver.requests]


def test_certificate_must_name_the_host(db, make_receiver):
    receiver = make_receiver(tls=True, names=["other.test"])
    subscribe(db, receiver.url, ca_cert=receiver.tls.ca_file.read_text())
    publish(db)
    assert "subject name" in wait_unavailable(db)
    assert receiver.requests == []


def test_client_certificate_comes_from_the_secrets_directory(db, make_receiver):
    receiver = make_receiver(tls=True, require_client_cert=True)
    set_for_database(db, "outbox_saga.secrets_directory", receiver.tls.ca_file.parent)
    subscribe(db, receiver.url, ca_cert="${ca.pem}", retry=ONE_TRY)
    publish(db)
    wait_until(lambda: status(db)["state"] == "unavailable")
    assert (receiver.requests, status(db)["dead"]) == ([], 0)

    subscribe(
        db,
        receiver.url,
        ca_cert="${ca.pem}",
        client_cert="${client.pem}",
        client_key="${client.key}",
    )
    (request,) = receiver.wait_for(1)
    assert ("DNS", "client.test") in request.client_cert["subjectAltName"]


def test_handshake_that_hangs_blames_no_message(db):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        subscribe(db, f"https://127.0.0.1:{listener.getsockname()[1]}", timeout="500 ms")
        publish(db)
        assert wait_unavailable(db) == "TLS: timeout"


def test_burst_to_a_slow_tls_endpoint_reuses_connections(db, make_receiver):
    """The whole burst takes longer than the timeout, which must not count the wait in line."""
    receiver = make_receiver(tls=True)
    receiver.answer = lambda request: Hang().released.wait(0.05) or 200
    ca_cert = receiver.tls.ca_file.read_text()
    subscribe(db, receiver.url, ca_cert=ca_cert, concurrency=64, timeout="7 s", retry=ONE_TRY)
    db.sql("SELECT outbox.publish('greeting', '{}') FROM generate_series(1, 10000)")
    receiver.wait_for(10000, timeout=90)
    wait_delivered(db)
    assert len(receiver.requests) == len({r.json["id"] for r in receiver.requests}) == 10000
    assert len({r.connection for r in receiver.requests}) <= 64


def serve_http2(listener, context, bodies):
    """Serves the first connection only."""
    peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    partial = {}
    with (
        contextlib.suppress(OSError),
        context.wrap_socket(listener.accept()[0], server_side=True) as connection,
    ):
        peer.initiate_connection()
        while data := connection.recv(65536):
            for event in peer.receive_data(data):
                if isinstance(event, h2.events.DataReceived):
                    partial[event.stream_id] = partial.get(event.stream_id, b"") + event.data
                    peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    bodies.append(partial.pop(event.stream_id))
                    peer.send_headers(event.stream_id, [(":status", "204")], end_stream=True)
            connection.sendall(peer.data_to_send())


def test_http2_carries_all_requests_on_one_connection(db, installation):
    authority = Authority(installation)
    context = authority.server_context(["127.0.0.1"], require_client_cert=False)
    context.set_alpn_protocols(["h2"])
    sizes = [*range(200), 300_000]
    bodies = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_http2, args=[listener, context, bodies], daemon=True).start()
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        subscribe(db, url, ca_cert=authority.ca_file.read_text(), timeout="1 h")
        db.sql("SELECT outbox.publish('x', to_jsonb(repeat('x', n))) FROM unnest(%s) n", [sizes])
        wait_delivered(db)
    assert sorted(len(json.loads(body)["data"]) for body in bodies) == sizes


def test_proxy_in_the_environment_is_not_used(make_server, make_receiver):
    receiver, proxy = make_receiver(), make_receiver()
    server = make_server(environment={"http_proxy": proxy.url, "ALL_PROXY": proxy.url})
    db = server.create_database()
    subscribe(db, receiver.url)
    publish(db)
    wait_delivered(db)
    assert (len(receiver.requests), proxy.requests) == (1, [])


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "2130706433"])
def test_denied_address_is_not_connected_to(db, receiver, host):
    set_for_database(db, "outbox_saga.denied_networks", "127.0.0.0/8")
    subscribe(db, f"http://{host}:{receiver.port}", retry=ONE_TRY)
    publish(db)
    assert wait_unavailable(db) == "connect: the address is in outbox_saga.denied_networks"
    assert not receiver.is_open(1)
    assert receiver.requests == []


def test_denial_applies_to_a_connection_that_is_open(make_server, receiver):
    server = make_server()
    db = server.create_database()
    subscribe(db, receiver.url)
    publish(db)
    wait_delivered(db)

    server.configure({"outbox_saga.denied_networks": "127.0.0.1"})
    db.sql("SELECT pg_reload_conf()")
    wait_until(lambda: db.connect().one("SHOW outbox_saga.denied_networks") == "127.0.0.1")
    publish(db)
    assert "denied_networks" in wait_unavailable(db)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("setting", "denied", "allowed"),
    [
        (
            "DEFAULT",
            "169.254.0.0 169.254.255.255 ::ffff:169.254.1.1 64:ff9b::169.254.1.1 fe80::1 febf::1",
            "169.253.255.255 169.255.0.0 127.0.0.1 10.0.0.1 fec0::1 ::1",
        ),
        ("'127.0.0.0/8,::1'", "127.9.9.9 0.0.0.0 :: ::1", "128.0.0.1 ::2"),
        ("' 172.16.0.0/12  FC00::/7 '", "172.31.255.255 fd00::1", "172.32.0.0 fe00::"),
        ("'::/0'", "2001:db8::1", "192.0.2.1"),
        ("'0.0.0.0/0'", "192.0.2.1 ::ffff:192.0.2.1", "2001:db8::1"),
        ("''", "", "169.254.1.1"),
    ],
)
def test_addresses_are_classified_without_connecting(db, setting, denied, allowed):
    db.sql(f"SET outbox_saga.denied_networks = {setting}")
    query = "SELECT a FROM unnest(%s::text[]) a WHERE outbox._is_denied(a::inet)"
    assert db.column(query, [denied.split() + allowed.split()]) == denied.split()


@pytest.mark.parametrize("value", ["example.com", "10.0.0.0/33", "10.0.0.0/", "10/8", "::/-1"])
def test_mistake_in_denied_networks_is_refused(db, value):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="not an address or a network"):
        db.sql("SELECT set_config('outbox_saga.denied_networks', %s, false)", [value])


@pytest.mark.parametrize("name", ["denied_networks", "secrets_directory"])
def test_only_a_superuser_changes_the_guards(db, name):
    db.sql("CREATE ROLE app LOGIN")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.connect(user="app").sql(f"SET outbox_saga.{name} = ''")


def test_idle_connections_make_way_for_new_hosts(make_server, make_receiver):
    server = make_server({"max_files_per_process": 100})
    db = server.create_database()
    receivers = [make_receiver() for _ in range(80)]
    with db.transaction():
        for receiver in receivers:
            subscribe(db, receiver.url, name=receiver.url)
    for _ in range(3):
        publish(db)
    for receiver in receivers:
        receiver.wait_for(3)
    assert "unavailable" not in server.log()
