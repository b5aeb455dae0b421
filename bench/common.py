"""What the benchmarks share: the payload, fresh databases, and cases that take turns."""

import contextlib
import itertools
import json
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import psycopg

from devcluster import Server

ORDER = {
    "order_id": 1234567,
    "customer_id": 98765,
    "status": "APPROVAL_PENDING",
    "total": 149.95,
    "currency": "EUR",
    "items": [{"sku": "SKU-10042", "quantity": 2}, {"sku": "SKU-20077", "quantity": 1}],
    "note": "Please ring the bell twice, thank you",
}

# As an SQL literal; 243 bytes.
PAYLOAD = f"'{json.dumps(ORDER)}'::jsonb"
KEYS = 10_000
OURS = "outbox_saga"

# A case may wait this many seconds for its work to be done.
PATIENCE = 300

# One run of a case, which takes a few seconds, is given up after so many.
CASE_LIMIT = 100

# A baseline is written by hand; a product is installed.
Role = Literal["ours", "baseline", "product"]
Figures = dict[str, float]

# Does so many units of work, checks that they were done, and can be called again.
Trial = Callable[[int], Figures]


@dataclass
class Row:
    role: Role
    runs: list[Figures]

    @property
    def median(self) -> Figures:
        return {name: statistics.median(run[name] for run in self.runs) for name in self.runs[0]}


Rows = dict[str, Row]


@dataclass
class Database:
    server: Server
    name: str
    connection: psycopg.Connection[Any]

    def sql(self, query: str) -> None:
        self.connection.execute(query.encode(), prepare=False)

    def one(self, query: str) -> Any:
        row = self.connection.execute(query.encode()).fetchone()
        assert row is not None, query
        return row[0]

    def timed(self, query: str) -> float:
        """Seconds."""
        start = time.perf_counter()
        self.sql(query)
        return time.perf_counter() - start

    def expect(self, query: str, expected: object) -> None:
        check(query, self.one(query), expected)

    def session(self) -> contextlib.AbstractContextManager["Database"]:
        """Another connection."""
        return connect(self.server, self.name)

    def pgbench(self, statements: Sequence[str], *options: str) -> str:
        """Each transaction is one of the statements, picked at random."""
        files = [
            self.server.write_file(f"{self.name}-{n}.sql", statement.replace("\n", " "))
            for n, statement in enumerate(statements)
        ]
        scripts = [f"--file={file}" for file in files]
        return self.server.run("pgbench", "-n", "-Mprepared", *options, *scripts, dbname=self.name)


@dataclass
class Case:
    name: str
    role: Role
    size: int
    open: Callable[[Database], contextlib.AbstractContextManager[Trial]]
    # The share of the size that is done first and not counted, for caches and JIT compilers.
    warm_up: float = 0.2
    logical_wal: bool = False


@dataclass
class Bench:
    server: Server
    rounds: int
    scale: float
    quick: bool
    # Names of the only cases to run, or parts of their names.
    wanted: Sequence[str] = ()
    logical_wal: bool = False
    failures: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def attempt(self, what: str, seconds: float = CASE_LIMIT) -> Iterator[None]:
        """Notes a failure and goes on.  An attempt with others inside must have 0: no limit."""

        def give_up(*_: object) -> None:
            raise RuntimeError("out of time")

        signal.signal(signal.SIGALRM, give_up)
        # It rings again, since clearing up may hang as well.
        signal.setitimer(signal.ITIMER_REAL, seconds * max(1, self.scale), 10)
        try:
            yield
        except Exception:
            self.failures.append(what)
            print(f"  FAILED: {what}", traceback.format_exc(), sep="\n", file=sys.stderr)
            print(self.server.log_tail(lines=10), file=sys.stderr)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def scaled(self, size: float, least: int = 16) -> int:
        return max(least, round(size * self.scale))

    def takes(self, name: str, role: Role) -> bool:
        named = not self.wanted or any(part.lower() in name.lower() for part in self.wanted)
        return named and not (self.quick and role == "product")

    def set_wal_level(self, logical: bool) -> None:
        """Only those who need logical decoding pay for it."""
        if logical != self.logical_wal:
            self.server.configure({"wal_level": "logical" if logical else "replica"})
            self.server.restart()
            self.logical_wal = logical

    def compare(self, cases: Sequence[Case]) -> Rows:
        """Runs the cases in turn, round after round, so that a slow minute hits them all."""
        cases = [case for case in cases if self.takes(case.name, case.role)]
        rows = {case.name: Row(case.role, []) for case in cases}
        too_slow = set()
        for n, case in itertools.product(range(self.rounds), cases):
            if case.name in too_slow:
                continue
            start, failures = time.monotonic(), len(self.failures)
            with self.attempt(f"{case.name}, in round {n + 1}"):
                self.set_wal_level(case.logical_wal)
                with fresh_database(self.server) as db, case.open(db) as trial:
                    trial(self.scaled(case.size * case.warm_up))
                    figures = trial(self.scaled(case.size))
                rows[case.name].runs.append(figures)
                progress(f"{case.name}, in {time.monotonic() - start:.0f} s", figures)
            if len(self.failures) > failures and time.monotonic() - start > CASE_LIMIT:
                too_slow.add(case.name)
        return {name: row for name, row in rows.items() if row.runs}


@contextlib.contextmanager
def connect(server: Server, name: str) -> Iterator[Database]:
    with psycopg.connect(server.conninfo(name), autocommit=True) as connection:
        yield Database(server, name, connection)


@contextlib.contextmanager
def fresh_database(server: Server, name: str = "bench") -> Iterator[Database]:
    # A case that failed may have left it behind.
    server.psql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
    server.psql(f"CREATE DATABASE {name}")
    try:
        with connect(server, name) as db:
            db.sql("CREATE EXTENSION outbox_saga")
            db.sql("CHECKPOINT")
            yield db
    finally:
        server.psql(f"DROP DATABASE {name} WITH (FORCE)")


def numbers(count: int, first: int = 1) -> str:
    """A relation o(id), which stands in for so many orders."""
    return f"generate_series({first}, {first + count - 1}) o(id)"


def check(what: str, found: object, expected: object) -> None:
    """A figure counts only if the work was done."""
    if found != expected:
        raise RuntimeError(f"{what}: found {found}, not {expected}")


def wait_until(condition: Callable[[], object], what: str, pause: float = 0.05) -> None:
    """Asks less and less often, down to once in a pause, so as to leave the cores to the work."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited > PATIENCE:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(min(pause, 0.001 + waited / 10))


def percentiles(milliseconds: Sequence[float]) -> Figures:
    cuts = statistics.quantiles(milliseconds, n=100, method="inclusive")
    return {"p50 ms": cuts[49], "p99 ms": cuts[98]}


def number(value: float) -> str:
    """About three digits."""
    size = abs(value)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def progress(what: str, figures: Mapping[str, float]) -> None:
    said = ", ".join(f"{number(value)} {name}" for name, value in figures.items())
    print(f"  {what}: {said}", file=sys.stderr, flush=True)
