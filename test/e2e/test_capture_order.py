"""A consumer can rebuild a table from its events, whatever else changes the rows meanwhile."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors


def primary_key(row):
    return row["id"], row.get("part")


def assert_rebuilds(db, *, by_key=False):
    """Replays the log strictly: each event must start from the row as the last one left it."""
    table = {}
    order = "md5(key), seq" if by_key else "seq"
    for old, new in db.sql(
        f"SELECT payload->'old', payload->'new' FROM outbox.messages ORDER BY {order}"
    ):
        if old:
            assert table.pop(primary_key(old)) == old
        if new:
            assert primary_key(new) not in table
            table[primary_key(new)] = new
    rows = db.column("SELECT to_jsonb(t) FROM t")
    assert sorted(table.values(), key=str) == sorted(rows, key=str)


def assert_rows_end_right(db):
    """For a capture that leaves changes out: no row is overwritten by one that had its key."""
    table = {}
    for old, new in db.sql(
        "SELECT payload->'old', payload->'new' FROM outbox.messages ORDER BY seq"
    ):
        if old:
            table.pop(primary_key(old), None)
        if new:
            table[primary_key(new)] = new
    rows = db.column("SELECT to_jsonb(t) FROM t")
    assert [table.get(primary_key(row)) for row in rows] == rows


def add_trigger(db, when, body, name="again"):
    db.sql(f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
                   AS $$BEGIN {body}; RETURN NEW; END$$;
               CREATE TRIGGER {name} {when} EXECUTE FUNCTION {name}()""")


@pytest.fixture
def t(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int); SELECT outbox.capture('t');
              INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)""")
    return db


@pytest.mark.parametrize(
    ("when", "body", "statement"),
    [
        pytest.param(
            "AFTER INSERT ON t FOR EACH ROW",
            "UPDATE t SET n = n + 1 WHERE id = NEW.id",
            "INSERT INTO t VALUES (4, 0), (5, 0)",
            id="the same row",
        ),
        pytest.param(
            "AFTER UPDATE ON t FOR EACH ROW WHEN (NEW.n < 4)",
            "UPDATE t SET n = n + 1",
            "UPDATE t SET n = 1",
            id="other rows, recursively",
        ),
        pytest.param(
            "AFTER DELETE ON t FOR EACH ROW WHEN (OLD.id = 1)",
            "INSERT INTO t VALUES (3, 9)",
            "DELETE FROM t",
            id="a deleted key comes back",
        ),
        pytest.param(
            "AFTER DELETE ON t FOR EACH ROW",
            "UPDATE t SET id = OLD.id WHERE id = 3",
            "DELETE FROM t WHERE id = 1",
            id="another row takes a deleted key",
        ),
        pytest.param(
            "AFTER UPDATE ON t FOR EACH ROW",
            "INSERT INTO t VALUES (OLD.id, NEW.id)",
            "UPDATE t SET id = id + 10",
            id="a new row takes a former key",
        ),
        pytest.param(
            "BEFORE UPDATE ON t FOR EACH ROW",
            "UPDATE t SET id = id + 10 WHERE id = NEW.id",
            "UPDATE t SET id = 2 WHERE id = 1",
            id="a row makes way for a changed key",
        ),
        pytest.param(
            "BEFORE INSERT ON t FOR EACH ROW",
            "UPDATE t SET n = -1 WHERE id = NEW.id; DELETE FROM t WHERE id = NEW.id",
            "INSERT INTO t VALUES (1, 7), (4, 7), (4, 8)",
            id="an insert replaces",
        ),
        pytest.param(
            "AFTER UPDATE ON t FOR EACH ROW WHEN (NEW.n = 1)",
            "UPDATE t SET n = n + 10; BEGIN DELETE FROM t; RAISE 'no'; "
            "EXCEPTION WHEN raise_exception THEN END",
            "UPDATE t SET n = 1",
            id="part is rolled back",
        ),
    ],
)
def test_a_trigger_changes_rows_again(t, when, body, statement):
    add_trigger(t, when, body)
    t.sql(statement)
    assert_rebuilds(t)


def test_a_function_changes_rows_that_its_query_has_just_written(t):
    t.sql("""CREATE FUNCTION touch(i int) RETURNS void
                 LANGUAGE sql AS 'UPDATE t SET n = n + 1 WHERE id = i';
             WITH new AS (INSERT INTO t VALUES (4, 0), (5, 0) RETURNING id)
             SELECT touch(id) FROM new""")
    assert t.one("SELECT n FROM t WHERE id = 5") == 1
    assert_rebuilds(t)


def test_a_function_reuses_keys_that_its_query_has_just_changed(t):
    t.sql("""CREATE FUNCTION refill(i int) RETURNS void
                 LANGUAGE sql AS 'INSERT INTO t VALUES (i - 10, 9)';
             UPDATE t SET id = id + 10 RETURNING refill(id)""")
    assert t.one("SELECT count(*) FROM t") == 6
    assert_rebuilds(t)


def test_a_row_makes_way_for_a_key_that_a_cascade_changes(t):
    t.sql("""CREATE TABLE parent (id int PRIMARY KEY);
             INSERT INTO parent VALUES (1), (2), (3);
             ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent
                 ON UPDATE CASCADE DEFERRABLE INITIALLY DEFERRED""")
    add_trigger(t, "BEFORE UPDATE ON t FOR EACH ROW", "DELETE FROM t WHERE id = NEW.id")
    with t.transaction():
        t.sql("INSERT INTO t VALUES (4, 4)")
        t.sql("UPDATE parent SET id = 4 WHERE id = 1")
    assert t.sql("SELECT * FROM t WHERE id IN (1, 4)") == [(4, 0)]
    assert_rebuilds(t)


def test_an_insert_replaces_a_row_and_is_changed_again(t):
    add_trigger(t, "BEFORE INSERT ON t FOR EACH ROW", "DELETE FROM t WHERE id = NEW.id", "replace")
    add_trigger(t, "AFTER INSERT ON t FOR EACH ROW", "UPDATE t SET n = n + 1 WHERE id = NEW.id")
    t.sql("INSERT INTO t VALUES (1, 7), (4, 7), (4, 8), (4, 9)")
    assert_rebuilds(t)


NO_DELETES = "operations => '{insert, update}'"


@pytest.mark.parametrize("leaving_out", [NO_DELETES, "condition => 'new.id IS NOT NULL'"])
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET id = 4, n = 7 WHERE id = 1",
        "UPDATE t SET id = 4, n = 7 WHERE id = 1 RETURNING touch(id)",
        "INSERT INTO t VALUES (4, 7) RETURNING touch(id)",
    ],
)
def test_a_row_takes_a_key_whose_deletion_is_not_captured(t, leaving_out, statement):
    t.sql(f"SELECT outbox.capture('t', {leaving_out})")
    t.sql("""CREATE FUNCTION touch(i int) RETURNS void
                 LANGUAGE sql AS 'UPDATE t SET n = n WHERE id = i'""")
    add_trigger(
        t,
        "BEFORE INSERT OR UPDATE ON t FOR EACH ROW WHEN (NEW.n = 7 AND pg_trigger_depth() = 0)",
        "IF OLD.id IS DISTINCT FROM 4 THEN "
        "UPDATE t SET n = -1 WHERE id = 4; DELETE FROM t WHERE id = 4; END IF",
    )
    with t.transaction():
        t.sql("INSERT INTO t VALUES (4, 0)")
        t.sql(statement)
    assert t.one("SELECT n FROM t WHERE id = 4") == 7
    assert_rows_end_right(t)


# Before and after each row, and in RETURNING, it writes at random to a few keys.
MEDDLE = """
CREATE FUNCTION meddle() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    a int := random() * 7;
    b int := random() * 7;
BEGIN
    IF random() < 0.25 * pg_trigger_depth() THEN
        RETURN;
    END IF;
    CASE floor(random() * 5)
        WHEN 0 THEN DELETE FROM t WHERE id = a;
        WHEN 1 THEN UPDATE t SET n = nextval('n') WHERE id IN (a, b);
        WHEN 2 THEN UPDATE t SET id = b WHERE id = a;
        WHEN 3 THEN UPDATE t SET id = b WHERE id = a RETURNING 0, meddle() INTO a;
        ELSE INSERT INTO t VALUES (a, nextval('n')) RETURNING 0, meddle() INTO a;
    END CASE;
    IF random() < 0.1 THEN
        RAISE unique_violation;
    END IF;
EXCEPTION WHEN unique_violation OR triggered_data_change_violation THEN
END $$"""


def let_triggers_meddle(db):
    if db.one("SHOW debug_assertions") == "on":
        pytest.skip("these writes fail an assertion in heap_update(), also without the extension")
    db.sql(f"CREATE SEQUENCE n; SELECT setseed(0.5); {MEDDLE}")
    for when in "BEFORE", "AFTER":
        add_trigger(
            db,
            f"{when} INSERT OR UPDATE OR DELETE ON t FOR EACH ROW",
            "PERFORM meddle(); RETURN coalesce(NEW, OLD)",
            f"{when}_row",
        )


@pytest.mark.parametrize("split", [False, True])
def test_keys_that_nested_statements_reuse_at_random_can_be_replayed(t, split):
    t.sql("SELECT outbox.capture('t', split_key_changes => %s)", [split])
    let_triggers_meddle(t)
    t.sql("SELECT meddle() FROM generate_series(1, 2000)")
    assert t.one("SELECT count(*) FROM outbox.messages") > 1000
    assert_rebuilds(t)


def test_versions_that_take_a_key_at_random_stay_in_order_without_deletes(t):
    t.sql(f"ALTER TABLE t ADD written serial; SELECT outbox.capture('t', {NO_DELETES})")
    let_triggers_meddle(t)
    stamp = "NEW.written := nextval('t_written_seq')"
    add_trigger(t, "BEFORE UPDATE OR INSERT ON t FOR EACH ROW", stamp, "last_of_all")
    for _ in range(30):
        t.sql("SELECT meddle() FROM generate_series(1, 500)")
    by_key = t.column("""SELECT array_agg((payload #>> '{new, written}')::int ORDER BY seq)
                         FROM outbox.messages WHERE payload -> 'new' ? 'written' GROUP BY key""")
    assert sum(map(len, by_key)) > 5000
    assert all(versions == sorted(versions) for versions in by_key)


def test_a_copy_whose_events_outgrow_memory_stays_in_order(t):
    add_trigger(
        t,
        "AFTER INSERT ON t FOR EACH ROW",
        "BEGIN UPDATE t SET n = 1 WHERE id = NEW.id + 1; EXCEPTION WHEN raise_exception THEN END",
    )
    t.sql("SET work_mem = '64kB'")
    with t.transaction():
        with t.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("".join(f"{i}\t0\n" for i in range(4, 2004)))
        assert t.one("SELECT count(*) FROM outbox.pending()") == 3999
    assert_rebuilds(t)


def test_rows_that_were_copied_frozen_stay_in_order(t):
    add_trigger(t, "AFTER INSERT ON t FOR EACH ROW", "DELETE FROM t WHERE id = 5")
    with t.transaction():
        t.sql("DELETE FROM t; TRUNCATE t")
        with t.cursor().copy("COPY t FROM STDIN (FREEZE)") as copy:
            copy.write("4\t0\n5\t0\n")
    assert_rebuilds(t)


def test_a_statement_that_fails_leaves_no_held_event_behind(t):
    add_trigger(t, "AFTER INSERT ON t FOR EACH ROW", "UPDATE t SET n = 1 / n WHERE id = NEW.id")
    with t.transaction():
        with pytest.raises(errors.DivisionByZero), t.transaction():
            t.sql("INSERT INTO t VALUES (4, -2), (5, 0)")
        t.sql("INSERT INTO t VALUES (6, 2)")
    assert_rebuilds(t)


WRITES = [
    "INSERT INTO t VALUES ({a}, {p}, {b}) ON CONFLICT (id, part) DO UPDATE SET n = t.n + 1",
    "INSERT INTO t SELECT i, {p}, 0 FROM generate_series({a}, {a} + 3) i ON CONFLICT DO NOTHING",
    "UPDATE t SET n = n + {b} WHERE id BETWEEN {a} AND {a} + 3",
    "UPDATE t SET id = {b} WHERE id = {a}",
    "UPDATE t SET part = {p} WHERE id = {a}",
    "DELETE FROM t WHERE id = {a}",
    """MERGE INTO t USING (VALUES ({a})) s (id) ON t.id = s.id AND part = {p}
       WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, {p}, 0)""",
]
CONFLICTS = (errors.UniqueViolation, errors.DeadlockDetected, errors.SerializationFailure)


def write_at_random(session, rng):
    for _ in range(60):
        with session.transaction(force_rollback=rng.random() < 0.1):
            for write in rng.choices(WRITES, k=rng.randint(1, 4)):
                undo = rng.random() < 0.1
                query = write.format(a=rng.randrange(30), b=rng.randrange(30), p=rng.randrange(2))
                with contextlib.suppress(*CONFLICTS), session.transaction(force_rollback=undo):
                    session.sql(query)


@pytest.mark.parametrize(("seed", "split"), [(1, False), (2, False), (3, True), (4, True)])
def test_random_concurrent_writes_can_be_replayed(db, seed, split):
    db.sql("""CREATE TABLE t (id int, part int, n int, PRIMARY KEY (id, part))
                  PARTITION BY LIST (part);
              CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
              CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)""")
    db.sql("SELECT outbox.capture('t', split_key_changes => %s)", [split])
    add_trigger(
        db,
        "AFTER INSERT OR UPDATE ON t FOR EACH ROW WHEN (NEW.n % 3 = 0)",
        "UPDATE t SET n = n + 1 WHERE id IN (NEW.id, NEW.id + 1) AND n % 3 < 2",
    )
    sessions = [db.connect(options="-c deadlock_timeout=5ms") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_at_random, sessions, [random.Random(seed * 4 + i) for i in range(4)]))

    assert db.one("SELECT count(*) FROM outbox.messages") > 500
    assert_rebuilds(db)
    if split:
        assert_rebuilds(db, by_key=True)
