"""HTTP: how fast a backlog drains, how soon a message arrives, and what keeps up with writers."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from functools import partial

from append import INSERT, ORDERS
from common import Case, Database, Figures, Trial, numbers, percentiles
from machine import busy_seconds
from nginx import Nginx, nginx
from senders import DEBEZIUM, Sender, graphile_worker, ours, pg_boss, poller
from stopwatch import stopwatch

BATCHES = "HTTP in batches of 100"
SPACING = 0.01
WRITERS = 8

# So many small transactions go first for each that is timed.  JIT compilers need more of them than
# a few seconds at that pace would give.
RUN_UP = 5


def commit_backlog(db: Database, sender: Sender, count: int) -> None:
    """In one transaction, so that a sender that is running and warm finds it all at once."""
    with db.connection.transaction():
        db.sql(f"WITH m AS ({sender.enqueue(numbers(count))}) SELECT count(id) FROM m")
        if sender.table:
            db.sql(f"ANALYZE {sender.table}")
        if sender.wake:
            db.sql(f"SELECT {sender.wake}")


def time_drain(receiver: Nginx, count: int, finish: Callable[[], object]) -> Figures:
    """From now to the last arrival.  The log is read only after finish(), as that takes a core."""
    start, busy = time.time(), busy_seconds()
    finish()
    busy = busy_seconds() - busy
    seconds = max(receiver.arrivals(count)[-1] - start, 0.001)
    return {"messages/s": count / seconds, "CPU µs a message": 1e6 * busy / count}


def await_delivery(db: Database) -> None:
    db.expect("SELECT outbox.wait('s', '5 min')", True)


@contextlib.contextmanager
def drain(sender: Sender, db: Database) -> Iterator[Trial]:
    with nginx(db.server) as receiver, sender.start(db, receiver.url):

        def trial(count: int) -> Figures:
            commit_backlog(db, sender, count)
            return time_drain(receiver, count, partial(receiver.wait_for, count))

        yield trial


@contextlib.contextmanager
def drain_in_batches(db: Database) -> Iterator[Trial]:
    sender = ours(options=", batch_size => 100")
    with nginx(db.server) as receiver, sender.start(db, f"{receiver.url}batch"):

        def trial(count: int) -> Figures:
            commit_backlog(db, sender, count)
            return time_drain(receiver, count, partial(await_delivery, db))

        yield trial


def send_singly(
    db: Database, sender: Sender, count: int, spacing: float = SPACING
) -> dict[str, float]:
    """Returns each id, and the time.perf_counter() from before its statement was sent."""
    wake = f", {sender.wake}" if sender.wake else ""
    statement = f"WITH m AS ({sender.enqueue('(SELECT $1) o(id)')}) SELECT id::text{wake} FROM m"
    db.sql(f"PREPARE send(int) AS {statement}")
    departures = {}
    start = time.perf_counter() + 0.2
    for n in range(count):
        time.sleep(max(0, start + n * spacing - time.perf_counter()))
        at = time.perf_counter()
        departures[db.one(f"EXECUTE send({n})")] = at
    db.sql("DEALLOCATE send")
    return departures


@contextlib.contextmanager
def latency(sender: Sender, db: Database) -> Iterator[Trial]:
    """From before the statement is sent, which includes its commit, to the request's first line."""
    with stopwatch() as receiver, sender.start(db, receiver.url):

        def trial(count: int) -> Figures:
            send_singly(db, sender, RUN_UP * count, spacing=0)
            receiver.arrivals(RUN_UP * count)

            departures = send_singly(db, sender, count)
            arrivals = receiver.arrivals(count)
            return percentiles([1e3 * (arrivals[key] - at) for key, at in departures.items()])

        yield trial


@contextlib.contextmanager
def sustained(sender: Sender, db: Database) -> Iterator[Trial]:
    """Writers commit an order and its message, durably and as fast as they can."""
    db.sql(ORDERS)
    statement = f"WITH o AS ({INSERT} RETURNING id) {sender.enqueue('o')}"
    with nginx(db.server) as receiver, sender.start(db, receiver.url):

        def trial(size: int) -> Figures:
            each = max(1, size // WRITERS)
            count = each * WRITERS
            report = db.pgbench([statement], f"-c{WRITERS}", f"-t{each}")
            stopped = time.time()
            # A NOTIFY from each writer would make their commits take turns, so it comes only now.
            if sender.wake:
                db.sql(f"SELECT {sender.wake}")
            receiver.wait_for(count)
            arrivals = receiver.arrivals(count)
            writing = count / float(re.findall(r"tps = ([\d.]+)", report)[0])
            return {
                "messages/s": count / (writing + max(0, arrivals[-1] - stopped)),
                "commits/s": count / writing,
                "% unsent when the writers stop": 100 * sum(a > stopped for a in arrivals) / count,
            }

        yield trial


def case(
    work: Callable[[Sender, Database], contextlib.AbstractContextManager[Trial]],
    sender: Sender,
    size: int,
) -> Case:
    # The JVM is the slowest to reach its pace.
    warm_up = 0.6 if sender is DEBEZIUM else 0.2
    return Case(sender.name, sender.role, size, partial(work, sender), warm_up, sender.logical_wal)


ONE_POST = [
    case(drain, ours(), 150_000),
    case(drain, poller(), 120_000),
    case(drain, poller(processes=2), 120_000),
    case(drain, graphile_worker(processes=2), 100_000),
    case(drain, pg_boss(workers=4), 80_000),
    case(drain, DEBEZIUM, 120_000),
]
IN_BATCHES = Case(BATCHES, "ours", 300_000, drain_in_batches)
LATENCY = [
    case(latency, sender, 400)
    for sender in (ours(), poller(), graphile_worker(processes=1), pg_boss(workers=1), DEBEZIUM)
]
SUSTAINED = [
    case(sustained, ours(), 80_000),
    case(sustained, poller(), 60_000),
    case(sustained, graphile_worker(processes=1), 20_000),
    case(sustained, pg_boss(workers=2), 30_000),
    case(sustained, DEBEZIUM, 50_000),
]
