"""An application goes on inserting into its own outbox table, and outbox.adopt sends the rows."""

import uuid

import psycopg
import pytest
from psycopg import errors

ADOPT_POLLED = """SELECT outbox.adopt('events', 'shop.event', id => 'event_id',
                                      backfill => 'status = 0 -- unsent')"""


def payloads(db):
    return db.column("SELECT payload FROM outbox.messages")


@pytest.fixture
def debezium(db):
    db.sql("""CREATE TABLE outboxevent (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
                  aggregatetype varchar(255), aggregateid varchar(255), type text, payload text)""")
    return db


@pytest.fixture
def polled(db):
    db.sql("""CREATE TABLE events (event_id bigserial PRIMARY KEY, created_at timestamptz,
                                   status smallint DEFAULT 0, payload jsonb)""")
    return db


def test_a_debezium_row_becomes_a_message_with_its_id(debezium):
    debezium.sql("""SELECT outbox.adopt('outboxevent', 'outbox.event.{aggregateType}.{type}',
                                        key => 'aggregateid', id => 'id');
                    CREATE ROLE app; GRANT INSERT ON outboxevent TO app""")
    id_ = uuid.uuid4()
    debezium.connect(options="-c role=app").sql(
        "INSERT INTO outboxevent VALUES (%s, 'order', '7', 'created', %s)", [id_, '{\n\t"a": 1}']
    )
    assert debezium.one("SELECT id, topic, key, payload FROM outbox.messages") == (
        id_,
        "outbox.event.order.created",
        "7",
        {"a": 1},
    )
    assert debezium.one("SELECT count(*) FROM outboxevent") == 1


def test_no_odd_row_fails_the_insert(debezium):
    debezium.sql("SELECT outbox.adopt('outboxevent', '{type}')")
    texts = ["not json", "", "1 2", '{"a": ', '"\\', '"\\u12', r'"\u0000"', "[" * 100000, None]
    for text in texts:
        debezium.sql("INSERT INTO outboxevent (type, payload) VALUES ('t', %s)", [text])
    assert payloads(debezium) == texts

    for type_ in None, " ", "a\nb", "é" * 200:
        debezium.sql("INSERT INTO outboxevent (type) VALUES (%s)", [type_])
    topics = debezium.column("SELECT topic FROM outbox.messages")
    assert topics[len(texts) :] == ["outboxevent", "outboxevent", "a_b", "é" * 127]


def test_unsent_rows_are_backfilled_once_and_in_order(polled):
    polled.sql("""INSERT INTO events (payload) SELECT to_jsonb(i) FROM generate_series(1, 250) i;
                  UPDATE events SET status = (event_id < 4)::int WHERE event_id < 9""")
    polled.sql(ADOPT_POLLED)
    polled.sql("INSERT INTO events (payload) VALUES ('251')")
    polled.sql(ADOPT_POLLED)
    assert polled.sql("SELECT payload, attributes->>'rowid' FROM outbox.messages") == [
        (i, str(i)) for i in range(4, 252)
    ]


def test_the_backfill_takes_partitions_but_not_children_that_inherit(polled):
    polled.sql("""
        CREATE TABLE archive () INHERITS (events);
        INSERT INTO archive (payload) VALUES ('1'); INSERT INTO events (payload) VALUES ('2');
        CREATE TABLE parts (payload jsonb) PARTITION BY LIST (payload);
        CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO parts VALUES ('3');
        SELECT outbox.adopt('events', 'e', backfill => 'true');
        SELECT outbox.adopt('parts', 'e', backfill => 'true')""")
    assert payloads(polled) == [2, 3]


def test_a_backfill_without_a_counter_follows_the_order_of_writing(debezium):
    for i in range(20):
        debezium.sql("INSERT INTO outboxevent (payload) VALUES (%s)", [str(i)])
    debezium.sql("SELECT outbox.adopt('outboxevent', 'e', backfill => 'true')")
    assert payloads(debezium) == list(range(20))


def test_the_backfill_sees_rows_newer_than_the_snapshot_of_the_migration(polled):
    with polled.transaction():
        polled.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        polled.connect().sql("INSERT INTO events (payload) VALUES ('1')")
        polled.sql(ADOPT_POLLED)
    assert payloads(polled) == [1]


def test_rows_need_not_be_kept(polled):
    polled.sql("SELECT outbox.adopt('events', 'e', keep_rows => false)")
    inserted = "INSERT INTO events (payload) VALUES ('1'), ('2') RETURNING event_id"
    assert polled.column(inserted) == [1, 2]
    polled.sql("WITH e AS (INSERT INTO events (payload) VALUES ('3')) SELECT")
    assert payloads(polled) == [1, 2, 3]
    assert polled.sql("TABLE events") == []


@pytest.mark.parametrize(
    ("change", "left"), [("UPDATE events SET status = 1", [1]), ("DELETE FROM events", [])]
)
def test_a_row_that_an_earlier_trigger_has_changed_is_left_alone(polled, change, left):
    polled.sql(f"""
        SELECT outbox.adopt('events', 'e', keep_rows => false);
        CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN {change}; RETURN NULL; END$$;
        CREATE TRIGGER mark AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION mark();
        INSERT INTO events (payload) VALUES ('1')""")
    assert payloads(polled) == [1]
    assert polled.column("SELECT status FROM events") == left


def test_a_large_object_is_refused_as_the_payload(db):
    db.sql("CREATE TABLE entity (payload oid)")
    with pytest.raises(errors.DatatypeMismatch, match="large object"):
        db.sql("SELECT outbox.adopt('entity', 'e')")


def test_rows_that_may_be_referenced_are_kept(polled):
    declare = "SELECT outbox.adopt('events', 'e', keep_rows => false)"
    polled.sql(declare)
    polled.sql("CREATE TABLE notes (event bigint REFERENCES events)")
    polled.sql("INSERT INTO events (payload) VALUES ('1'); INSERT INTO notes VALUES (1)")
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        polled.sql(declare)


def test_adoption_follows_alter_table_until_it_is_undone(db):
    db.sql("""
        CREATE TABLE o (kind text, k int, body json) PARTITION BY LIST (k);
        SELECT outbox.adopt('o', 'e.{kind}', 'body', 'k');
        CREATE TABLE o1 PARTITION OF o DEFAULT;
        ALTER TABLE o RENAME kind TO a; ALTER TABLE o RENAME k TO b; ALTER TABLE o RENAME body TO c;
        INSERT INTO o VALUES ('x', 1, '[1]');
        ALTER TABLE o DROP a; INSERT INTO o VALUES (2, '[2]');
        SELECT outbox.uncapture('o'); INSERT INTO o VALUES (3, '[3]')""")
    assert db.sql("SELECT topic, key, payload FROM outbox.messages") == [
        ("e.x", "1", [1]),
        ("e.", "2", [2]),
    ]


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("NULL", "22004"),
        ("'e.{nope}'", "42703"),
        ("'e.{status'", "22023"),
        ("'e.status}'", "22023"),
        ("'e', payload => 'body'", "42703"),
        ("'e', backfill => 'true) OR (true'", "42601"),
        ("'e', backfill => 'sent'", "42703"),
    ],
)
def test_mistakes_are_refused_when_declared(polled, arguments, sqlstate):
    with pytest.raises(psycopg.Error) as refusal:
        polled.sql(f"SELECT outbox.adopt('events', {arguments})")
    assert refusal.value.sqlstate == sqlstate
