"""The parts of the benchmark.  Each is run as a whole, so that its ratios come from one run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import append
import brokers
import consumers
import relay
import sagas
import snapshot
import wide
import wide_calls
from common import Bench, Case, Rows
from devcluster import Settings


@dataclass
class Part:
    title: str
    run: Callable[[Bench], Rows]
    long: bool = False
    settings: Settings = field(default_factory=dict)
    # In seconds, for a part that sets no limit on each of its cases.
    limit: float = 0


def compare(cases: Sequence[Case]) -> Callable[[Bench], Rows]:
    return lambda bench: bench.compare(cases)


PARTS = {
    "append": Part("Added to an insert", append.run),
    "relay": Part(
        "Draining a backlog", compare([*relay.ONE_POST, relay.IN_BATCHES, *consumers.CONNECTED])
    ),
    "handler": Part("One insert for each message", compare(consumers.HANDLERS)),
    "latency": Part("Commit to arrival", compare(relay.LATENCY)),
    "sustained": Part("Writers and relay together", compare(relay.SUSTAINED)),
    "kafka": Part("Into Kafka", brokers.into_kafka, long=True),
    "rabbitmq": Part("Into RabbitMQ", brokers.into_rabbitmq, long=True),
    "saga-local": Part("Six local steps", compare(sagas.LOCAL)),
    "saga-http": Part("Six steps over HTTP", compare(sagas.OVER_HTTP)),
    "snapshot": Part("Under an old snapshot", snapshot.run, long=True),
    "wide": Part("At other sizes", wide.run, long=True, settings=wide_calls.SETTINGS, limit=900),
}
