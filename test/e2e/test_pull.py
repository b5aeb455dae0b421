"""Pull subscriptions: poll, ack and nack."""

import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_until
from harness.pgbouncer import pgbouncer


def subscribe(db, retry="outbox.backoff('1 min')"):
    db.sql(f"SELECT outbox.subscribe('q', 'job', outbox.pull(), retry => {retry})")


def publish(db, count, key="NULL"):
    """Publishes 1 to count; `key` is an expression of n."""
    return db.column(
        f"SELECT outbox.publish('job', to_jsonb(n), ({key})::text) "
        f"FROM generate_series(1, {count}) n"
    )


def poll(connection, count=100):
    return connection.column("SELECT payload FROM outbox.poll('q', %s)", [count])


def ack(connection, ids):
    return connection.one("SELECT outbox.ack('q', %s::uuid[])", [ids])


def test_poll_as_json_returns_the_same_messages(db):
    subscribe(db)
    db.sql(r"""SELECT outbox.publish('job', '{"é": [1.50, null], "a": "\"\t\n"}', 'k', '{"n": 1}'),
                      outbox.publish('job', '"plain"')""")
    rows = db.sql("SELECT * FROM outbox.poll_json('q')")
    assert rows == db.sql("SELECT * FROM outbox.poll('q')")
    assert [row[5] for row in rows] == [{"é": [1.5, None], "a": '"\t\n'}, "plain"]
    assert ack(db, [rows[0][1]]) == 1
    assert db.column("SELECT payload::text FROM outbox.poll_json('q')") == ['"plain"']


def test_poll_returns_exactly_the_unacknowledged(db):
    subscribe(db)
    ids = publish(db, 105)
    db.sql("SELECT outbox.publish('other', '0')")
    assert poll(db) == list(range(1, 101))
    assert ack(db, ids[0:100:2]) == 50
    assert poll(db) == [*range(2, 101, 2), *range(101, 106)]
    assert db.one("SELECT backlog FROM outbox.status") == 55

    assert ack(db, ids + ids) == 55
    assert ack(db, ids) == ack(db, []) == 0
    assert poll(db) == []
    assert db.one("SELECT outbox.wait('q', '0')")


def test_acknowledgement_rolls_back_with_its_transaction(db):
    subscribe(db)
    ids = publish(db, 3)
    with db.transaction():
        ack(db, ids[:1])
        with db.transaction(force_rollback=True):
            ack(db, ids[1:2])
            assert poll(db) == [3]
        assert poll(db) == [2, 3]
    with db.transaction(force_rollback=True):
        ack(db, ids)
    assert poll(db) == [2, 3]


def test_open_transactions_share_neither_messages_nor_keys(db):
    subscribe(db)
    publish(db, 9, key="mod(n, 3)")
    first, second = db.connect(autocommit=False), db.connect(autocommit=False)
    assert poll(first, 1) == [1]
    assert poll(second) == [2, 3, 5, 6, 8, 9]
    assert poll(db) == []
    first.rollback()
    assert poll(db) == [1, 4, 7]


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_old_snapshot_does_not_bring_back_what_another_settled(db, isolation):
    subscribe(db)
    ids = publish(db, 2)
    late = db.connect(autocommit=False)
    late.sql(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
    late.sql("SELECT 1")
    ack(db, ids[:1])
    assert poll(late) == [2]
    assert ack(late, ids) == 1
    late.commit()
    assert poll(db) == []


def test_nacked_message_holds_its_key_until_its_retry(db):
    subscribe(db)
    ids = publish(db, 4, key="mod(n, 2)")
    assert db.one("SELECT outbox.nack('q', %s, 'no stock')", [ids[0]])
    assert poll(db) == [2, 4]
    assert db.sql("SELECT payload, state, last_error FROM outbox.failures ORDER BY seq") == [
        (1, "retrying", "no stock"),
        (3, "waiting", None),
    ]
    db.sql("SELECT outbox.redeliver('q')")
    assert poll(db) == [1, 2, 3, 4]
    assert ack(db, ids) == 4
    assert db.sql("TABLE outbox.failures") == []


def test_nack_of_a_later_message_does_not_let_it_overtake(db):
    subscribe(db)
    ids = publish(db, 3, key="'k'")
    db.sql("SELECT outbox.nack('q', %s)", [ids[1]])
    assert poll(db, 1) == [1]


def test_message_that_is_always_nacked_dies(db):
    subscribe(db, "outbox.backoff('10 ms', '10 ms', '50 ms')")
    publish(db, 1)

    def refuse():
        db.sql("SELECT outbox.nack('q', id, 'never') FROM outbox.poll('q', wait => '1 s')")
        return db.one("SELECT dead FROM outbox.status")

    wait_until(refuse)
    assert poll(db) == []


def test_long_poll_returns_when_a_message_comes_and_blocks_no_command(db):
    subscribe(db)
    consumer = db.connect()
    waiting = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"
    with ThreadPoolExecutor() as pool:
        polled = pool.submit(
            consumer.column, "SELECT payload FROM outbox.poll('q', wait => '1 min')"
        )
        wait_until(lambda: db.one(waiting, [consumer.pid]))
        db.sql("SET lock_timeout = '20 s'")
        db.sql("SELECT outbox.redeliver('q')")
        publish(db, 1)
        assert polled.result(30) == [1]


def test_paused_subscription_yields_nothing(db):
    subscribe(db)
    publish(db, 1)
    for pause, resume in [("pause('q')", "resume('q')"), ("pause_all()", "resume_all()")]:
        db.sql(f"SELECT outbox.{pause}")
        assert poll(db) == []
        db.sql(f"SELECT outbox.{resume}")
        assert poll(db) == [1]


def test_many_messages_behind_a_failing_key_do_not_hide_the_rest(db):
    subscribe(db)
    first = publish(db, 50_000, key="'stuck'")[0]
    db.sql("SELECT outbox.publish('job', '0', 'free')")
    db.sql("SELECT outbox.nack('q', %s)", [first])
    assert poll(db) == [0]


def test_only_the_named_consumer_may_poll_or_settle(db):
    db.sql("CREATE ROLE owner LOGIN; CREATE ROLE other LOGIN")
    db.sql("GRANT USAGE ON SCHEMA outbox TO owner, other")
    db.sql("GRANT EXECUTE ON FUNCTION outbox.poll, outbox.ack TO owner, other")
    db.sql("SELECT outbox.subscribe('q', 'job', outbox.pull(consumer => 'Owner'))")
    ids = publish(db, 1)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        poll(db.connect(user="other"))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        ack(db.connect(user="other"), ids)
    assert poll(db.connect(user="owner")) == [1]


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("poll('nope')", "42704"),
        ("poll(NULL)", "22004"),
        ("poll('q', 0)", "22023"),
        ("poll('pushed')", "42809"),
        ("ack('pushed', '{}')", "42809"),
        ("ack('q', NULL)", "22004"),
        ("ack('q', '{NULL}')", "22004"),
        ("nack('q', NULL)", "22004"),
    ],
)
def test_mistake_is_refused(db, call, sqlstate):
    subscribe(db)
    db.sql("SELECT outbox.subscribe('pushed', '*', outbox.notify('c'))")
    with pytest.raises(psycopg.Error) as raised:
        db.sql(f"SELECT outbox.{call}")
    assert raised.value.sqlstate == sqlstate
    assert raised.value.diag.message_hint


def consume_at_random(connection, dice, total):
    """Works through batches in transactions, and nacks or rolls back now and then."""
    while connection.one("SELECT count(*) FROM done") < total:
        with connection.transaction(force_rollback=dice.random() < 0.1):
            refused = set()
            batch = connection.sql(
                "SELECT id, key, payload FROM outbox.poll('q', %s, '20 ms')", [dice.randint(1, 30)]
            )
            for id_, key, n in batch:
                if key in refused:
                    continue
                if dice.random() < 0.05:
                    refused.add(key)
                    assert connection.one("SELECT outbox.nack('q', %s)", [id_])
                else:
                    connection.sql("INSERT INTO done (key, n) VALUES (%s, %s)", [key, n])
                    assert ack(connection, [id_]) == 1


def run_consumers(db, connections, total):
    db.sql("CREATE TABLE done (arrival bigserial, key text, n int)")
    subscribe(db, "outbox.backoff('1 ms', '5 ms')")
    publish(db, total, key="mod(n, 40)")
    with ThreadPoolExecutor() as pool:
        consumers = [
            pool.submit(consume_at_random, connection, random.Random(seed), total)
            for seed, connection in enumerate(connections)
        ]
        for consumer in consumers:
            consumer.result()
    by_key = db.column("SELECT array_agg(n ORDER BY arrival) FROM done GROUP BY key")
    assert sorted(by_key) == [list(range(first, total + 1, 40)) for first in range(1, 41)]
    assert db.one("SELECT backlog FROM outbox.status") == 0


def test_competing_consumers_do_each_message_once_in_key_order(db):
    run_consumers(db, [db.connect() for _ in range(4)], 2000)


def test_consumers_work_through_pgbouncer_in_transaction_mode(db):
    with pgbouncer(db, pool_size=2) as pooled:
        run_consumers(db, [db.connect(**pooled) for _ in range(4)], 400)

        # Outside a transaction, the poll and its acknowledgement may meet different backends.
        ids = publish(db, 3)
        polled = db.connect(**pooled).column("SELECT id FROM outbox.poll('q')")
        assert polled == ids
        assert ack(db.connect(**pooled), polled) == 3
