"""What one message adds to a business insert.

The difference is a few microseconds, less than a machine drifts from one second to the next.  So
all methods share one run of pgbench, which picks one at random for each transaction.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from common import (
    CASE_LIMIT,
    PAYLOAD,
    Bench,
    Database,
    Figures,
    Role,
    Row,
    Rows,
    fresh_database,
    progress,
)
from senders import HAND_OUTBOX

TRANSACTIONS = 25_000  # of each method
WAL_TRANSACTIONS = 2_000
BULK_ROWS = 20_000
BULK_STATEMENTS = 11

# A transaction that took longer than so many medians was interrupted, and counts as that long.
STALL = 10

ORDERS = """
CREATE TABLE orders (
    id bigserial PRIMARY KEY, customer_id int, status text, total numeric, currency text,
    note text, created_at timestamptz DEFAULT now());
"""

INSERT = """INSERT INTO orders (customer_id, status, total, currency, note)
    SELECT 98765, 'APPROVAL_PENDING', 149.95, 'EUR', 'Please ring the bell twice, thank you'"""

TRIGGER = """
CREATE FUNCTION to_outbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @.hand_outbox (topic, key, payload) VALUES ('orders.insert', NEW.id, to_jsonb(NEW));
    RETURN NULL;
END $$;
CREATE TRIGGER to_outbox AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION to_outbox();
"""

PGQ = "CREATE EXTENSION IF NOT EXISTS pgq; SELECT pgq.create_queue('@');"
PGQ_IDS = """SELECT ev_id FROM pgq.event_template
             WHERE tableoid = pgq.current_event_table('@')::regclass"""


@dataclass(frozen=True)
class Method:
    """In its SQL, @ stands for a schema of its own."""

    name: str
    role: Role
    setup: str = ""
    # What follows the insert, which is known to it as o(id).
    then: str = ""
    # A query for the ids of its messages.
    ids: str = ""

    def statement(self, rows: str = "") -> str:
        insert = f"{INSERT} {rows}".replace("orders", "@.orders")
        then = self.then
        if rows and then.startswith("SELECT"):
            then = f"SELECT count(id) FROM ({then}) m(id)"
        return f"WITH o AS ({insert} RETURNING id) {then}" if then else insert


NOTHING = Method("no message", "baseline")
PUBLISH = Method(
    "`outbox.publish`",
    "ours",
    then=f"SELECT outbox.publish('order.created', {PAYLOAD}, id::text) FROM o",
    ids="SELECT id FROM outbox.messages WHERE topic = 'order.created'",
)
# It takes the same arguments, and only counts the nulls among them.
IDLE_CALL = Method(
    "the same query, with `num_nulls` for `outbox.publish`",
    "baseline",
    then=PUBLISH.then.replace("outbox.publish", "num_nulls"),
)
PLAIN_INSERT = Method(
    "insert into an outbox table",
    "baseline",
    HAND_OUTBOX,
    f"INSERT INTO @.hand_outbox (topic, key, payload) SELECT 'order.created', id, {PAYLOAD} FROM o",
    "SELECT id FROM @.hand_outbox",
)
PGQ_INSERT = Method(
    "PgQ `insert_event`",
    "product",
    PGQ,
    f"SELECT pgq.insert_event('@', 'order.created', {PAYLOAD}::text) FROM o",
    PGQ_IDS,
)
CAPTURE = Method(
    "`outbox.capture`",
    "ours",
    "SELECT outbox.capture('orders', 'orders')",
    ids="SELECT id FROM outbox.messages WHERE topic = 'orders.insert'",
)
PLAIN_TRIGGER = Method(
    "PL/pgSQL trigger into an outbox table",
    "baseline",
    HAND_OUTBOX + TRIGGER,
    ids="SELECT id FROM @.hand_outbox",
)
PGQ_TRIGGER = Method(
    "PgQ `jsontriga`",
    "product",
    PGQ
    + "CREATE TRIGGER q AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION pgq.jsontriga('@')",
    ids=PGQ_IDS,
)
METHODS = [PUBLISH, IDLE_CALL, PLAIN_INSERT, PGQ_INSERT, CAPTURE, PLAIN_TRIGGER, PGQ_TRIGGER]


def own(n: int, sql: str) -> str:
    return sql.replace("@", f"method_{n}")


def wal_position(db: Database) -> float:
    return float(db.one("SELECT pg_current_wal_insert_lsn() - '0/0'"))


def microseconds_each(db: Database, statements: list[str], count: int) -> list[float]:
    prefix = db.server.directory / "transactions"
    db.pgbench(statements, f"-t{count * len(statements)}", "--log", f"--log-prefix={prefix}")
    times = defaultdict(list)
    for log in prefix.parent.glob(f"{prefix.name}.*"):
        for line in log.read_text().splitlines():
            _, _, microseconds, script, *_ = line.split()
            times[int(script)].append(int(microseconds))
        log.unlink()
    limits = [STALL * statistics.median(times[n]) for n in range(len(statements))]
    return [statistics.fmean(min(t, limit) for t in times[n]) for n, limit in enumerate(limits)]


def measure(bench: Bench, db: Database, methods: list[Method]) -> list[Figures]:
    for n, method in enumerate(methods):
        db.sql(own(n, f"CREATE SCHEMA @; SET search_path = @; {ORDERS} {method.setup}"))
    # The wait for the flush is the same for all, and would drown the difference.
    db.sql(f"ALTER DATABASE {db.name} SET synchronous_commit = off")
    db.sql("SET synchronous_commit = off")

    singles = [own(n, method.statement()) for n, method in enumerate(methods)]
    each = microseconds_each(db, singles, bench.scaled(TRANSACTIONS, least=100))

    wal = []
    count = bench.scaled(WAL_TRANSACTIONS)
    for statement in singles:
        before = wal_position(db)
        db.pgbench([statement], f"-t{count}")
        wal.append((wal_position(db) - before) / count)

    bulk, bulk_wal = defaultdict(list), defaultdict(list)
    count = bench.scaled(BULK_ROWS)
    for _ in range(BULK_STATEMENTS):
        for n, method in enumerate(methods):
            before = wal_position(db)
            seconds = db.timed(own(n, method.statement(f"FROM generate_series(1, {count})")))
            bulk[n].append(1e6 * seconds / count)
            bulk_wal[n].append((wal_position(db) - before) / count)

    for n, method in enumerate(methods):
        if method.ids:
            orders = db.one(own(n, "SELECT count(*) FROM @.orders"))
            db.expect(own(n, f"SELECT count(DISTINCT id) FROM ({method.ids}) m(id)"), orders)
    return [
        {
            "µs a transaction": each[n],
            "µs in bulk": statistics.median(bulk[n]),
            "WAL bytes a transaction": wal[n],
            "WAL bytes in bulk": statistics.median(bulk_wal[n]),
        }
        for n in range(len(methods))
    ]


def run(bench: Bench) -> Rows:
    methods = [method for method in METHODS if bench.takes(method.name, method.role)]
    rows = {method.name: Row(method.role, []) for method in methods}
    for n in range(bench.rounds):
        with bench.attempt(f"round {n + 1}", 2 * CASE_LIMIT), fresh_database(bench.server) as db:
            base, *others = measure(bench, db, [NOTHING, *methods])
            progress(NOTHING.name, base)
            for method, figures in zip(methods, others, strict=True):
                added = {name: figures[name] - base[name] for name in base}
                rows[method.name].runs.append(added)
                progress(method.name, added)
    return {name: row for name, row in rows.items() if row.runs}
