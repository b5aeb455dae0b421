"""Which changes outbox.capture publishes, under what names, and who may set it up."""

import psycopg
import pytest
from psycopg import errors


def events(db):
    return db.sql(
        "SELECT topic, key, payload->'old', payload->'new' FROM outbox.messages ORDER BY seq"
    )


def topics(db):
    return [event[:2] for event in events(db)]


def triggers(db):
    return db.sql("""SELECT oid, xmin::text, pg_get_triggerdef(oid) FROM pg_trigger
                     WHERE tgrelid::regclass::text LIKE 'sales%' ORDER BY oid""")


@pytest.fixture
def orders(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, status text, secret text)")
    return db


@pytest.fixture
def sales(db):
    db.sql("""
        CREATE TABLE sales (id int, region text, total int, PRIMARY KEY (id, region))
            PARTITION BY LIST (region);
        CREATE TABLE sales_eu PARTITION OF sales FOR VALUES IN ('eu')""")
    return db


def restored_copy(db, *options):
    copy = db.server.create_database(extension=False)
    dump = db.server.write_file("capture.dump", "")
    db.server.run("pg_dump", "-Fc", "-f", str(dump), *options, db.name)
    db.server.run("pg_restore", "--exit-on-error", "--jobs=2", "-d", copy.name, str(dump))
    return copy


def test_each_operation_publishes_the_old_and_the_new_row(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); SELECT outbox.capture('t')")
    db.sql("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'; DELETE FROM t; TRUNCATE t")
    a, b = {"id": 1, "v": "a"}, {"id": 1, "v": "b"}
    assert db.sql("SELECT topic, key, payload FROM outbox.messages") == [
        (f"t.{op}", key, {"op": op, "schema": "public", "table": "t", "old": old, "new": new})
        for op, key, old, new in [
            ("insert", "1", None, a),
            ("update", "1", a, b),
            ("delete", "1", b, None),
            ("truncate", None, None, None),
        ]
    ]


def test_arguments_choose_topic_key_operations_and_columns(orders):
    orders.sql("""SELECT outbox.capture('orders', 'shop.order', key => '{Status}',
                      operations => '{INSERT," update "}', columns => '{id,status}')""")
    orders.sql("""INSERT INTO orders VALUES (1, 'new', 'x'); UPDATE orders SET secret = 'y';
                  UPDATE orders SET status = 'paid'; DELETE FROM orders; TRUNCATE orders""")
    new, paid = {"id": 1, "status": "new"}, {"id": 1, "status": "paid"}
    assert events(orders) == [
        ("shop.order.insert", "new", None, new),
        ("shop.order.update", "paid", new, paid),
    ]


@pytest.mark.parametrize(
    ("constraint", "arguments", "key"),
    [
        (", PRIMARY KEY (b)", "", 'x"y'),
        (", PRIMARY KEY (b, a) INCLUDE (c)", "", '["x\\"y",1]'),
        (", PRIMARY KEY (a)", ", key => '{}'", None),
        ("", "", None),
    ],
)
def test_key_is_plain_text_or_a_json_array(db, constraint, arguments, key):
    db.sql(f"CREATE TABLE t (a int, b text, c int{constraint})")
    db.sql(f"SELECT outbox.capture('t'{arguments}); INSERT INTO t VALUES (1, 'x\"y', 2)")
    assert topics(db) == [("t.insert", key)]


def test_an_overlong_key_is_hashed(orders):
    orders.sql("SELECT outbox.capture('orders', key => '{status}')")
    orders.sql("INSERT INTO orders VALUES (1, repeat('k', 9000))")
    digest = orders.one("SELECT encode(sha256(repeat('k', 9000)::bytea), 'hex')")
    assert topics(orders) == [("orders.insert", digest)]


def test_upsert_merge_copy_and_cascades_publish_one_event_per_real_change(db):
    db.sql("""CREATE TABLE p (id int PRIMARY KEY, v int);
              CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE);
              SELECT outbox.capture('p'), outbox.capture('c')""")
    with db.cursor().copy("COPY p FROM STDIN") as copy:
        copy.write("1\t0\n2\t0\n")
    db.sql("""
        INSERT INTO c VALUES (9, 1);
        INSERT INTO p VALUES (1, 5) ON CONFLICT DO NOTHING;
        INSERT INTO p VALUES (1, 0), (2, 5), (3, 5) ON CONFLICT (id) DO UPDATE SET v = excluded.v;
        MERGE INTO p USING (VALUES (4)) s (id) ON p.id = s.id
            WHEN NOT MATCHED THEN INSERT VALUES (s.id);
        MERGE INTO p USING (VALUES (1)) s (id) ON p.id = s.id WHEN MATCHED THEN DELETE""")
    assert [" ".join(event) for event in topics(db)] == [
        *("p.insert 1", "p.insert 2", "c.insert 9", "p.update 2"),
        *("p.insert 3", "p.insert 4", "p.delete 1", "c.delete 9"),
    ]


def test_a_changed_key_is_one_update_under_the_new_key(orders):
    orders.sql("INSERT INTO orders VALUES (1); SELECT outbox.capture('orders', columns => '{id}')")
    orders.sql("UPDATE orders SET id = 2")
    assert events(orders) == [("orders.update", "2", {"id": 1}, {"id": 2})]


@pytest.mark.parametrize(("key", "old", "new"), [(None, "1", "2"), (["status"], "new", "paid")])
def test_a_changed_key_can_end_one_row_and_begin_another(orders, key, old, new):
    orders.sql("INSERT INTO orders VALUES (1, 'new')")
    orders.sql("SELECT outbox.capture('orders', key => %s, split_key_changes => true)", [key])
    orders.sql("UPDATE orders SET id = 2, status = 'paid'; UPDATE orders SET secret = 's'")
    assert topics(orders) == [
        ("orders.delete", old),
        ("orders.insert", new),
        ("orders.update", new),
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("status = 'paid' -- comment", ["insert 2", "update 1", "delete 1", "delete 2"]),
        ("NEW.status = 'paid'", ["insert 2", "update 1"]),
        ("old.status IS DISTINCT FROM 'paid'", ["insert 1", "insert 2", "update 1"]),
        ("old IS DISTINCT FROM new AND id = 1 OR false", ["insert 1", "update 1", "delete 1"]),
        ("true OR id = 1", ["insert 1", "insert 2", "update 1", "delete 1", "delete 2"]),
        ("false", []),
    ],
)
def test_condition_picks_rows_through_a_rename_and_a_restore(orders, condition, expected):
    orders.sql("SELECT outbox.capture('orders', condition => %s)", [condition])
    orders.sql("ALTER TABLE orders RENAME status TO state")
    for db in restored_copy(orders, "--schema-only"), orders:
        db.sql("""INSERT INTO orders VALUES (1, 'new'), (2, 'paid');
                  UPDATE orders SET state = 'paid'; DELETE FROM orders""")
        assert [f"{topic[7:]} {key}" for topic, key in topics(db)] == expected


def warnings_of(connection):
    warnings = []
    connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    return warnings


@pytest.mark.parametrize("condition", ["status::int > 5", "is_large(orders => new)"])
def test_a_row_for_which_the_condition_raises_is_written_and_published(orders, condition):
    orders.sql("""CREATE FUNCTION is_large(orders orders) RETURNS bool LANGUAGE sql
                      AS 'SELECT orders.status::int > 5 FROM generate_series(1, 1)'""")
    orders.sql("SELECT outbox.capture('orders', condition => %s)", [condition])
    warnings = warnings_of(orders.conn)
    orders.sql("INSERT INTO orders VALUES (1, '1'), (2, 'x'), (3, '2'), (4, 'y'), (5, '9')")
    assert orders.one("SELECT count(*) FROM orders") == 5
    assert [key for _, key in topics(orders)] == ["2", "4", "5"]
    assert warnings == [
        'could not evaluate the capture condition of table "orders": '
        'invalid input syntax for type integer: "x"'
    ]


@pytest.mark.parametrize(("condition", "cause"), [("id = 1 / 0", "zero"), ("no()", "permission")])
def test_a_condition_that_cannot_even_start_fails_no_write(orders, condition, cause):
    orders.sql("""CREATE FUNCTION no() RETURNS bool RETURN false;
                  REVOKE ALL ON FUNCTION no FROM PUBLIC;
                  CREATE ROLE writer; GRANT INSERT ON orders TO writer""")
    orders.sql("SELECT outbox.capture('orders', condition => %s)", [condition])
    writer = restored_copy(orders, "--schema-only").connect(options="-c role=writer")
    warnings = warnings_of(writer)
    writer.sql("INSERT INTO orders VALUES (1); SET ROLE NONE")
    assert topics(writer) == [("orders.insert", "1")]
    assert cause in warnings[0]


def test_a_cancel_during_the_condition_still_ends_the_statement(orders):
    orders.sql("SELECT outbox.capture('orders', condition => 'pg_sleep(60) IS NULL')")
    with pytest.raises(errors.QueryCanceled):
        orders.connect(options="-c statement_timeout=200").sql("INSERT INTO orders VALUES (1)")


def test_a_condition_takes_no_transaction_ids(orders):
    orders.sql("SELECT outbox.capture('orders', condition => '1 / (id % 3) = 0')")
    with orders.transaction():
        orders.sql("INSERT INTO orders SELECT generate_series(1, 3000)")
        own = orders.one("SELECT pg_current_xact_id()::text::bigint")
    assert len(events(orders)) == 2000

    # Other processes take a few.  The server's cache of subtransactions holds 64.
    assert orders.one("SELECT pg_current_xact_id()::text::bigint") - own < 64


def test_condition_follows_a_partition_whose_columns_differ(sales):
    sales.sql("""SELECT outbox.capture('sales', condition => 'total > coalesce(old.total, 5)');
                 CREATE TABLE sales_us (total int, region text NOT NULL, id int NOT NULL);
                 ALTER TABLE sales ATTACH PARTITION sales_us FOR VALUES IN ('us');
                 INSERT INTO sales VALUES (9, 'us', 1), (1, 'us', 9); UPDATE sales SET total = 3""")
    assert topics(sales) == [("sales.insert", '[1,"us"]'), ("sales.update", '[9,"us"]')]


def test_condition_can_name_a_generated_column(db):
    kind = "VIRTUAL" if db.conn.info.server_version >= 180000 else "STORED"
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) {kind});
               SELECT outbox.capture('t', condition => 'twice = 4');
               INSERT INTO t VALUES (1), (2); DELETE FROM t""")
    assert topics(db) == [("t.insert", "2"), ("t.delete", "2")]


def test_a_column_in_the_condition_cannot_be_dropped_unawares(orders):
    orders.sql("SELECT outbox.capture('orders', condition => 'status > $$a$$')")
    with pytest.raises(errors.DependentObjectsStillExist):
        orders.sql("ALTER TABLE orders DROP status")


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "message"),
    [
        ("NULL", "22004", "source"),
        ("'pg_tables'", "42809", "not a table"),
        ("'orders', ''", "22023", "empty"),
        ("'orders', repeat('t', 250)", "42622", "too long"),
        ("'orders', key => '{nope}'", "42703", "nope"),
        ("'orders', exclude => '{secert}'", "42703", "secert"),
        ("'orders', exclude => '{NULL}'", "22004", "exclude"),
        ("'orders', exclude => '{id}'", "22023", "part of the key"),
        ("'orders', columns => '{}'", "22023", "columns"),
        ("'orders', operations => '{upsert}'", "22023", "upsert"),
        ("'orders', operations => '{}'", "22023", "operations"),
        ("'orders', operations => '{update}', split_key_changes => true", "22023", "split"),
        ("'orders', condition => ''", "42601", "single expression"),
        ("'orders', condition => 'true; DROP TABLE orders'", "42601", "syntax"),
        ("'orders', condition => 'true FROM pg_class'", "42601", "single expression"),
        ("'orders', condition => 'id IN (SELECT 1)'", "0A000", "subquery"),
        ("'orders', condition => 'id'", "42804", "boolean"),
        ("'orders', condition => 'nope'", "42703", "nope"),
    ],
)
def test_mistakes_are_refused_when_declared(orders, arguments, sqlstate, message):
    with pytest.raises(psycopg.Error, match=message) as refusal:
        orders.sql(f"SELECT outbox.capture({arguments})")
    assert refusal.value.sqlstate == sqlstate


def test_capture_can_be_repeated_changed_and_undone(sales):
    declare = "SELECT outbox.capture('sales', exclude => '{total}', condition => 'id > 0')"
    sales.sql(declare)
    before = triggers(sales)
    sales.sql(declare)
    assert triggers(sales) == before

    sales.sql("SELECT outbox.capture('sales', 'sale', operations => '{insert}')")
    sales.sql("INSERT INTO sales VALUES (0, 'eu', 5); DELETE FROM sales; TRUNCATE sales_eu")
    sales.sql("ALTER TABLE sales DISABLE TRIGGER outbox_capture_insert")
    sales.sql("SELECT outbox.capture('sales'); INSERT INTO sales VALUES (1, 'eu', 5)")
    assert events(sales) == [
        ("sale.insert", '[0,"eu"]', None, {"id": 0, "region": "eu", "total": 5})
    ]

    sales.sql("SELECT outbox.uncapture('sales')")
    assert triggers(sales) == []
    with pytest.raises(errors.UndefinedObject):
        sales.sql("SELECT outbox.uncapture('sales')")


def test_writes_go_on_through_alter_table(orders):
    orders.sql("CREATE TYPE pair AS (a int); SELECT outbox.capture('orders', key => '{status}')")
    for change, values in [
        ("ALTER TABLE orders RENAME status TO state", "1, 's'"),
        ("ALTER TABLE orders DROP secret, ADD p pair, ALTER id TYPE text", "'2', 's', '(1)'"),
        ("ALTER TYPE pair ADD ATTRIBUTE b int; ALTER TABLE orders DROP state", "'3', '(1,2)'"),
    ]:
        orders.sql(f"{change}; INSERT INTO orders VALUES ({values})")
    assert [(key, new) for _, key, _, new in events(orders)] == [
        ("s", {"id": 1, "state": "s", "secret": None}),
        ("s", {"id": "2", "state": "s", "p": {"a": 1}}),
        ("3", {"id": "3", "p": {"a": 1, "b": 2}}),
    ]
    orders.sql("ALTER TABLE orders RENAME TO o; ALTER SCHEMA public RENAME TO s; TRUNCATE s.o")
    assert orders.one("""SELECT topic, payload->>'schema', payload->>'table'
                         FROM outbox.messages ORDER BY seq DESC LIMIT 1""") == (
        "orders.truncate",
        "s",
        "o",
    )


@pytest.mark.parametrize("dump_options", [[], ["--schema-only"]])
def test_an_excluded_column_appears_nowhere(orders, dump_options):
    orders.sql("""SELECT outbox.capture('orders', exclude => '{secret}');
                  SET session_replication_role = replica;
                  ALTER TABLE orders RENAME secret TO "Pass word";
                  RESET session_replication_role;
                  ALTER TABLE orders DROP status, ADD secret text, DROP CONSTRAINT orders_pkey,
                      ADD PRIMARY KEY (id, "Pass word")""")
    for db in restored_copy(orders, *dump_options), orders:
        db.sql("INSERT INTO orders VALUES (1, 'hush', 'hush')")
        db.sql("""UPDATE orders SET "Pass word" = 'psst'""")
        assert events(db) == [("orders.insert", "1", None, {"id": 1})]


def test_exclusion_follows_a_rename_that_comes_from_a_parent_or_a_type(db):
    db.sql("""CREATE TYPE shape AS (id int, secret text); CREATE TABLE parent OF shape;
              CREATE TABLE child () INHERITS (parent);
              SELECT outbox.capture('child', exclude => '{secret}');
              ALTER TYPE shape RENAME ATTRIBUTE secret TO s CASCADE;
              INSERT INTO child VALUES (1, 'hush')""")
    assert events(db) == [("child.insert", None, None, {"id": 1})]


def test_partitions_old_and_new_publish_under_the_root(sales):
    sales.sql("""
        SELECT outbox.capture('sales');
        CREATE TABLE sales_us (total int, region text NOT NULL, id int NOT NULL);
        ALTER TABLE sales ATTACH PARTITION sales_us FOR VALUES IN ('us');
        CREATE TABLE rest PARTITION OF sales DEFAULT PARTITION BY HASH (id);
        CREATE SCHEMA far
            CREATE TABLE rest_0 PARTITION OF public.rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)
    """)
    for db in restored_copy(sales, "--schema-only"), sales:
        db.sql("INSERT INTO sales_eu VALUES (1, 'eu', 5); UPDATE sales SET region = 'us'")
        for table in "sales_us", "far.rest_0", "rest", "sales":
            db.sql(f"TRUNCATE {table}")
        db.sql("ALTER TABLE sales DETACH PARTITION sales_eu")
        db.sql("INSERT INTO sales_eu VALUES (2, 'eu'); TRUNCATE sales_eu")

        assert db.sql("""SELECT topic, payload->>'table', key, payload#>>'{partition,table}'
                         FROM outbox.messages""") == [
            ("sales.insert", "sales", '[1,"eu"]', None),
            ("sales.delete", "sales", '[1,"eu"]', None),
            ("sales.insert", "sales", '[1,"us"]', None),
            *[("sales.truncate", "sales", None, p) for p in ("sales_us", "rest_0", "rest", None)],
        ]
        assert events(db)[2][3] == {"id": 1, "region": "us", "total": 5}
        assert db.sql("SELECT FROM pg_trigger WHERE tgrelid = 'sales_eu'::regclass") == []


def test_a_referenced_row_that_moves_publishes_no_extra_update(sales):
    sales.sql("""CREATE TABLE sales_us PARTITION OF sales FOR VALUES IN ('us');
                 CREATE TABLE lines (id int, region text,
                                     FOREIGN KEY (id, region) REFERENCES sales ON UPDATE CASCADE);
                 INSERT INTO sales VALUES (1, 'eu'); INSERT INTO lines VALUES (1, 'eu');
                 SELECT outbox.capture('sales'); UPDATE sales SET region = 'us'""")
    assert topics(sales) == [("sales.delete", '[1,"eu"]'), ("sales.insert", '[1,"us"]')]


def test_a_truncated_partition_tells_its_bounds_unless_they_are_left_out(sales):
    sales.sql("SELECT outbox.capture('sales'); TRUNCATE sales_eu")
    sales.sql("SELECT outbox.capture('sales', key => '{id}', exclude => '{region}')")
    sales.sql("TRUNCATE sales_eu")
    assert sales.column("SELECT payload#>>'{partition,condition}' FROM outbox.messages") == [
        "((region IS NOT NULL) AND (region = 'eu'::text))",
        None,
    ]


def test_a_partition_that_is_refilled_unseen_is_truncated_anew(sales):
    sales.sql("SELECT outbox.capture('sales', operations => '{truncate}')")
    sales.sql("TRUNCATE sales; INSERT INTO sales VALUES (1, 'eu'); TRUNCATE sales_eu")
    partitions = sales.column("SELECT payload#>>'{partition,table}' FROM outbox.messages")
    assert partitions == [None, "sales_eu"]


@pytest.mark.parametrize(("first", "second"), [("sales", "sales_eu"), ("sales_eu", "sales")])
def test_a_table_and_its_partition_are_not_both_captured(sales, first, second):
    sales.sql("SELECT outbox.capture(%s)", [first])
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="shares rows"):
        sales.sql("SELECT outbox.capture(%s)", [second])


@pytest.mark.parametrize(("replicated", "count"), [(False, 0), (True, 2)])
def test_replica_sessions_are_captured_on_request(sales, replicated, count):
    sales.sql("SELECT outbox.capture('sales', replicated => %s)", [replicated])
    sales.sql("""SET session_replication_role = replica;
                 INSERT INTO sales VALUES (1, 'eu'); TRUNCATE sales_eu""")
    assert len(events(sales)) == count


def test_the_writer_needs_no_right_on_the_outbox(orders):
    orders.sql("""SELECT outbox.capture('orders', condition => 'id > 0');
                  CREATE ROLE writer; GRANT INSERT ON orders TO writer;
                  SET ROLE writer; INSERT INTO orders VALUES (1); RESET ROLE""")
    assert topics(orders) == [("orders.insert", "1")]


def test_an_owner_with_the_grant_captures_its_own_tables_only(orders):
    orders.sql("""CREATE ROLE app; GRANT USAGE ON SCHEMA outbox TO app;
                  GRANT EXECUTE ON FUNCTION outbox.capture TO app; GRANT ALL ON orders TO app;
                  CREATE TABLE mine (id int PRIMARY KEY); ALTER TABLE mine OWNER TO app;
                  CREATE SCHEMA private; CREATE FUNCTION private.f() RETURNS bool RETURN true""")
    app = orders.connect(options="-c role=app")
    app.sql("SELECT outbox.capture('mine'); INSERT INTO mine VALUES (1)")
    assert topics(orders) == [("mine.insert", "1")]
    for arguments in "'orders'", "'mine', condition => 'private.f()'":
        with pytest.raises(errors.InsufficientPrivilege):
            app.sql(f"SELECT outbox.capture({arguments})")


def test_an_owner_without_the_grant_adds_partitions_but_no_triggers(sales):
    sales.sql("""CREATE ROLE app; GRANT USAGE ON SCHEMA outbox TO app;
                 GRANT CREATE ON SCHEMA public TO app;
                 SELECT outbox.capture('sales'); ALTER TABLE sales OWNER TO app""")
    app = sales.connect(options="-c role=app")
    app.sql("""CREATE TABLE sales_us PARTITION OF sales FOR VALUES IN ('us');
               INSERT INTO sales VALUES (1, 'us'); TRUNCATE sales_us; CREATE TABLE t (id int)""")
    assert topics(sales) == [("sales.insert", '[1,"us"]'), ("sales.truncate", None)]
    for function in "_capture", "_capture_partition", "_adopt":
        with pytest.raises(errors.InsufficientPrivilege):
            app.sql(f"""CREATE TRIGGER x AFTER INSERT ON t
                        FOR EACH ROW EXECUTE FUNCTION outbox.{function}('topic=x')""")


@pytest.mark.parametrize("call", ["capture('scratch')", "adopt('scratch', 'topic')"])
def test_temporary_table_is_refused_and_stays_writable_when_read_only(db, call):
    db.sql("CREATE TEMP TABLE scratch (id uuid PRIMARY KEY, payload jsonb)")
    with pytest.raises(errors.WrongObjectType, match='"scratch" is a temporary table'):
        db.sql(f"SELECT outbox.{call}")
    db.sql("BEGIN READ ONLY; INSERT INTO scratch VALUES (gen_random_uuid(), '{}'); COMMIT")
    assert db.one("SELECT count(*) FROM scratch") == 1
