"""What is particular to RabbitMQ."""

import json
import signal
import socket
import ssl

import pytest
from test_both import await_outage

from clients import MAX_MESSAGE_BYTES
from devcluster.brokers import USER
from harness import wait_until
from harness.delivery import NO_RETRY, SLOW, failures, publish, publish_many, settle, status


def subscribe_with_tls(db, rabbitmq, tls, address, ca):
    url = f"amqps://{USER}:{rabbitmq.node.password}@{address}/"
    db.sql(
        """SELECT outbox.subscribe('hook', '*', outbox.rabbitmq(
               %s, %s, %s, ca_cert => %s, client_cert => %s, client_key => %s))""",
        [url, rabbitmq.name, rabbitmq.name, ca, tls.client_cert, tls.client_key],
    )
    publish(db, "a")


def test_a_message_is_a_persistent_cloudevent(db, rabbitmq):
    rabbitmq.subscribe(db)
    query = "SELECT outbox.publish('order.created', '{}', attributes => %s)::text"
    message = db.one(query, [{"rowid": "41"}])
    settle(db)
    ((properties, body),) = rabbitmq.read()
    assert (properties.delivery_mode, properties.message_id) == (2, message)
    assert properties.type == "order.created"
    assert properties.content_type == "application/cloudevents+json"
    assert db.server.create_database().one("SELECT inbox.receive(%s::text)", [body.decode()]) == 1


def test_the_binary_format_has_attributes_in_headers(db, rabbitmq):
    rabbitmq.subscribe(db, ", format => 'Binary'")
    message = str(publish(db, "clé"))
    settle(db)
    ((properties, body),) = rabbitmq.read()
    assert json.loads(body) == {"key": "clé", "n": 1}
    assert properties.headers["cloudEvents_id"] == message
    assert properties.headers["cloudEvents_partitionkey"] == "clé"


def test_a_missing_exchange_is_an_outage_until_it_is_declared(db, rabbitmq):
    exchange = f"{rabbitmq.name}.later"
    rabbitmq.subscribe(db, exchange=exchange, retry="outbox.backoff('10 ms', '200 ms')")
    publish_many(db, 3, "'a'")
    await_outage(db, f"no exchange '{exchange}'")
    assert failures(db) == []
    rabbitmq.create(rabbitmq.name, exchange)
    settle(db)
    assert rabbitmq.numbered() == [("a", 1), ("a", 2), ("a", 3)]


def test_a_full_queue_loses_nothing_and_keeps_the_order(db, rabbitmq):
    queue = f"{rabbitmq.name}.small"
    rabbitmq.create(queue, **{"x-max-length": 5, "x-overflow": "reject-publish"})
    rabbitmq.subscribe(db, route=queue)
    publish_many(db, 30, "'a'")
    wait_until(lambda: db.sql("SELECT 1 FROM outbox.failures WHERE last_error ~ 'queue is full'"))
    wait_until(lambda: len(rabbitmq.numbered(queue)) >= 30)
    assert rabbitmq.numbered(queue) == [("a", n) for n in range(1, 31)]


def test_oversize_messages_do_not_each_repeat_the_others(db, rabbitmq):
    rabbitmq.subscribe(db, retry=SLOW)
    with db.transaction():
        publish_many(db, 300, "'k' || n")
        publish_many(db, 6, "'big' || n", padding=MAX_MESSAGE_BYTES + 1000)
    wait_until(lambda: len(failures(db)) == 6 and len(set(rabbitmq.numbered())) == 300)
    assert len(rabbitmq.numbered()) <= 3 * 300


def test_names_are_sent_in_utf8_from_any_database(server, rabbitmq):
    db = server.create_database(encoding="LATIN1")
    rabbitmq.create("clé", "événements")
    rabbitmq.subscribe(db, exchange="événements", route="clé")
    publish(db, "a")
    assert db.one("SELECT outbox.wait('hook', '10 s')"), status(db)
    assert rabbitmq.numbered("clé") == [("a", 1)]


def test_a_wrong_password_is_an_outage_until_its_file_is_mended(make_server, rabbitmq):
    server = make_server()
    secret = server.write_file("rabbit", "Tr0ub4dor@/:#%")
    server.configure({"outbox_saga.secrets_directory": secret.parent})
    server.restart()
    db = server.create_database()
    url = rabbitmq.node.url.replace(rabbitmq.node.password, "${rabbit}")
    rabbitmq.subscribe(db, url=url, retry=NO_RETRY)
    publish(db, "a")
    await_outage(db, "ACCESS_REFUSED")
    assert "Tr0ub4dor" not in str(status(db)) + server.log()

    server.write_file("rabbit", rabbitmq.node.password)
    settle(db)
    assert (rabbitmq.numbered(), failures(db)) == ([("a", 1)], [])


def test_heartbeats_find_a_silent_broker(db, rabbitmq):
    rabbitmq.subscribe(db, ", heartbeat => '1 s', timeout => '1 hour'")
    publish(db, "a", 1)
    settle(db)
    position = db.server.log_position()
    process = rabbitmq.node.processes[-1]
    process.send_signal(signal.SIGSTOP)
    try:
        publish(db, "a", 2)
        db.server.wait_for_log("heartbeat timeout", since=position)
    finally:
        process.send_signal(signal.SIGCONT)
    settle(db)
    assert set(rabbitmq.numbered()) == {("a", 1), ("a", 2)}


def test_tls_with_a_certificate(db, rabbitmq, tls):
    subscribe_with_tls(
        db, rabbitmq, tls, f"127.0.0.1:{rabbitmq.node.tls_port}", tls.other_ca + tls.ca
    )
    settle(db)
    assert rabbitmq.numbered() == [("a", 1)]


@pytest.mark.parametrize("fault", ["authority", "name"])
def test_a_certificate_that_does_not_fit_is_refused(db, rabbitmq, tls, fault):
    host, ca = ("localhost", tls.ca) if fault == "name" else ("127.0.0.1", tls.other_ca)
    subscribe_with_tls(db, rabbitmq, tls, f"{host}:{rabbitmq.node.tls_port}", ca)
    await_outage(db, "TLS: the certificate is not trusted")
    assert rabbitmq.read() == []


def test_the_handshake_names_the_host_and_not_its_address(db, rabbitmq, tls):
    names = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda connection, name, context: names.append(name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        subscribe_with_tls(db, rabbitmq, tls, f"localhost:{listener.getsockname()[1]}", tls.ca)
        with listener.accept()[0] as connection, pytest.raises(ssl.SSLError):
            context.wrap_socket(connection, server_side=True)
    assert names == ["localhost"]
