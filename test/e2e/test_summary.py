"""Summaries spare a search most of the log, and never change what it finds."""

import uuid

import pytest

from events import event, receive
from harness import wait_until
from test_growth import buffers

FILLER = 30_000
FOREIGN = str(uuid.uuid4())
ODD = 'a "b" \\ é\t'


def fill(db, count=FILLER):
    db.sql(
        "SELECT outbox.publish('order.created', to_jsonb(repeat('x', 300)), 'k' || n)"
        " FROM generate_series(1, %s) n",
        [count],
    )


def publish(db, topic, key=None, **attributes):
    return db.one("SELECT outbox.publish(%s, '1', %s, %s::jsonb)", [topic, key, attributes])


def summarized(db):
    db.sql("CALL outbox.maintain()")
    return db.one("SELECT coalesce(max(last_seq), 0) FROM outbox.summary")


def pages(db):
    return db.one("SELECT pg_relation_size('outbox.log_0') / 8192")


def test_searches_find_the_same_in_a_fraction_of_the_log(db):
    db.sql("""SELECT outbox.subscribe('rare', 'user.*, audit', outbox.pull()),
                     saga.participant('service', outbox.pull());
              SELECT saga.define('s', ARRAY[saga.step('a', saga.command('service', 'act'))])""")
    for n in range(2):
        first = publish(db, " user.profile.changed ", ODD, correlationid=ODD)
        publish(db, "audit", "", correlationid=7)
        publish(db, "reply", FOREIGN, correlationid=str(first).upper())
        receive(db, event(FOREIGN.upper(), source=f"/{n}"))
        receive(db, event("evt_1", source=f"/{n}"))
        db.sql("SELECT saga.run(saga.start('s'))")
        fill(db, FILLER if n == 0 else 10)

    searches = [
        ("outbox.trace('7')", 2),
        (f"outbox.trace($${ODD}$$)", 2),
        (f"outbox.trace('{FOREIGN}')", 2),
        (f"outbox.trace('{first}')", 2),
        ("outbox.trace('evt_1')", 2),
        ("outbox.trace('nothing')", 0),
        ("outbox.read(0, 100, 'audit')", 2),
        ("outbox.read(0, 100, 'user.*')", 2),
        ("outbox.read(0, 100, 'user.prof*ed, reply')", 4),
        ("outbox.read(0, 100, 'user.profile.changed')", 2),
        ("outbox.read(3, 100, 'audit')", 1),
        (f"outbox.messages WHERE id = '{FOREIGN}'", 2),
        (f"outbox.messages WHERE key = $${ODD}$$", 2),
        ("outbox.messages WHERE key = ''", 2),
        ("outbox.messages WHERE topic = 'order.created' AND key = 'k5'", 2),
        ("outbox.messages WHERE topic = 'audit' AND seq <= 20000", 1),
        ("outbox.status WHERE name = 'rare' AND backlog = 4", 1),
        ("outbox.status WHERE name = 'service' AND backlog = 2", 1),
    ]
    before = [db.column(f"SELECT seq FROM {search}") for search, _ in searches]
    assert summarized(db) > FILLER - 5000
    for (search, count), found in zip(searches, before, strict=True):
        assert len(found) == count, search
        assert db.column(f"SELECT seq FROM {search}") == found, search
        assert buffers(db, f"SELECT * FROM {search}") < pages(db) / 3, search
    for topics in "*dit", "au*", "audit, *changed":
        assert db.one("SELECT count(*) FROM outbox.read(0, 100, %s)", [topics]) >= 2


def test_messages_at_the_edges_of_spans_are_found_and_erased(db):
    fill(db)
    summarized(db)
    db.sql("DELETE FROM outbox.summary WHERE after = (SELECT min(last_seq) FROM outbox.summary)")
    edges = db.column("""SELECT DISTINCT edge + n FROM outbox.summary, generate_series(0, 1) n,
                             unnest(ARRAY[after, last_seq]) edge WHERE edge > 0 ORDER BY 1""")
    assert len(edges) > 20
    for seq in edges:
        assert db.column("SELECT seq FROM outbox.messages WHERE key = %s", [f"k{seq}"]) == [seq]
        db.sql("SELECT outbox.erase(%s)", [f"k{seq}"])
    assert db.column("SELECT seq FROM outbox.messages WHERE payload = 'null'") == edges
    assert buffers(db, f"SELECT outbox.erase('k{edges[-3]}')") < pages(db) / 2


@pytest.fixture
def prepared(db):
    """A commit that holds the log's first position."""
    session = db.connect()
    session.sql("BEGIN; SELECT outbox.publish('late', '1'); PREPARE TRANSACTION 'late'")
    return session


def test_nothing_is_summarized_past_a_commit_in_flight(db, prepared):
    fill(db, 10_000)
    assert summarized(db) == 0
    prepared.sql("COMMIT PREPARED 'late'")
    assert summarized(db) > 0
    assert db.column("SELECT seq FROM outbox.read(0, 100, 'late')") == [1]


def test_summary_goes_past_a_position_that_was_burnt(db):
    fill(db, 10)
    db.sql("SELECT nextval('outbox.position')")
    fill(db, 10_000)
    wait_until(lambda: summarized(db) > 11)


def test_old_snapshot_still_finds_what_was_erased_before_the_summary(db):
    publish(db, "t", "person", correlationid="c")
    fill(db, 10_000)
    old = db.connect()
    old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.sql("SELECT outbox.erase('person')")
    assert summarized(db) > 0
    assert old.column("SELECT seq FROM outbox.trace('c')") == [1]
    assert db.column("SELECT seq FROM outbox.trace('c')") == []


def test_summaries_go_with_their_messages(db):
    fill(db, 10_000)
    assert summarized(db) > 0
    db.sql("SET outbox_saga.log_retention = 0")
    wait_until(lambda: summarized(db) == 0)
    db.sql("RESET outbox_saga.log_retention")
    publish(db, "rare")
    fill(db, 10_000)
    assert summarized(db) > 10_001
    assert db.column("SELECT seq FROM outbox.read(0, 100, 'rare')") == [10_001]


@pytest.mark.parametrize(
    ("clumps", "size", "between"), [(1, 110_000, 150_000), (3, 110_000, 150_000), (50, 10, 12_000)]
)
def test_estimate_of_a_backlog_leaves_out_what_summaries_rule_out(db, clumps, size, between):
    db.sql("SELECT outbox.subscribe('s', 'wanted', outbox.pull())")
    run = "SELECT count(outbox.publish(%s, '1')) FROM generate_series(1, %s)"
    db.sql(run, ["other", 50_000])
    for _ in range(clumps):
        db.sql(run, ["wanted", size])
        db.sql(run, ["other", between])
    summarized(db)
    assert db.one("SELECT backlog FROM outbox.status") == pytest.approx(clumps * size, rel=0.2)
