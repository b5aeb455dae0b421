"""How fast a backlog drains, and how soon a message arrives."""

import socket
import threading
import time
from functools import partial

from common import PAYLOAD, Database, Figures, medians, percentiles, print_table
from devcluster import Server
from nginx import Nginx, nginx

MESSAGES = 300_000
KEYS = 10_000
LATENCY_MESSAGES = 300
LATENCY_SPACING = 0.01

HANDLER = """
CREATE TABLE handled (id uuid, order_id bigint);
CREATE FUNCTION handle(m outbox.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO handled VALUES (m.id, (m.payload ->> 'order_id')::bigint);
END $$;
"""

# The same work as the handler, by hand.
SKIP_LOCKED_LOOP = f"""
CREATE TABLE queue (n bigserial PRIMARY KEY, id uuid DEFAULT gen_random_uuid(), payload jsonb);
INSERT INTO queue (payload) SELECT {PAYLOAD} FROM generate_series(1, {MESSAGES});
ANALYZE queue;
CREATE PROCEDURE drain() LANGUAGE plpgsql AS $$
DECLARE
    m record;
BEGIN
    LOOP
        FOR m IN DELETE FROM queue
                 WHERE n = ANY (ARRAY(SELECT n FROM queue ORDER BY n LIMIT 500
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


def make_backlog(db: Database, destination: str) -> None:
    db.sql(f"SELECT outbox.subscribe('s', '*', {destination}), outbox.pause('s')")
    db.sql(f"""SELECT count(outbox.publish('order.created', {PAYLOAD}, mod(n, {KEYS})::text))
               FROM generate_series(1, {MESSAGES}) n""")


def drain(db: Database) -> Figures:
    start = time.perf_counter()
    db.sql("SELECT outbox.resume('s')")
    db.expect("SELECT outbox.wait('s', '10 min')", True)
    return {"messages/s": MESSAGES / (time.perf_counter() - start)}


def http(receiver: Nginx, batch_size: int, db: Database) -> Figures:
    make_backlog(db, f"outbox.http('{receiver.url}', batch_size => {batch_size})")
    before = receiver.requests()
    figures = drain(db)
    if receiver.requests() - before < MESSAGES / batch_size:
        raise RuntimeError("the receiver had too few requests")
    return figures


def notify(db: Database) -> Figures:
    """psql is the listener, since Python could not keep up."""
    make_backlog(db, "outbox.notify('orders')")
    script = "LISTEN orders; \n SELECT outbox.resume('s'); \n SELECT outbox.wait('s', '10 min');"
    path = db.server.write_file("listen.sql", script)
    start = time.perf_counter()
    heard = db.server.run("psql", "-Xq", f"-f{path}", dbname=db.connection.info.dbname)
    seconds = time.perf_counter() - start
    if heard.count("order.created") != MESSAGES:
        raise RuntimeError("the listener missed notifications")
    return {"messages/s": MESSAGES / seconds}


def pull(db: Database) -> Figures:
    make_backlog(db, "outbox.pull()")
    db.sql("SELECT outbox.resume('s')")
    start = time.perf_counter()
    count = 0
    while taken := db.one("SELECT outbox.ack('s', ARRAY(SELECT id FROM outbox.poll('s', 1000)))"):
        count += taken
    return {"messages/s": count / (time.perf_counter() - start)}


def handler(db: Database) -> Figures:
    db.sql(HANDLER)
    make_backlog(db, "outbox.handler('handle')")
    figures = drain(db)
    db.expect("SELECT count(*) FROM handled", MESSAGES)
    return figures


def skip_locked_loop(db: Database) -> Figures:
    db.sql(HANDLER + SKIP_LOCKED_LOOP)
    db.sql("SET synchronous_commit = off")
    seconds = db.timed("CALL drain()")
    db.expect("SELECT count(*) FROM handled", MESSAGES)
    return {"messages/s": MESSAGES / seconds}


def record_arrivals(listener: socket.socket, arrivals: list[float]) -> None:
    """One key means one connection, and a request this small comes in one piece."""
    with listener.accept()[0] as connection:
        while len(arrivals) < LATENCY_MESSAGES and connection.recv(65536):
            arrivals.append(time.perf_counter())
            connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


def latency(db: Database) -> Figures:
    """From before the publishing statement is sent until the request has arrived."""
    arrivals: list[float] = []
    departures: list[float] = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        receiver = threading.Thread(target=record_arrivals, args=(listener, arrivals), daemon=True)
        receiver.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        db.sql(f"SELECT outbox.subscribe('s', '*', outbox.http('{url}'))")
        for _ in range(LATENCY_MESSAGES):
            time.sleep(LATENCY_SPACING)
            departures.append(time.perf_counter())
            db.sql(f"SELECT outbox.publish('order.created', {PAYLOAD}, 'k')")
        receiver.join(30)
    return percentiles([1e3 * (b - a) for a, b in zip(departures, arrivals, strict=True)])


def run(server: Server, rounds: int) -> None:
    with nginx(server) as receiver:
        cases = {
            "HTTP, one POST each": partial(http, receiver, 1),
            "HTTP, batches of 100": partial(http, receiver, 100),
            "NOTIFY": partial(notify),
            "pull, 1,000 at a time": partial(pull),
            "handler": partial(handler),
            "the handler's work in a `SKIP LOCKED` loop": partial(skip_locked_loop),
        }
        print_table("Draining a backlog", medians(server, rounds, cases))
    print_table("Commit to arrival", medians(server, rounds, {"HTTP, 100 a second": latency}))
