"""What is particular to Kafka."""

import json
import subprocess
import uuid

import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_binary_event
from kafka.partitioner.default import murmur2
from test_both import await_outage

from devcluster.brokers import USER
from harness import wait_until
from harness.delivery import NO_RETRY, SLOW, failures, publish, publish_many, settle, status


def secure(kafka, tls, changes):
    options = {
        "security.protocol": "SASL_SSL",
        "sasl.username": USER,
        "sasl.password": kafka.node.password,
        "ssl.ca.pem": tls.ca,
        "ssl.certificate.pem": tls.client_cert,
        "ssl.key.pem": tls.client_key,
    }
    return {"address": f"127.0.0.1:{kafka.node.tls_port}", "options": options | changes}


def test_a_record_is_a_cloudevent_in_binary_mode(db, kafka):
    kafka.subscribe(db)
    message = db.one(
        """SELECT outbox.publish('order.créé', '{"n": 1}', 'clé 1', attributes => %s)""",
        [{"tenant": "a b%é"}],
    )
    settle(db)
    (record,) = kafka.read()
    event = from_binary_event(KafkaMessage(dict(record.headers), record.key, record.value))
    assert (event.get_id(), event.get_type()) == (str(message), "order.créé")
    assert event.get_extension("tenant") == "a b%é"
    assert (record.key.decode(), event.get_data()) == ("clé 1", {"n": 1})


@pytest.mark.parametrize("row_id", [uuid.uuid4(), 41], ids=["uuid", "bigint"])
def test_an_adopted_table_looks_as_it_does_through_debezium(db, kafka, row_id):
    topic = f"outbox.event.{kafka.name}"
    kafka.create(topic, partitions=5)
    db.sql(f"""CREATE TABLE outboxevent (id {"bigint" if row_id == 41 else "uuid"},
                   aggregatetype text, aggregateid text, type text, payload jsonb)""")
    db.sql("""SELECT outbox.adopt('outboxevent', 'outbox.event.{aggregatetype}',
                                  key => 'aggregateid', id => 'id')""")
    db.sql("SELECT outbox.subscribe('hook', '*', outbox.kafka(%s))", [kafka.node.address])
    db.sql(
        """INSERT INTO outboxevent
           SELECT %s, %s, n, 'Created', jsonb_build_object('n', n) FROM generate_series(1, 20) n""",
        [row_id, kafka.name],
    )
    settle(db)
    records = kafka.read(topic)
    assert sorted(int(record.key) for record in records) == list(range(1, 21))
    for record in records:
        assert dict(record.headers)["id"].decode() == str(row_id)
        assert json.loads(record.value) == {"n": int(record.key)}
        assert record.partition == (murmur2(record.key) & 0x7FFFFFFF) % 5


def test_a_key_has_many_messages_in_flight(db, kafka):
    """One at a time, each would linger for half a second."""
    kafka.subscribe(db, options={"linger.ms": 500, "compression.type": "gzip"})
    publish_many(db, 900, "'a'")
    settle(db)
    assert kafka.numbered() == [("a", n) for n in range(1, 901)]


@pytest.mark.parametrize(
    "options", [{"message.max.bytes": 5000}, {"batch.num.messages": 1}], ids=["client", "broker"]
)
def test_nothing_overtakes_a_refused_message_in_the_middle_of_a_run(db, kafka, options):
    topic = f"{kafka.name}.small"
    kafka.create(topic, **{"max.message.bytes": "6000"})
    kafka.subscribe(db, route=topic, options=options, retry=SLOW)
    with db.transaction():
        publish_many(db, 20, "'a'")
        publish_many(db, 1, "'a'", first=21, padding=8000)
        publish_many(db, 50, "'a'", first=22)
    wait_until(lambda: [n for _, n, _ in failures(db)] == list(range(21, 72)))
    assert kafka.numbered(topic) == [("a", n) for n in range(1, 21)]


def test_no_message_is_blamed_for_a_batch_that_is_too_large(db, kafka):
    topic = f"{kafka.name}.small"
    kafka.create(topic, partitions=1, **{"max.message.bytes": "3000"})
    kafka.subscribe(db, route=topic, options={"linger.ms": 20}, retry=NO_RETRY)
    publish_many(db, 30, "'k' || mod(n, 10)", padding=500)
    settle(db)
    assert failures(db) == []
    assert sorted({n for _, n in kafka.numbered(topic)}) == list(range(1, 31))


def test_a_topic_that_may_only_be_read_holds_back_no_other_key(db, kafka):
    """Unlike a topic that cannot be seen, this ends the producer."""
    closed, other = f"{kafka.name}.closed", f"{kafka.name}.other"
    kafka.create(closed)
    kafka.allow(closed, "READ")
    kafka.create(other)
    kafka.subscribe(db, route="{type}", retry=SLOW)
    with db.transaction():
        publish(db, "a", 1, topic=closed)
        publish(db, "a", 2, topic=kafka.name)
        # One at a time, so that some are in flight when the producer ends.
        for n in range(1, 41):
            publish(db, "b", n, topic=kafka.name if n % 2 else other)
    wait_until(lambda: ("b", 40) in kafka.numbered(other), 20, describe=lambda: status(db))
    assert list(dict.fromkeys(kafka.numbered())) == [("b", n) for n in range(1, 41, 2)]
    assert [f[:2] for f in failures(db)] == [("a", 1), ("a", 2)]
    assert "authorization" in db.one("SELECT last_error FROM outbox.failures WHERE attempts > 0")

    kafka.allow(closed, "WRITE")
    wait_until(lambda: db.sql("SELECT outbox.redeliver('hook')") and ("a", 2) in kafka.numbered())
    assert kafka.numbered(closed) == [("a", 1)]


@pytest.mark.parametrize("mechanism", ["plain", "SCRAM-SHA-256"])
def test_tls_with_a_certificate_and_a_password(db, kafka, tls, mechanism):
    kafka.subscribe(db, **secure(kafka, tls, {"sasl.mechanism": mechanism}))
    publish(db, "a")
    is_old = (
        subprocess.run(["pkg-config", "--exists", "rdkafka < 2.6.1"], check=False).returncode == 0
    )
    if is_old and mechanism != "plain":
        await_outage(db, "SCRAM needs librdkafka 2.6.1")
        pytest.xfail("this librdkafka sends a nonce that Kafka 4 refuses")
    settle(db)
    assert kafka.numbered() == [("a", 1)]


def test_a_wrong_password_is_an_outage_until_its_file_is_mended(make_server, kafka, tls):
    server = make_server()
    secret = server.write_file("kafka", "Tr0ub4dor")
    server.configure({"outbox_saga.secrets_directory": secret.parent})
    server.restart()
    db = server.create_database()
    kafka.subscribe(db, retry=NO_RETRY, **secure(kafka, tls, {"sasl.password": "${kafka}"}))
    publish(db, "a")
    await_outage(db, "Authentication failed")
    assert "Tr0ub4dor" not in str(status(db)) + server.log()

    server.write_file("kafka", kafka.node.password)
    settle(db)
    assert (kafka.numbered(), failures(db)) == ([("a", 1)], [])


@pytest.mark.parametrize("fault", ["authority", "name"])
def test_a_certificate_that_does_not_fit_is_refused(db, kafka, tls, fault):
    changes = secure(kafka, tls, {"ssl.ca.pem": tls.other_ca} if fault == "authority" else {})
    if fault == "name":
        changes["address"] = f"localhost:{kafka.node.tls_port}"
        changes["options"]["broker.address.family"] = "v4"
    kafka.subscribe(db, **changes)
    publish(db, "a")
    await_outage(db, "certificate verify failed")
    assert kafka.read() == []
