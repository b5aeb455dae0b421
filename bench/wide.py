"""The extension alone, at other sizes than the usual: what grows faster than its job?"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import wide_calls
from common import PAYLOAD, Bench, Database, Figures, Row, Rows, fresh_database, numbers, progress
from nginx import nginx
from relay import await_delivery, time_drain
from senders import KEY
from stopwatch import stopwatch

EXCESS = "growth beyond the job's"
TOLERATED = 2

# A figure is the median of so many rounds, of so many messages each.
ROUNDS = 3
MESSAGES = 20_000
DELAY = 0.05
CONCURRENCY = 32


@dataclass
class Variation:
    name: str
    # Takes a database and a count, and returns the microseconds for one, by the kind of work.
    measure: Callable[[Database, int], Figures]
    count: int = MESSAGES
    # The size of the job for one, in any unit that its series shares.
    job: float = 1


def publish(
    db: Database, count: int, topic: str = "'t1'", payload: str = PAYLOAD, key: str = KEY
) -> float:
    query = f"SELECT count(outbox.publish({topic}, {payload}, {key})) FROM {numbers(count)}"
    return 1e6 * db.timed(query) / count


def post(
    db: Database,
    count: int,
    *,
    payload_bytes: int = 0,
    key: str = KEY,
    subscriptions: int = 1,
    tls: bool = False,
    options: str = "",
    rounds: int = ROUNDS,
) -> Figures:
    """Each subscription has a topic of its own, so that a message goes out once."""
    payload = PAYLOAD
    if payload_bytes:
        # Hashes, so that compression does not make it small.
        hashes = f"SELECT string_agg(md5(id::text), '') FROM {numbers(payload_bytes // 32 + 1)}"
        db.sql(f"CREATE TABLE p AS SELECT to_jsonb(left(({hashes}), {payload_bytes - 2})) j")
        payload = "(SELECT (j::text)::jsonb FROM p)"
    with nginx(db.server, tls) as receiver:
        url = receiver.url
        if tls:
            url = f"https://127.0.0.1:{receiver.tls_port}/"
            setting = f"SET outbox_saga.secrets_directory = '{receiver.directory}'"
            db.sql(f"{setting}; ALTER DATABASE {db.name} {setting}")
            options += ", ca_cert => '${cert.pem}'"
        db.sql(f"""SELECT outbox.subscribe('s' || id, 't' || id, outbox.http('{url}'{options}))
                   FROM {numbers(subscriptions)}""")
        topic = f"'t' || mod(id, {subscriptions}) + 1"
        publish(db, subscriptions, topic)
        receiver.arrivals(subscriptions)

        def one_round() -> Figures:
            publishing = publish(db, count, topic, payload, key)
            figures = time_drain(receiver, count, partial(receiver.wait_for, count))
            return {"publish": publishing, "deliver": 1e6 / figures["messages/s"]}

        return Row("ours", [one_round() for _ in range(rounds)]).median


def slow_receiver(db: Database, count: int) -> Figures:
    with stopwatch(DELAY) as receiver:
        db.sql(f"SELECT outbox.subscribe('s', '*', outbox.http('{receiver.url}'))")
        publish(db, count)
        start = time.perf_counter()
        await_delivery(db)
        seconds = time.perf_counter() - start
        receiver.arrivals(count)
    return {"deliver": 1e6 * seconds / count}


def capture(columns: int, db: Database, count: int) -> Figures:
    others = "".join(
        f", c{n} " + ("int DEFAULT 12345" if n % 2 else "text DEFAULT 'some words'")
        for n in range(1, columns)
    )
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY{others}); SELECT outbox.capture('t')")

    def one_round(first: int) -> Figures:
        insert = db.timed(f"INSERT INTO t (id) SELECT id FROM {numbers(count, first)}")
        update = db.timed(f"UPDATE t SET c1 = 0 WHERE id >= {first}")
        return {"insert": 1e6 * insert / count, "update": 1e6 * update / count}

    runs = [one_round(n * count) for n in range(ROUNDS)]
    db.expect("SELECT count(DISTINCT id) FROM outbox.messages", 2 * ROUNDS * count)
    return Row("ours", runs).median


def payload(name: str, size: int, count: int) -> Variation:
    return Variation(f"{name} payloads", partial(post, payload_bytes=size), count, size)


def subscriptions(count: int) -> Variation:
    return Variation(f"{count:,} subscriptions", partial(post, subscriptions=count))


USUAL = Variation("the usual", post)

# Each is compared with the one before it.  From 1 kB on, a round has the same bytes in all, since
# the kernel's time for fresh pages depends on those, and can exceed all else.
SERIES: list[Sequence[Variation]] = [
    [
        payload("100 B", 100, MESSAGES),
        payload("1 kB", 1_000, MESSAGES),
        payload("10 kB", 10_000, MESSAGES // 10),
        payload("100 kB", 100_000, MESSAGES // 100),
        payload("1 MB", 1_000_000, MESSAGES // 1_000),
    ],
    [Variation(f"{n} captured columns", partial(capture, n), job=n) for n in (10, 100)],
    [USUAL, subscriptions(10), subscriptions(100), subscriptions(1_000)],
    [USUAL, Variation("one hot key", partial(post, key="'hot'"), 7_000)],
    [USUAL, Variation("a million keys", partial(post, key="id::text", rounds=1), 1_000_000)],
    [USUAL, Variation("no keys", partial(post, key="NULL"))],
    [USUAL, Variation("TLS", partial(post, tls=True))],
    [USUAL, Variation("signatures", partial(post, options=f", secret => '{wide_calls.WHSEC}'"))],
]
SLOW = Variation("a receiver that takes 50 ms", slow_receiver, 2_000)


def variations(bench: Bench) -> Iterator[tuple[str, float, float, float]]:
    """Like wide_calls.measure."""
    measured: dict[str, Figures] = {}

    def measure(variation: Variation) -> Figures:
        if variation.name not in measured:
            with fresh_database(bench.server) as db:
                measured[variation.name] = variation.measure(db, bench.scaled(variation.count))
        return measured[variation.name]

    for series in SERIES:
        for usual, other in itertools.pairwise(series):
            if bench.takes(other.name, "ours"):
                for work, cost in measure(usual).items():
                    name = f"{work}: {other.name}, against {usual.name}"
                    yield name, cost, measure(other)[work], other.job / usual.job
    if bench.takes(SLOW.name, "ours"):
        name = f"deliver: {SLOW.name}, against the least that {CONCURRENCY} connections allow"
        yield name, 1e6 * DELAY / CONCURRENCY, measure(SLOW)["deliver"], 1


def run(bench: Bench) -> Rows:
    """It has rounds of its own, whatever was asked.  The worst comes first."""
    rows = {}
    for name, usual, other, job in itertools.chain(variations(bench), wide_calls.measure(bench)):
        figures = {
            "usual µs": usual,
            "µs": other,
            "growth": other / usual,
            "the job's growth": job,
            EXCESS: other / usual / job,
        }
        rows[name] = Row("ours", [figures])
        progress(name, figures)
    return dict(sorted(rows.items(), key=lambda item: -item[1].median[EXCESS]))
