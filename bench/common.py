"""What the benchmarks share: a fresh database for each run, the payload, and the report."""

import contextlib
import json
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import psycopg

from devcluster import Server

DATABASE = "bench"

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

Figures = dict[str, float]


@dataclass
class Database:
    server: Server
    connection: psycopg.Connection[Any]

    def sql(self, query: str) -> None:
        self.connection.execute(query.encode())

    def one(self, query: str) -> Any:
        row = self.connection.execute(query.encode()).fetchone()
        assert row is not None
        return row[0]

    def timed(self, query: str) -> float:
        """Seconds."""
        start = time.perf_counter()
        self.sql(query)
        return time.perf_counter() - start

    def expect(self, query: str, expected: object) -> None:
        """A figure counts only if the work was done."""
        if (found := self.one(query)) != expected:
            raise RuntimeError(f"{query} gave {found}, not {expected}")


@contextlib.contextmanager
def fresh_database(server: Server) -> Iterator[Database]:
    server.psql(f"CREATE DATABASE {DATABASE}")
    try:
        with psycopg.connect(server.conninfo(DATABASE), autocommit=True) as connection:
            database = Database(server, connection)
            database.sql("CREATE EXTENSION outbox_saga")
            database.sql("CHECKPOINT")
            yield database
    finally:
        server.psql(f"DROP DATABASE {DATABASE} WITH (FORCE)")


def medians(
    server: Server, rounds: int, cases: Mapping[str, Callable[[Database], Figures]]
) -> dict[str, Figures]:
    """Runs the cases in turn, round after round, so that a slow minute hits them all."""
    runs: dict[str, list[Figures]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            with fresh_database(server) as database:
                runs[name].append(case(database))
    return {
        name: {column: statistics.median(run[column] for run in some) for column in some[0]}
        for name, some in runs.items()
    }


def percentiles(milliseconds: list[float]) -> Figures:
    cuts = statistics.quantiles(milliseconds, n=100)
    return {"p50 ms": cuts[49], "p99 ms": cuts[98]}


def print_table(title: str, rows: Mapping[str, Figures]) -> None:
    """As Markdown."""
    columns = list(dict.fromkeys(column for figures in rows.values() for column in figures))
    print(f"\n| {title} | {' | '.join(columns)} |")
    print("| --- |" + " ---: |" * len(columns))
    for name, figures in rows.items():
        values = [figures.get(column) for column in columns]
        cells = ["" if v is None else f"{v:,.0f}" if v >= 100 else f"{v:.2f}" for v in values]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
