"""What one message adds to a business insert."""

import re
from functools import partial

from common import DATABASE, PAYLOAD, Database, Figures, medians, print_table
from devcluster import Server

CLIENTS = 8
TRANSACTIONS = 20_000  # for each client
BULK_ROWS = 200_000

TABLES = """
CREATE TABLE orders (
    id bigserial PRIMARY KEY, customer_id int, status text, total numeric, currency text,
    note text, created_at timestamptz DEFAULT now());
CREATE TABLE hand_outbox (
    id bigserial PRIMARY KEY, created_at timestamptz NOT NULL DEFAULT now(),
    status smallint NOT NULL DEFAULT 0, topic text, key text, payload jsonb);
CREATE INDEX ON hand_outbox (created_at, id) WHERE status = 0;
"""

TRIGGER = """
CREATE FUNCTION to_outbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO hand_outbox (topic, key, payload) VALUES ('orders.insert', NEW.id, to_jsonb(NEW));
    RETURN NULL;
END $$;
CREATE TRIGGER to_outbox AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION to_outbox();
"""

INSERT = """INSERT INTO orders (customer_id, status, total, currency, note)
    SELECT 98765, 'APPROVAL_PENDING', 149.95, 'EUR', 'Please ring the bell twice, thank you'
    {rows}"""

# Set-up, a statement around the insert, and the relation in which the messages end up.
METHODS = {
    "no message": ("", "{insert}", None),
    "insert into an outbox table": (
        "",
        "WITH o AS ({insert} RETURNING id) INSERT INTO hand_outbox (topic, key, payload) "
        "SELECT 'order.created', id, {payload} FROM o",
        "hand_outbox",
    ),
    "`outbox.publish`": (
        "",
        "WITH o AS ({insert} RETURNING id) "
        "SELECT count(outbox.publish('order.created', {payload}, id::text)) FROM o",
        "outbox.messages",
    ),
    "PL/pgSQL trigger into that table": (TRIGGER, "{insert}", "hand_outbox"),
    "`outbox.capture`": ("SELECT outbox.capture('orders')", "{insert}", "outbox.messages"),
}


def measure(method: str, db: Database) -> Figures:
    setup, statement, messages = METHODS[method]
    db.sql(TABLES + setup)
    db.sql(f"ALTER DATABASE {DATABASE} SET synchronous_commit = off")

    single = statement.format(insert=INSERT.format(rows=""), payload=PAYLOAD)
    script = db.server.write_file("append.sql", single.replace("\n", " "))
    options = ["-n", "-Mprepared", f"-c{CLIENTS}", "-j2", f"-t{TRANSACTIONS}", f"-f{script}"]
    start = db.one("SELECT pg_current_wal_insert_lsn()")
    report = db.server.run("pgbench", *options, dbname=DATABASE)
    wal = db.one(f"SELECT pg_current_wal_insert_lsn() - '{start}'")
    rate = float(re.findall(r"tps = ([\d.]+)", report)[0])

    rows = f"FROM generate_series(1, {BULK_ROWS})"
    bulk = db.timed(statement.format(insert=INSERT.format(rows=rows), payload=PAYLOAD))
    if messages:
        db.expect(f"SELECT count(*) FROM {messages}", CLIENTS * TRANSACTIONS + BULK_ROWS)
    return {
        "µs a transaction": 1e6 / rate,
        "µs in bulk": 1e6 * bulk / BULK_ROWS,
        "WAL bytes a transaction": float(wal) / (CLIENTS * TRANSACTIONS),
    }


def run(server: Server, rounds: int) -> None:
    rows = medians(server, rounds, {method: partial(measure, method) for method in METHODS})
    base = rows.pop("no message")
    added = {name: {key: row[key] - base[key] for key in row} for name, row in rows.items()}
    print_table("Added to an insert", added)
