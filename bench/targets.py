"""What we aim for, as ratios within one part's run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import append
import consumers
import relay
import sagas
import snapshot
from common import OURS, Role, Rows

PEERS: list[Role] = ["baseline", "product"]
RATE = "messages/s"
CPU = "CPU µs a message"


@dataclass
class Target:
    part: str
    work: str
    against: str
    # Raises LookupError if a case that it needs has not run.
    measure: Callable[[Rows], float]
    at_least: float | None = None
    at_most: float | None = None
    # Another way to meet it.
    unless: Callable[[Rows], bool] = lambda rows: False

    def met(self, rows: Rows) -> bool:
        value = self.measure(rows)
        if self.at_least is not None:
            return value >= self.at_least or self.unless(rows)
        assert self.at_most is not None
        return value <= self.at_most


def ratio(figure: str, others: Sequence[str], ours: str = OURS) -> Callable[[Rows], float]:
    """Our figure over the best of the others, which are names of cases or roles."""

    def measure(rows: Rows) -> float:
        if "product" in others and all(row.role != "product" for row in rows.values()):
            raise LookupError("no product has run")
        values = sorted(
            row.median[figure]
            for name, row in rows.items()
            if name in others or (row.role in others and name not in NO_POST)
        )
        return rows[ours].median[figure] / values[-1 if figure.endswith("/s") else 0]

    return measure


def own(name: str, figure: str, unit: float = 1) -> Callable[[Rows], float]:
    return lambda rows: rows[name].median[figure] / unit


def added(ours: append.Method, theirs: append.Method, figure: str, at_most: float) -> Target:
    measure = ratio(figure, [theirs.name], ours.name)
    return Target("append", f"{ours.name}, {figure}", theirs.name, measure, at_most=at_most)


def in_bulk(name: str) -> Target:
    return Target(
        "relay",
        f"{name}, {RATE}",
        "the poller (or else 300,000 a second)",
        ratio(RATE, ["baseline"], name),
        at_least=8,
        unless=lambda rows: rows[name].median[RATE] >= 300_000,
    )


def aged(name: str) -> Target:
    work = f"{name}, under an old snapshot"
    return Target("snapshot", work, "its rate in a fresh database", own(name, "% kept", 100), 0.9)


NO_POST = [case.name for case in consumers.CONNECTED]
POST = "HTTP, one POST each"
TOGETHER = "writers and relay together"
LOCAL = "six local steps"
UNSENT = own(OURS, "% unsent when the writers stop", 100)

TARGETS = [
    added(append.CAPTURE, append.PLAIN_TRIGGER, "µs a transaction", 1 / 2),
    added(append.CAPTURE, append.PLAIN_TRIGGER, "µs in bulk", 1 / 3),
    added(append.PUBLISH, append.PLAIN_INSERT, "µs a transaction", 2 / 3),
    added(append.PUBLISH, append.PLAIN_INSERT, "µs in bulk", 1 / 2),
    added(append.PUBLISH, append.PLAIN_INSERT, "WAL bytes a transaction", 1),
    added(append.PUBLISH, append.PLAIN_INSERT, "WAL bytes in bulk", 1),
    Target("relay", f"{POST}, {RATE}", "the fastest product", ratio(RATE, ["product"]), 2),
    Target("relay", f"{POST}, {CPU}", "the poller", ratio(CPU, ["baseline"]), at_most=1 / 2),
    Target("relay", f"{POST}, {RATE}", "the poller", ratio(RATE, ["baseline"]), 2),
    *map(in_bulk, [relay.BATCHES, consumers.NOTIFY, consumers.PULL, consumers.PULL_JSON]),
    Target("handler", f"handler, {RATE}", consumers.LOOP, ratio(RATE, [consumers.LOOP]), 2),
    Target("handler", f"handler, {RATE}", consumers.LOOPS, ratio(RATE, [consumers.LOOPS]), 2),
    Target("latency", "latency, p50", "the best peer", ratio("p50 ms", PEERS), at_most=1 / 2),
    Target("latency", "latency, p99", "the best peer", ratio("p99 ms", PEERS), at_most=1 / 2),
    Target("sustained", f"{TOGETHER}, {RATE}", "the best peer", ratio(RATE, PEERS), 2),
    Target("sustained", f"{TOGETHER}, backlog at the end", "all written", UNSENT, at_most=0.01),
    Target("kafka", f"into Kafka, {RATE}", "Debezium", ratio(RATE, PEERS), 2),
    Target("kafka", "into Kafka, p50", "Debezium", ratio("p50 ms", PEERS), at_most=1 / 2),
    Target("kafka", "into Kafka, p99", "Debezium", ratio("p99 ms", PEERS), at_most=1 / 2),
    Target("saga-local", f"{LOCAL}, sagas/s", sagas.DBOS, ratio("sagas/s", [sagas.DBOS]), 25),
    Target("saga-local", f"{LOCAL}, sagas/s", sagas.BARE, ratio("sagas/s", [sagas.BARE]), 0.8),
    Target("saga-local", f"{LOCAL}, p50", sagas.DBOS, ratio("p50 ms", [sagas.DBOS]), at_most=1 / 5),
    Target("saga-http", "six steps over HTTP, sagas/s", sagas.DBOS, ratio("sagas/s", PEERS), 10),
    *map(aged, snapshot.CASES),
]
