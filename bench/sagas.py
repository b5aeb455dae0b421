"""A saga of six steps: each one small local write, or each one POST."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from functools import partial

from common import (
    OURS,
    Case,
    Database,
    Figures,
    Trial,
    check,
    numbers,
    percentiles,
    wait_until,
)
from nginx import nginx
from senders import RELAXED, node

STEPS = 6
DBOS = "DBOS"
BARE = "bare PL/pgSQL loop"
DBOS_CONCURRENCY = 64

STEP = """
CREATE TABLE effects (order_id bigint, at timestamptz DEFAULT now());
CREATE FUNCTION step(data jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO effects VALUES ((data ->> 'order_id')::bigint);
END $$;
"""

# No engine at all, and so a bound: a state row, a history row and a commit for each step.
BARE_LOOP = f"""
CREATE TABLE state (id bigserial PRIMARY KEY, step int, data jsonb);
CREATE TABLE history (id bigint, step int, at timestamptz DEFAULT now(), PRIMARY KEY (id, step));
CREATE PROCEDURE run_all(sagas int) LANGUAGE plpgsql AS $$
DECLARE
    given jsonb;
    saga bigint;
BEGIN
    FOR n IN 1 .. sagas LOOP
        given := jsonb_build_object('order_id', n);
        INSERT INTO state (step, data) VALUES (0, given) RETURNING id INTO saga;
        FOR s IN 1 .. {STEPS} LOOP
            PERFORM step(given);
            UPDATE state SET step = s WHERE id = saga;
            INSERT INTO history VALUES (saga, s);
            COMMIT;
        END LOOP;
    END LOOP;
END $$;
"""

# Takes a count, and whether to run them one at a time.  Returns the seconds that each took, or
# else that all took.
Engine = Callable[[int, bool], list[float]]
Opener = Callable[[Database, str], contextlib.AbstractContextManager[Engine]]


@contextlib.contextmanager
def ours(db: Database, url: str) -> Iterator[Engine]:
    action = "saga.call('step')"
    if url:
        db.sql(f"SELECT saga.participant('service', outbox.http('{url}'))")
        action = "saga.command('service', 'step_' || id)"
    db.sql(f"""SELECT saga.define('six', ARRAY(
                   SELECT saga.step('step_' || id, {action}) FROM {numbers(STEPS)}))""")
    start_sagas = "saga.start('six', jsonb_build_object('order_id', id))"

    def one(n: int) -> float:
        start = time.perf_counter()
        saga = db.one(f"SELECT {start_sagas} FROM {numbers(1, n)}")
        db.expect(f"SELECT saga.wait('{saga}')", "completed")
        return time.perf_counter() - start

    def run(count: int, singly: bool) -> list[float]:
        if singly:
            return [one(n) for n in range(count)]
        db.sql("CREATE TEMPORARY TABLE started (id uuid)")
        start = db.one("SELECT clock_timestamp()")
        last = db.one(f"""WITH s AS (INSERT INTO started SELECT {start_sagas} FROM {numbers(count)}
                                     RETURNING id) SELECT (array_agg(id))[{count}] FROM s""")
        db.expect(f"SELECT saga.wait('{last}', '5 min')", "completed")
        durable = db.one("SELECT clock_timestamp()")
        # Looking at them all takes a while, so their own record says if any ended later.
        done = "FROM started JOIN saga.instances USING (id) WHERE status = 'completed'"
        wait_until(lambda: db.one(f"SELECT count(*) {done}") == count, "the sagas to complete")
        end = max(durable, db.one(f"SELECT max(updated_at) {done}"))
        db.sql("DROP TABLE started")
        return [(end - start).total_seconds()]

    yield run


@contextlib.contextmanager
def dbos(db: Database, url: str) -> Iterator[Engine]:
    # Our executors do not wait for the flush between local steps, but a command waits for it.
    with node(db, "dbos.js", RECEIVER=url, PGOPTIONS="" if url else RELAXED) as process:

        def run(count: int, singly: bool) -> list[float]:
            assert process.stdin and process.stdout
            start = time.perf_counter()
            print(count, 1 if singly else DBOS_CONCURRENCY, file=process.stdin, flush=True)
            each = json.loads(process.stdout.readline())
            seconds = time.perf_counter() - start
            check("completed workflows", len(each), count)
            return [milliseconds / 1e3 for milliseconds in each] if singly else [seconds]

        yield run


def expect_effects(db: Database, count: int) -> None:
    """Each saga has had each step once."""
    db.expect(
        f"""SELECT ARRAY[count(*), count(*) FILTER (WHERE steps = {STEPS})]
            FROM (SELECT count(*) FROM effects GROUP BY order_id) s(steps)""",
        [count, count],
    )
    db.sql("TRUNCATE effects")


@contextlib.contextmanager
def local(engine: Opener, db: Database) -> Iterator[Trial]:
    db.sql(STEP)
    with engine(db, "") as run:

        def trial(count: int) -> Figures:
            [seconds] = run(count, False)
            expect_effects(db, count)
            singles = min(count, 200)
            milliseconds = [1e3 * seconds for seconds in run(singles, True)]
            expect_effects(db, singles)
            return {"sagas/s": count / seconds} | percentiles(milliseconds)

        yield trial


@contextlib.contextmanager
def over_http(engine: Opener, db: Database) -> Iterator[Trial]:
    with nginx(db.server) as receiver, engine(db, receiver.url) as run:

        def trial(count: int) -> Figures:
            [seconds] = run(count, False)
            receiver.arrivals(count * STEPS)
            return {"sagas/s": count / seconds}

        yield trial


@contextlib.contextmanager
def bare_loop(db: Database) -> Iterator[Trial]:
    db.sql(STEP + BARE_LOOP)
    # Executors commit in the same way.
    db.sql("SET synchronous_commit = off; SET enable_seqscan = off")

    def trial(count: int) -> Figures:
        seconds = db.timed(f"CALL run_all({count})")
        expect_effects(db, count)
        return {"sagas/s": count / seconds}

    yield trial


LOCAL = [
    Case(OURS, "ours", 15_000, partial(local, ours)),
    Case(BARE, "baseline", 15_000, bare_loop),
    Case(DBOS, "product", 1_000, partial(local, dbos)),
]
OVER_HTTP = [
    Case(OURS, "ours", 6_000, partial(over_http, ours)),
    Case(DBOS, "product", 1_000, partial(over_http, dbos)),
]
