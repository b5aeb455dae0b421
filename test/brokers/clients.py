"""Independent clients of the brokers.  Each has a route of its own, `name`, and reads that."""

import contextlib
import itertools
import json

import pika
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from harness.delivery import QUICK

MAX_MESSAGE_BYTES = 1024 * 1024

_numbers = itertools.count(1)


class Client:
    def __init__(self, node):
        self.node = node
        self.name = f"route{next(_numbers)}"
        self.create(self.name)

    def subscribe(self, db, more="", *, retry=QUICK, **changes):
        """`more` is further arguments of the destination, in SQL."""
        destination, parameters = self.destination(more, **changes)
        db.sql(f"SELECT outbox.subscribe('hook', '*', {destination}, retry => {retry})", parameters)

    def numbered(self, name=None):
        """The (key, n) of all that has come."""
        return [(data["key"], data["n"]) for data in self.payloads(name)]


class KafkaClient(Client):
    def destination(self, more="", *, address=None, route=None, options=None):
        # So that it is the broker that refuses a large message.
        options = {"message.max.bytes": 10 * MAX_MESSAGE_BYTES} if options is None else options
        parameters = [address or self.node.address, route or self.name, options]
        return f"outbox.kafka(%s, %s, %s {more})", parameters

    def create(self, name, partitions=3, **configs):
        with contextlib.closing(KafkaAdminClient(bootstrap_servers=self.node.address)) as admin:
            topic = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
            admin.create_topics({name: topic}, wait_for_metadata=True)

    def allow(self, name, operation):
        """A topic for which anything is allowed is closed to all else."""
        topic = ResourcePattern(ResourceType.TOPIC, name)
        acl = ACL("User:*", "*", ACLOperation[operation], ACLPermissionType.ALLOW, topic)
        with contextlib.closing(KafkaAdminClient(bootstrap_servers=self.node.address)) as admin:
            assert not admin.create_acls([acl])["failed"]

    def read(self, name=None):
        """All records so far, in the order of each partition."""
        name, records = name or self.name, []
        with contextlib.closing(KafkaConsumer(bootstrap_servers=self.node.address)) as consumer:
            partitions = [TopicPartition(name, p) for p in consumer.partitions_for_topic(name)]
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            total = sum(consumer.end_offsets(partitions).values())
            while len(records) < total:
                for batch in consumer.poll(timeout_ms=200, max_records=10000).values():
                    records += batch
        return records

    def payloads(self, name=None):
        return [json.loads(record.value) for record in self.read(name)]

    def events(self):
        return [json.loads(record.value) for record in self.read()]


class RabbitClient(Client):
    def __init__(self, node):
        self._taken = {}
        super().__init__(node)

    def destination(self, more="", *, address=None, route=None, url=None, exchange=None):
        url = url or self.node.url
        if address:
            url = f"{url.rpartition('@')[0]}@{address}"
        return f"outbox.rabbitmq(%s, %s, %s {more})", [
            url,
            exchange or self.name,
            route or self.name,
        ]

    @contextlib.contextmanager
    def channel(self):
        with pika.BlockingConnection(pika.URLParameters(self.node.url)) as connection:
            yield connection.channel()

    def create(self, name, exchange=None, **arguments):
        with self.channel() as channel:
            channel.exchange_declare(exchange or self.name, "topic", durable=True)
            channel.queue_declare(name, durable=True, arguments=arguments)
            channel.queue_bind(name, exchange or self.name, name)

    def read(self, name=None):
        """Empties the queue, and returns the (properties, body) of all that it ever had."""
        name = name or self.name
        taken = self._taken.setdefault(name, [])
        with self.channel() as channel:
            count = channel.queue_declare(name, passive=True).method.message_count
            for method, properties, body in itertools.islice(channel.consume(name), count):
                taken.append((properties, body))
                last = method.delivery_tag
            if count:
                channel.basic_ack(last, multiple=True)
        return taken

    def events(self, name=None):
        return [json.loads(body) for _, body in self.read(name)]

    def payloads(self, name=None):
        return [event["data"] for event in self.events(name)]
