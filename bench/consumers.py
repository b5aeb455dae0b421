"""Consumers that are inside the database or connected to it: NOTIFY, pull and handlers."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from common import OURS, PAYLOAD, Case, Database, Figures, Trial, check, numbers
from relay import await_delivery, commit_backlog
from senders import node, ours

NOTIFY = "NOTIFY"
PULL = "pull, 1,000 at a time"
PULL_JSON = "pull as `json`, 1,000 at a time"
LOOP = "`SKIP LOCKED` loop, one session"
LOOPS = "`SKIP LOCKED` loop, a session for each executor"

HANDLER = """
CREATE TABLE handled (id uuid, order_id bigint);
CREATE FUNCTION handle(m outbox.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO handled VALUES (m.id, (m.payload ->> 'order_id')::bigint);
END $$;
"""

# The handler's work by hand, in transactions of the handler's size.
SKIP_LOCKED_LOOP = """
CREATE TABLE queue (n bigserial PRIMARY KEY, id uuid DEFAULT gen_random_uuid(), payload jsonb);
CREATE PROCEDURE drain() LANGUAGE plpgsql AS $$
DECLARE
    m record;
BEGIN
    LOOP
        FOR m IN DELETE FROM queue
                 WHERE ctid = ANY (ARRAY(SELECT ctid FROM queue ORDER BY n LIMIT 500
                                         FOR UPDATE SKIP LOCKED))
                 RETURNING *
        LOOP
            INSERT INTO handled VALUES (m.id, (m.payload ->> 'order_id')::bigint);
        END LOOP;
        EXIT WHEN NOT FOUND;
        COMMIT;
    END LOOP;
END $$;
"""

PGQ = """
CREATE EXTENSION pgq;
SELECT pgq.create_queue('q'), pgq.register_consumer('q', 'c');
"""


@contextlib.contextmanager
def notify(db: Database) -> Iterator[Trial]:
    """The listener is in Node.js, since Python could not keep up."""
    db.sql("SELECT outbox.subscribe('s', '*', outbox.notify('orders'))")
    with node(db, "listen.js") as listener:

        def trial(count: int) -> Figures:
            assert listener.stdin and listener.stdout
            print(count, file=listener.stdin, flush=True)
            commit_backlog(db, ours(), count)
            start = time.perf_counter()
            check("different ids heard", int(listener.stdout.readline()), count)
            return {"messages/s": count / (time.perf_counter() - start)}

        yield trial


def fetch(db: Database, query: str) -> list[bytes]:
    """Has whole rows sent to the client, where Python only picks the first column."""
    result = db.connection.pgconn.exec_(query.encode())
    check(query, result.error_message, b"")
    return [result.get_value(row, 0) or b"" for row in range(result.ntuples)]


@contextlib.contextmanager
def pull(db: Database, poll: str = "poll") -> Iterator[Trial]:
    db.sql("SELECT outbox.subscribe('s', '*', outbox.pull())")
    query = f"SELECT id, topic, key, payload FROM outbox.{poll}('s', 1000, '1 min')"

    def trial(count: int) -> Figures:
        commit_backlog(db, ours(), count)
        seen: list[bytes] = []
        start = time.perf_counter()
        while len(seen) < count:
            ids = fetch(db, query)
            db.expect(f"SELECT outbox.ack('s', '{{{b','.join(ids).decode()}}}')", len(ids) or None)
            seen += ids
        seconds = time.perf_counter() - start
        check("different ids pulled", len(set(seen)), count)
        return {"messages/s": count / seconds}

    yield trial


@contextlib.contextmanager
def pgq(db: Database) -> Iterator[Trial]:
    """The ticks, which its daemon would make, are made beforehand and cost it nothing."""
    db.sql(PGQ)

    def trial(count: int) -> Figures:
        for first in range(0, count, 1000):
            rows = numbers(min(1000, count - first))
            db.sql(f"SELECT count(pgq.insert_event('q', 'order', {PAYLOAD}::text)) FROM {rows}")
            db.sql("SELECT pgq.force_tick('q'), pgq.ticker('q')")
        db.sql("ANALYZE")
        seen: list[bytes] = []
        start = time.perf_counter()
        while batch := db.one("SELECT pgq.next_batch('q', 'c')"):
            seen += fetch(db, f"SELECT ev_id, ev_type, ev_data FROM pgq.get_batch_events({batch})")
            db.sql(f"SELECT pgq.finish_batch({batch})")
        seconds = time.perf_counter() - start
        check("different ids pulled", len(set(seen)), count)
        return {"messages/s": count / seconds}

    yield trial


def expect_handled_once(db: Database, count: int) -> None:
    db.expect("SELECT ARRAY[count(*), count(DISTINCT id)] FROM handled", [count, count])
    db.sql("TRUNCATE handled")


@contextlib.contextmanager
def handler(db: Database) -> Iterator[Trial]:
    db.sql(HANDLER + "SELECT outbox.subscribe('s', '*', outbox.handler('handle'))")

    def trial(count: int) -> Figures:
        commit_backlog(db, ours(), count)
        start = time.perf_counter()
        await_delivery(db)
        seconds = time.perf_counter() - start
        expect_handled_once(db, count)
        return {"messages/s": count / seconds}

    yield trial


@contextlib.contextmanager
def skip_locked_loop(many: bool, db: Database) -> Iterator[Trial]:
    db.sql(HANDLER + SKIP_LOCKED_LOOP)
    wanted = int(db.one("SHOW outbox_saga.max_executors")) if many else 1
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(wanted) as threads:
        sessions = [stack.enter_context(db.session()) for _ in range(wanted)]
        for session in sessions:
            # Executors commit in the same way.
            session.sql("SET synchronous_commit = off; SET enable_seqscan = off; SET jit = off")

        def trial(count: int) -> Figures:
            db.sql("TRUNCATE queue")
            db.sql(f"INSERT INTO queue (payload) SELECT {PAYLOAD} FROM {numbers(count)}")
            db.sql("ANALYZE queue")
            start = time.perf_counter()
            list(threads.map(lambda session: session.sql("CALL drain()"), sessions))
            seconds = time.perf_counter() - start
            expect_handled_once(db, count)
            return {"messages/s": count / seconds}

        yield trial


CONNECTED = [
    Case(NOTIFY, "ours", 300_000, notify),
    Case(PULL, "ours", 300_000, pull),
    Case(PULL_JSON, "ours", 300_000, partial(pull, poll="poll_json")),
    Case("PgQ, 1,000 at a time", "product", 100_000, pgq),
]
HANDLERS = [
    Case(OURS, "ours", 300_000, handler),
    Case(LOOP, "baseline", 200_000, partial(skip_locked_loop, False)),
    Case(LOOPS, "baseline", 200_000, partial(skip_locked_loop, True)),
]
