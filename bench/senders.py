"""Each way to get a message from a transaction to a URL: how it starts, and how it is fed."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import KEYS, OURS, PAYLOAD, Database, Role, check, wait_until
from devcluster import ROOT
from machine import NODE, PEERS

HAND_OUTBOX = """
CREATE TABLE hand_outbox (
    id bigserial PRIMARY KEY, created_at timestamptz NOT NULL DEFAULT now(),
    status smallint NOT NULL DEFAULT 0, topic text, key text, payload jsonb);
CREATE INDEX ON hand_outbox (created_at, id) WHERE status = 0;
"""

# Nothing reads it but the WAL decoder, so it has no index.
DEBEZIUM_OUTBOX = """
CREATE TABLE debezium_outbox (
    id uuid NOT NULL DEFAULT gen_random_uuid(), aggregatetype text NOT NULL,
    aggregateid text NOT NULL, type text NOT NULL, payload jsonb);
"""

KEY = f"mod(o.id, {KEYS})::text"

# A lost record of a delivery only repeats it, so a relay need not wait for one.  Ours does not.
RELAXED = "-c synchronous_commit=off"


@dataclass(frozen=True)
class Sender:
    name: str
    role: Role
    # Takes the database and the receiver's URL.
    start: Callable[[Database, str], contextlib.AbstractContextManager[object]]
    # A message for each row of SOURCE, which is a relation o(id).  It returns their ids.
    statement: str
    # The table that is to be analyzed when it has a backlog.
    table: str = ""
    # An expression that wakes it, if the statement does not.
    wake: str = ""
    logical_wal: bool = False

    def enqueue(self, source: str) -> str:
        return self.statement.replace("SOURCE", source)


@contextlib.contextmanager
def peer(db: Database, *command: str | Path, **variables: str) -> Iterator[subprocess.Popen[str]]:
    """A program that finds the database in its environment, and says "ready"."""
    environment = db.server.client_environment(db.name) | variables
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            assert process.stdout
            check(f"the first line of {command[-1]}", process.stdout.readline(), "ready\n")
            yield process
        finally:
            process.kill()


def node(
    db: Database, script: str, **variables: str
) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
    variables |= {"NODE_PATH": str(PEERS / "node_modules"), "NODE_ENV": "production"}
    options = ["--max-semi-space-size=64", "--no-deprecation"]
    return peer(db, NODE, *options, ROOT / "bench/node" / script, **variables)


@contextlib.contextmanager
def start_node(
    script: str, db: Database, url: str, *, processes: int = 1, setup: str = "", workers: int = 1
) -> Iterator[None]:
    db.sql(setup)
    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            stack.enter_context(
                node(db, script, RECEIVER=url, PGOPTIONS=RELAXED, WORKERS=str(workers))
            )
        yield


@contextlib.contextmanager
def start_debezium(db: Database, url: str) -> Iterator[None]:
    db.sql(DEBEZIUM_OUTBOX)
    options = ["-XX:+UseParallelGC", "-Xms2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    program = ["-cp", f"{PEERS}/classes:{PEERS}/jars/*", "Relay"]
    properties = ROOT / "bench/debezium/engine.properties"
    streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
    try:
        with peer(db, "java", *options, *program, properties, RECEIVER=url) as process:
            wait_until(lambda: process.poll() or db.one(streaming), "Debezium to stream")
            check("Debezium's exit status", process.poll(), None)
            yield
    finally:
        active = "SELECT count(*) FROM pg_replication_slots WHERE active"
        wait_until(lambda: not db.one(active), "Debezium's slot to be free")


@contextlib.contextmanager
def subscribe(options: str, db: Database, url: str) -> Iterator[None]:
    db.sql(f"SELECT outbox.subscribe('s', '*', outbox.http('{url}'{options}))")
    yield


PUBLISH = f"SELECT outbox.publish('order.created', {PAYLOAD}, {KEY}) AS id FROM SOURCE"


def ours(name: str = OURS, options: str = "") -> Sender:
    """The options are more arguments of outbox.http, each after a comma."""
    return Sender(name, "ours", partial(subscribe, options), PUBLISH)


def poller(processes: int = 1) -> Sender:
    return Sender(
        "hand-written poller" + (f", {processes} processes" if processes > 1 else ""),
        "baseline",
        partial(start_node, "poller.js", processes=processes, setup=HAND_OUTBOX),
        f"""INSERT INTO hand_outbox (topic, key, payload)
            SELECT 'order.created', {KEY}, {PAYLOAD} FROM SOURCE RETURNING id""",
        table="hand_outbox",
        wake="pg_notify('hand_outbox', '')",
    )


def graphile_worker(processes: int) -> Sender:
    return Sender(
        "graphile-worker",
        "product",
        partial(start_node, "graphile.js", processes=processes),
        f"""SELECT id FROM graphile_worker.add_jobs(ARRAY(
                SELECT ('post', {PAYLOAD}::json, NULL, NULL, NULL, NULL, NULL, NULL)
                       ::graphile_worker.job_spec FROM SOURCE))""",
        table="graphile_worker._private_jobs",
    )


def pg_boss(workers: int) -> Sender:
    return Sender(
        "pg-boss",
        "product",
        partial(start_node, "pg-boss.js", workers=workers),
        f"INSERT INTO pgboss.job (name, data) SELECT 'post', {PAYLOAD} FROM SOURCE RETURNING id",
        table="pgboss.job",
        wake="pg_notify('pgboss_' || left(encode(sha224('pgboss'), 'hex'), 24), 'post')",
    )


DEBEZIUM = Sender(
    "Debezium",
    "product",
    start_debezium,
    f"""INSERT INTO debezium_outbox (aggregatetype, aggregateid, type, payload)
        SELECT 'order', {KEY}, 'order.created', {PAYLOAD} FROM SOURCE RETURNING id""",
    logical_wal=True,
)
