"""Kafka and RabbitMQ, as far as no broker is needed.  The rest is in test/brokers."""

import socket
import subprocess

import psycopg
import pytest

from devcluster import Installation
from harness import Server, wait_until
from harness.delivery import QUICK, await_status, failures, publish, settle, status

PEM = "-----BEGIN CERTIFICATE-----"
KAFKA = "outbox.kafka('127.0.0.1:{port}')"
RABBITMQ = "outbox.rabbitmq('AMQP://app:Tr0ub4dor@127.0.0.1:{port}/', 'events')"


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def refusal(db, destination, parameters=None):
    with pytest.raises(psycopg.DataError) as caught:
        db.sql(f"SELECT {destination}", parameters)
    assert caught.value.diag.message_hint
    assert "Tr0ub4dor" not in str(caught.value)
    return caught.value.diag.message_primary


def test_kafka_options_that_read_files_load_code_or_weaken_delivery_are_refused(db):
    for name in (
        *("plugin.library.paths", "ssl.engine.location", "ssl.providers"),
        *("ssl.ca.location", "ssl.key.location", "ssl.keystore.location", "ssl.crl.location"),
        *("sasl.kerberos.kinit.cmd", "sasl.oauthbearer.token.endpoint.url"),
        *("acks", "enable.idempotence", "retries", "message.timeout.ms", "transactional.id"),
        *("topic.acks", "bootstrap.servers", "no.such.option"),
    ):
        message = refusal(db, "outbox.kafka('127.0.0.1', options => %s)", [{name.upper(): "1"}])
        assert message == f'cannot set the Kafka option "{name}"'


def test_mistakes_are_refused_with_a_hint_and_without_the_password(db):
    def kafka(options):
        return f"outbox.kafka('127.0.0.1', options => '{options}')"

    def rabbitmq(more, scheme="amqp"):
        return f"outbox.rabbitmq('{scheme}://app:Tr0ub4dor@127.0.0.1', {more})"

    for destination, expected in {
        "outbox.kafka(NULL)": '"brokers" must be',
        "outbox.kafka(' ')": 'invalid value ""',
        "outbox.kafka('app:Tr0ub4dor@127.0.0.1')": "invalid value for",
        "outbox.kafka('127.0.0.1:99999')": '"127.0.0.1:99999"',
        "outbox.kafka('127.0.0.1:9092;127.0.0.1:9093')": "invalid value",
        "outbox.kafka('127.0.0.1:9092, 127.0.0.1:')": "invalid value",
        "outbox.kafka(':9092')": "invalid value",
        "outbox.kafka('127.0.0.1', 'my orders')": 'invalid topic "my orders"',
        "outbox.kafka('127.0.0.1', 'orders/{key}')": "invalid topic",
        "outbox.kafka('127.0.0.1', '')": "invalid topic",
        "outbox.kafka('127.0.0.1', '{typo}')": "invalid placeholder in the topic",
        "outbox.kafka('127.0.0.1', format => 'form')": 'unknown format "form"',
        "outbox.kafka('127.0.0.1', timeout => '0')": "out of range",
        kafka("[]"): "must be a JSON object",
        kafka('{"linger.ms": [1]}'): "must be a string",
        kafka('{"compression.type": "zip"}'): '"zip"',
        kafka('{"partitioner": "random"}'): '"random"',
        kafka('{"security.protocol": "sasl_ssl", "sasl.mechanism": "GSSAPI"}'): '"GSSAPI"',
        kafka('{"sasl.password": "Tr0ub4dor"}'): "has no effect",
        kafka('{"security.protocol": "ssl", "ssl.ca.pem": "ca.pem"}'): "not in PEM format",
        kafka('{"security.protocol": "sasl_ssl", "sasl.password": "Tr0ub4dor"}'): "needs a login",
        kafka('{"client.id": "${../x}"}'): "invalid reference",
        "outbox.rabbitmq('amqp://127.0.0.1:1', 'x')": "lacks a user name or a password",
        "outbox.rabbitmq('amqp://app@127.0.0.1:1', 'x')": "lacks a user name or a password",
        rabbitmq("'x'", "http"): "invalid RabbitMQ URL",
        rabbitmq("NULL"): '"exchange" must be',
        rabbitmq("repeat('x', 256)"): "longer than 255 bytes",
        rabbitmq("'x', repeat('x', 256)"): "routing key is longer",
        rabbitmq("'x', heartbeat => '0'"): "out of range",
        rabbitmq("'x', ca_cert => 'ca.pem'", "amqps"): "not in PEM format",
        rabbitmq(f"'x', ca_cert => '{PEM}'"): "with an amqp:// URL",
        rabbitmq(f"'x', client_cert => '{PEM}'", "amqps"): "must be given together",
    }.items():
        assert expected in refusal(db, destination)
    assert "Tr0ub4dor" not in db.server.log()


def test_brokers_and_topics_are_taken_as_people_write_them(db):
    for brokers, topic in {
        "127.0.0.1": "{type}",
        " localhost:9092 , 127.0.0.1:9093,": "Orders_1-{data.region}.{key}",
        "[::1]:9092 [::1]": "${topic}",
        "${brokers}": " orders ",
    }.items():
        assert db.one("SELECT (outbox.kafka(%s, %s)).kind", [brokers, topic]) == "kafka"


@pytest.mark.parametrize("destination", [KAFKA, RABBITMQ], ids=["kafka", "rabbitmq"])
def test_an_admin_declares_a_broker_that_is_down(db, destination, closed_port):
    db.sql("CREATE ROLE deployer LOGIN; SELECT outbox.allow('deployer', 'admin')")
    db.connect(user="deployer").sql(
        f"SELECT outbox.subscribe('hook', '*', {destination.format(port=closed_port)})"
    )
    publish(db, "a")
    row = await_status(db, state="unavailable")
    assert "refused" in row["last_error"]
    assert f"127.0.0.1:{closed_port}" in str(row) and "Tr0ub4dor" not in str(row)
    assert failures(db) == []


def test_the_core_links_neither_client(installation):
    (core,) = installation.directory.rglob("outbox_saga.so")
    needed = subprocess.run(["ldd", core], capture_output=True, text=True, check=True).stdout
    assert "libcurl" in needed and "rdkafka" not in needed and "rabbitmq" not in needed


def test_a_missing_driver_says_what_to_install_and_stops_no_other_subscription(closed_port):
    declare = f"SELECT outbox.subscribe('hook', '*', {KAFKA}, retry => {QUICK})"
    with Installation() as installation, Server(installation, {"fsync": False}) as server:
        db = server.create_database()
        db.sql(declare.format(port=closed_port))
        db.sql("SELECT outbox.subscribe('other', '*', outbox.notify('other'))")
        (driver,) = installation.directory.rglob("outbox_saga_kafka.so")
        hidden = driver.rename(driver.with_suffix(".hidden"))
        server.restart()

        with pytest.raises(psycopg.errors.FeatureNotSupported, match="librdkafka-dev"):
            db.sql(declare.format(port=closed_port))
        publish(db, "a")
        settle(db, "other")
        assert "librdkafka" in await_status(db, state="unavailable")["last_error"]

        hidden.rename(driver)
        wait_until(lambda: "refused" in status(db)["last_error"])
