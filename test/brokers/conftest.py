"""The fixtures of the end-to-end tests, and the brokers, which all tests share."""

import types

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from e2e.conftest import (
    db,
    installation,
    make_receiver,
    make_server,
    pytest_runtest_makereport,
    receiver,
    server,
    shared_server,
)

from clients import KafkaClient, RabbitClient
from devcluster.brokers import Kafka, RabbitMQ

__all__ = [
    "db",
    "installation",
    "make_receiver",
    "make_server",
    "pytest_runtest_makereport",
    "receiver",
    "server",
    "shared_server",
]


def pytest_collection_modifyitems(items):
    """A broker may have to start within a test."""
    for item in items:
        item.add_marker(pytest.mark.timeout(400))


@pytest.fixture(scope="session")
def tls():
    """PEM text.  The brokers' certificate is for 127.0.0.1, and not for localhost."""
    authority = trustme.CA()
    broker, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
    # Java reads only PKCS #8.
    key = serialization.load_pem_private_key(broker.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return types.SimpleNamespace(
        ca=authority.cert_pem.bytes().decode(),
        other_ca=trustme.CA().cert_pem.bytes().decode(),
        identity=(key + broker.cert_chain_pems[0].bytes()).decode(),
        client_cert=client.cert_chain_pems[0].bytes().decode(),
        client_key=client.private_key_pem.bytes().decode(),
    )


@pytest.fixture(scope="session")
def kafka_node(installation, tls):
    with Kafka(installation, tls.identity, tls.ca) as node:
        yield node


@pytest.fixture(scope="session")
def rabbitmq_node(installation, tls):
    with RabbitMQ(installation, tls.identity, tls.ca) as node:
        yield node


@pytest.fixture
def kafka(kafka_node):
    """A topic of the test's own."""
    return KafkaClient(kafka_node)


@pytest.fixture
def rabbitmq(rabbitmq_node):
    """An exchange of the test's own, with a queue."""
    return RabbitClient(rabbitmq_node)


@pytest.fixture(params=["kafka", "rabbitmq"])
def broker(request):
    return request.getfixturevalue(request.param)
