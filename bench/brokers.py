"""Kafka and RabbitMQ: how fast a backlog gets there, and how soon a consumer has a message."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

import pika
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from common import (
    OURS,
    PATIENCE,
    Bench,
    Case,
    Database,
    Figures,
    Rows,
    Trial,
    check,
    percentiles,
    wait_until,
)
from devcluster.brokers import Kafka, RabbitMQ
from machine import busy_seconds
from relay import RUN_UP, commit_backlog, send_singly
from senders import DEBEZIUM, PUBLISH, Sender

PARTITIONS = 4

# So many messages of the backlog for each one that is timed alone.
THINNING = 500

_names = (f"bench{n}" for n in itertools.count())


class Route(Protocol):
    """A topic or a queue, with a consumer."""

    # For the sender.
    address: str

    def waiting(self) -> int: ...

    def ids(self) -> Iterator[str | None]:
        """Consumes.  Yields None now and then while nothing comes."""


class Topic:
    def __init__(self, node: Kafka, stack: contextlib.ExitStack) -> None:
        name = next(_names)
        self.address = f"kafka://{node.address}/{name}"
        with contextlib.closing(KafkaAdminClient(bootstrap_servers=node.address)) as admin:
            admin.create_topics({name: {"num_partitions": PARTITIONS}}, wait_for_metadata=True)
        self.consumer = KafkaConsumer(bootstrap_servers=node.address, check_crcs=False)
        stack.callback(self.consumer.close)
        self.partitions = [TopicPartition(name, n) for n in range(PARTITIONS)]
        self.consumer.assign(self.partitions)
        self.consumer.seek_to_beginning()
        self.consumed = 0
        # On a connection of its own, since a request waits behind a fetch.
        self.counter = KafkaConsumer(bootstrap_servers=node.address)
        stack.callback(self.counter.close)

    def waiting(self) -> int:
        return int(sum(self.counter.end_offsets(self.partitions).values())) - self.consumed

    def ids(self) -> Iterator[str | None]:
        while True:
            for records in self.consumer.poll(timeout_ms=1000, max_records=10_000).values():
                self.consumed += len(records)
                yield from (dict(record.headers)["id"].decode() for record in records)
            yield None


class Queue:
    def __init__(self, node: RabbitMQ, stack: contextlib.ExitStack) -> None:
        self.name = next(_names)
        self.address = f"{node.url}/{self.name}"
        connection = pika.BlockingConnection(pika.URLParameters(f"{node.url}?heartbeat=0"))
        self.channel = stack.enter_context(connection).channel()
        self.channel.queue_declare(self.name, durable=True)

    def waiting(self) -> int:
        self.channel.cancel()
        return int(self.channel.queue_declare(self.name, passive=True).method.message_count)

    def ids(self) -> Iterator[str | None]:
        for _, properties, _ in self.channel.consume(self.name, True, inactivity_timeout=1):
            yield properties and properties.message_id


def consume(route: Route, count: int) -> dict[str, float]:
    """When each of so many different ids first came, by time.perf_counter()."""
    first: dict[str, float] = {}
    deadline = time.monotonic() + PATIENCE
    for message in route.ids():
        if message:
            first.setdefault(message, time.perf_counter())
        if len(first) == count or time.monotonic() > deadline:
            break
    check("different ids", len(first), count)
    return first


def drain(db: Database, sender: Sender, route: Route, count: int) -> Figures:
    """The consumer starts only afterwards, as it takes a core."""
    check("messages before the backlog", route.waiting(), 0)
    commit_backlog(db, sender, count)
    start, busy = time.perf_counter(), busy_seconds()
    wait_until(lambda: route.waiting() >= count, f"{count} messages", pause=0.02)
    # RabbitMQ counts a message before it has written it.
    if isinstance(route, Queue):
        db.expect("SELECT outbox.wait('s', '5 min')", True)
    seconds, busy = time.perf_counter() - start, busy_seconds() - busy
    consume(route, count)
    return {"messages/s": count / seconds, "CPU µs a message": 1e6 * busy / count}


@contextlib.contextmanager
def hand_over(
    sender: Sender, make_route: Callable[[contextlib.ExitStack], Route], db: Database
) -> Iterator[Trial]:
    with contextlib.ExitStack() as stack:
        route = make_route(stack)
        stack.enter_context(sender.start(db, route.address))
        pool = stack.enter_context(ThreadPoolExecutor(1))

        def trial(size: int) -> Figures:
            figures = drain(db, sender, route, size)
            count = max(16, size // THINNING)
            send_singly(db, sender, RUN_UP * count, spacing=0)
            consume(route, RUN_UP * count)

            consumer = pool.submit(consume, route, count)
            departures = send_singly(db, sender, count)
            arrivals = consumer.result()
            return figures | percentiles([1e3 * (arrivals[k] - at) for k, at in departures.items()])

        yield trial


@contextlib.contextmanager
def subscribe(db: Database, address: str) -> Iterator[None]:
    broker, _, route = address.rpartition("/")
    if broker.startswith("kafka://"):
        destination = f"outbox.kafka('{broker.removeprefix('kafka://')}', '{route}')"
    else:
        destination = f"outbox.rabbitmq('{broker}', '', '{route}')"
    db.sql(f"SELECT outbox.subscribe('s', '*', {destination})")
    yield


SUBSCRIPTION = Sender(OURS, "ours", subscribe, PUBLISH)


def case(sender: Sender, size: int, make_route: Callable[[Any], Route]) -> Case:
    """The broker's JIT compiler needs a long warm-up too."""
    work = partial(hand_over, sender, make_route)
    return Case(sender.name, sender.role, size, work, 0.6, sender.logical_wal)


def into_kafka(bench: Bench) -> Rows:
    with Kafka(bench.server.installation) as node:
        topic = partial(Topic, node)
        return bench.compare([case(sender, 200_000, topic) for sender in (SUBSCRIPTION, DEBEZIUM)])


def into_rabbitmq(bench: Bench) -> Rows:
    with RabbitMQ(bench.server.installation) as node:
        return bench.compare([case(SUBSCRIPTION, 100_000, partial(Queue, node))])
