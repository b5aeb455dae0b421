"""The work of a call, counted in buffers and index entries, stays in step with its job."""

import random
import sys
import uuid
from pathlib import Path

import pytest

from events import event, receive
from harness import wait_until
from sagas import Sagas, step

OLD_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
PAGES = 1000

LINE_ENTRIES = """SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
                  WHERE indrelid IN ('saga.lock_line'::regclass, 'saga.lock_mark'::regclass)"""
SAGA_ENTRIES = "SELECT sum(idx_tup_read)::int FROM pg_stat_all_indexes WHERE schemaname = 'saga'"


def entries_read(db, query, counter=LINE_ENTRIES):
    with db.transaction():
        before = db.one(counter)
        db.sql(query)
        return db.one(counter) - before


def buffers(db, query):
    """The fewest of two runs, so that catalogs do not count."""
    plans = [db.one(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"] for _ in "12"]
    return min(plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] for plan in plans)


def fill(db):
    """Three messages to a page."""
    db.sql(
        "SELECT outbox.publish('t', to_jsonb(repeat('x', 2500)), n::text)"
        f" FROM generate_series(1, {3 * PAGES}) n"
    )


def test_hot_lock_costs_the_same_however_many_have_held_it(db):
    sagas = Sagas(db)
    sagas.define("one", step("a"))
    db.connect().sql(OLD_SNAPSHOT)
    start = "saga.start('one', locks => '{x}')"
    last = db.column(f"SELECT {start} FROM generate_series(1, 300)")[-1]
    assert sagas.story(last) == ["completed", "a"]

    run = f"SELECT saga.run({start}) FROM generate_series(1, 200)"
    assert 0 < entries_read(db.connect(), run) < 200 * 80
    assert db.sql("SELECT DISTINCT status FROM saga.instances") == [("completed",)]


def test_sagas_that_gave_up_waiting_are_not_walked_over_again(db):
    sagas = Sagas(db)
    sagas.define("waiting", "saga.step('go', saga.expect('go'), timeout => '1 h')")
    db.sql("SELECT saga.run(saga.start('waiting', locks => '{y}'))")
    db.connect().sql(OLD_SNAPSHOT)
    give_up = """DO $$ DECLARE id uuid; BEGIN FOR n IN 1 .. 400 LOOP
                     id := saga.start('waiting', locks => '{x, y}');
                     PERFORM saga.cancel(id);
                     ASSERT saga.run(id) = 'compensated';
                 END LOOP; END $$"""
    assert 0 < entries_read(db, give_up) < 400 * 80


def test_start_that_commits_late_keeps_its_place_in_a_hot_line(db):
    sagas = Sagas(db)
    sagas.define("one", step("a"))
    db.connect().sql(OLD_SNAPSHOT)
    start = "SELECT saga.start('one', locks => '{x}')"
    many = f"{start} FROM generate_series(1, 40)"
    sagas.story(db.column(many)[-1])
    slow = db.connect(autocommit=False)
    late = slow.one(start)
    sagas.story(db.column(many)[-1])
    slow.commit()
    assert sagas.story(late) == ["completed", "a"]

    assert db.sql("TABLE saga.lock_mark") != []
    db.sql("SELECT saga.erase(id) FROM saga.instances")
    assert db.sql("TABLE saga.lock_mark") == []


def test_commands_cost_the_same_however_many_an_old_snapshot_keeps(make_server, receiver):
    db = make_server({"outbox_saga.max_executors": 1, "autovacuum": False}).create_database()
    db.sql("SELECT saga.participant('p', outbox.http(%s))", [receiver.url])
    db.sql("CREATE FUNCTION tell(jsonb) RETURNS void RETURN pg_stat_force_next_flush()")
    commands = [f"saga.step('{name}', saga.command('p', 'do'))" for name in "ab"]
    Sagas(db).define("remote", *commands, "saga.step('c', saga.call('tell'))")

    def entries_after(count):
        """The executor reports its counts once a saga has ended, and before it runs the next."""
        for _ in range(count + 2):
            instance = db.one("SELECT saga.start('remote')")
            assert db.one("SELECT saga.wait(%s)", [instance]) == "completed"
        db.sql("SELECT tell('{}')")
        return db.one(SAGA_ENTRIES)

    def entries_for_many():
        before = entries_after(0)
        return entries_after(100) - before

    fresh = entries_for_many()
    db.connect().sql(OLD_SNAPSHOT)
    dead = 5000
    db.sql(f"""DO $$ DECLARE id uuid; BEGIN FOR n IN 1 .. {dead} LOOP
                   id := saga.start('remote');
                   PERFORM saga.run(id), saga.cancel(id);
                   ASSERT saga.run(id) = 'compensated';
               END LOOP; END $$""")
    wait_until(lambda: not db.sql("TABLE saga.queue LIMIT 1"))

    # On a slow machine there may be a lull or two, in which the dead timers are passed.
    assert 0 < entries_for_many() < 1.5 * fresh + 2 * dead


def test_sagas_are_found_by_key_and_status_without_reading_the_others(db):
    sagas = Sagas(db)
    sagas.define("hopeless", step("a", "pivot => true"), step("b", "timeout => '1 ms'"))
    stuck = db.one("SELECT saga.start('hopeless', %s, 'k')", [{"b": "RAISE 'no'"}])
    wait_until(lambda: db.one("SELECT saga.run(%s)", [stuck]) == "stuck")
    db.sql("SELECT outbox.pause_all()")
    db.sql("SELECT count(saga.start('s', key => n::text)) FROM generate_series(1, 20000) n")
    db.sql("ANALYZE saga.instance, saga.instance_key")

    assert buffers(db, "SELECT * FROM saga.instances") > 500
    for condition in ["key = 'k'", "name = 'hopeless' AND key = 'k'", "status = 'stuck'"]:
        query = f"SELECT id, key FROM saga.instances WHERE {condition}"
        assert db.sql(query) == [(stuck, "k")]
        assert buffers(db, query) < 20, condition


def test_usual_queries_of_the_log_read_a_few_pages(db):
    fill(db)
    wait_until(
        lambda: db.one("SELECT clock_timestamp() > max(committed_at) + '2 ms' FROM outbox.log_0")
    )
    latest = db.one("SELECT outbox.publish('latest', '1')")
    assert buffers(db, "SELECT count(*) FROM outbox.messages") >= PAGES
    for query, count in {
        "outbox.messages WHERE seq = 1500": 1,
        "outbox.messages WHERE 2990 < seq": 11,
        "outbox.messages WHERE seq BETWEEN 100 AND 109": 10,
        "outbox.messages WHERE seq > 100 ORDER BY seq LIMIT 10": 10,
        "outbox.messages ORDER BY seq DESC LIMIT 10": 10,
        "outbox.messages WHERE seq < 2000 ORDER BY seq DESC LIMIT 10": 10,
        "outbox.messages WHERE seq = (SELECT max(seq) FROM outbox.messages)": 1,
        f"outbox.messages WHERE id = '{latest}'": 1,
        f"outbox.trace('{latest}')": 1,
        f"outbox.deliveries('{latest}')": 0,
    }.items():
        assert len(db.sql(f"SELECT * FROM {query}")) == count, query
        assert buffers(db, f"SELECT * FROM {query}") < PAGES / 5, query


def test_narrowed_scans_show_what_a_whole_scan_does(db):
    dice = random.Random(1)
    keys = ["plain", "tab\there", 'quo"te', "back\\slash", "", "\\N", "é"]
    for n in range(40):
        db.sql(
            "SELECT outbox.publish(%s, to_jsonb(repeat('x', %s)), %s) FROM generate_series(1, %s)",
            [f"t{n % 3}", dice.choice([1, 3000, 20000]), dice.choice(keys), dice.randint(1, 9)],
        )
        if n % 7 == 0:
            db.sql("SELECT nextval('outbox.position')")
        if n % 15 == 14:
            db.sql("INSERT INTO outbox.segment VALUES (%s, now())", [n // 15])
    db.sql("CREATE TABLE copy AS TABLE outbox.messages")

    conditions = [("true", []), ("seq = %s::int", [None]), ("topic = 't1'", [])]
    conditions += [("key = %s", [key]) for key in keys]
    conditions += [("id = %s", [id]) for id in db.column("SELECT id FROM copy WHERE seq < 9")]
    for seq in [-(2**63), -1, 0, 2**63 - 1, *range(1, db.one("SELECT max(seq) FROM copy") + 2, 5)]:
        conditions += [(f"seq {operator} %s", [seq]) for operator in ["<", "<=", "=", ">=", ">"]]
        conditions += [("%s >= seq AND seq > 20", [seq])]
    for condition, values in conditions:
        for order in ["ASC", "DESC"]:
            query = f"SELECT seq, id, key FROM {{}} WHERE {condition} ORDER BY seq {order}"
            expected = db.sql(query.format("copy"), values)
            assert db.sql(query.format("outbox.messages"), values) == expected, (query, values)
    again = (
        "SELECT bool_and(id = (SELECT id FROM outbox.messages m WHERE m.seq = c.seq)) FROM copy c"
    )
    assert db.one(again)


@pytest.mark.parametrize(
    "id",
    [uuid.uuid4(), uuid.UUID("0fffffff-ffff-7fff-8fff-ffffffffffff")],
    ids=["random", "future"],
)
def test_id_that_a_sender_chose_is_found_wherever_it_is(db, id):
    for source in ["/a", "/b"]:
        event = {"specversion": "1.0", "id": str(id).upper(), "source": source, "type": "t"}
        db.sql("SELECT inbox.receive(%s::jsonb)", [event])
        db.sql("SELECT outbox.publish('t', '1')")
    assert db.column("SELECT source FROM outbox.messages WHERE id = %s", [id]) == ["/a", "/b"]
    assert db.column("SELECT source FROM outbox.trace(%s)", [id]) == ["/a", "/b"]


def test_erasing_a_saga_skips_what_is_older(db):
    sagas = Sagas(db)
    fill(db)
    db.sql("UPDATE outbox.log_0 SET committed_at = committed_at - interval '2 h'")
    instance = db.one("SELECT saga.start('s', key => 'k')")
    sagas.story(instance)
    assert buffers(db, f"SELECT saga.erase('{instance}')") < PAGES / 2
    assert db.column("SELECT payload FROM outbox.messages WHERE key = 'k'") == [None]


def test_erasing_a_saga_reaches_a_segment_that_is_retired_but_not_emptied(db):
    sagas = Sagas(db)
    instance = db.one("SELECT saga.start('s', key => 'k')")
    sagas.story(instance)
    kept = "SELECT count(*) FROM outbox.log_0 WHERE strpos(lines, '\"status\"') > 0"
    with db.transaction():
        db.sql("INSERT INTO outbox.segment VALUES (0, now(), outbox._head(), true)")
        assert db.one(kept) == 1
        db.sql("SELECT saga.erase(%s)", [instance])
        assert db.one(kept) == 0


@pytest.mark.parametrize("command", ["redeliver", "discard"])
def test_command_on_one_message_reads_no_other_that_is_aside(db, command):
    db.sql("""CREATE PROCEDURE fail(outbox.message) LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;
              SELECT outbox.subscribe('s', '*', outbox.handler('fail'),
                                      retry => outbox.backoff('1 h', '1 h', '1 day'))""")
    ids = db.column("SELECT outbox.publish('t', '1', n::text) FROM generate_series(1, 200) n")
    wait_until(lambda: db.one("SELECT failing FROM outbox.status") == len(ids))
    read = """SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
              WHERE indrelid IN ('outbox.aside'::regclass, 'outbox.hold'::regclass)"""
    assert 0 < entries_read(db, f"SELECT outbox.{command}('s', '{ids[100]}')", read) < 20


def test_acknowledgement_reads_no_other_message_that_is_aside(db):
    db.sql(
        "SELECT outbox.subscribe('s', '*', outbox.pull(), retry => outbox.backoff('1 h', '1 h'))"
    )
    ids = db.column("SELECT outbox.publish('t', '1', 'k') FROM generate_series(1, 200)")
    db.sql("SELECT outbox.nack('s', %s)", [ids[0]])
    assert db.sql("SELECT * FROM outbox.poll('s')") == []
    read = "SELECT pg_stat_get_xact_tuples_fetched('outbox.aside_pkey'::regclass)"
    read += " + pg_stat_get_xact_tuples_fetched('outbox.aside_by_id'::regclass)"
    assert 0 < entries_read(db, f"SELECT outbox.ack('s', '{{{ids[-1]},{uuid.uuid4()}}}')", read) < 9
    assert db.one("SELECT backlog FROM outbox.status") == len(ids) - 1


def test_subscriptions_that_are_behind_share_the_reading_of_their_backlogs(db):
    db.sql("""SELECT outbox.subscribe('s' || n, 't' || n, outbox.pull())
              FROM generate_series(0, 9) n""")
    db.sql("""SELECT outbox.publish('t' || mod(n, 10), to_jsonb(repeat('x', 300)))
              FROM generate_series(1, 30000) n""")
    assert db.column("SELECT backlog FROM outbox.status") == [3000] * 10
    one = buffers(db, "SELECT * FROM outbox.status WHERE name = 's0'")
    assert buffers(db, "TABLE outbox.status") < 3 * one


def test_shared_reading_counts_what_each_subscription_is_owed(db, receiver):
    db.sql(f"""SELECT outbox.subscribe('all', '*', outbox.pull()),
                      outbox.subscribe('own', '*', outbox.http('{receiver.url}')),
                      outbox.subscribe('part', 'a.*', outbox.pull()),
                      outbox.subscribe('match', '*', outbox.pull(), match => '{{"n": 0}}');
               SELECT outbox.pause('own')""")
    publish = """SELECT outbox.publish((ARRAY['a.x', 'a.y', 'b'])[mod(n, 3) + 1], '1',
                                       attributes => jsonb_build_object('n', mod(n, 10)))
                 FROM generate_series(1, 3000) n"""
    db.sql(publish)
    receive(db, [event(str(n), type="b") for n in range(1500)])
    late = db.connect()
    late.sql("BEGIN; SELECT outbox.publish('a.x', '1'); PREPARE TRANSACTION 'late'")
    db.sql(publish)
    db.sql("SELECT outbox.ack('part', array_agg(id)) FROM outbox.poll('part', 100)")

    backlogs = "SELECT name, backlog FROM outbox.status WHERE oldest_age IS NOT NULL"
    with db.transaction():
        assert dict(db.sql(backlogs)) == {"all": 7500, "own": 6000, "part": 3900, "match": 600}
        late.sql("COMMIT PREPARED 'late'")
        assert dict(db.sql(backlogs)) == {"all": 7501, "own": 6001, "part": 3901, "match": 600}


def test_status_reads_no_failures_of_other_subscriptions(db):
    db.sql("""CREATE PROCEDURE fail(outbox.message) LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;
              SELECT outbox.subscribe('well', 'other', outbox.pull()),
                     outbox.subscribe('ill', '*', outbox.handler('fail'),
                                      retry => outbox.backoff('1 h', '1 h', '1 day'))""")
    db.sql("SELECT outbox.publish('t', '1', n::text) FROM generate_series(1, 200) n")
    wait_until(lambda: db.one("SELECT max(failing) FROM outbox.status") == 200)
    db.sql("ANALYZE outbox.hold, outbox.aside")
    read = """SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_all_tables
              WHERE relid IN ('outbox.aside'::regclass, 'outbox.hold'::regclass)"""
    assert entries_read(db, "SELECT * FROM outbox.status WHERE name = 'well'", read) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_captured_rows_that_a_trigger_deletes_cost_no_more_when_they_share_a_key(db):
    db.sql("""CREATE TABLE reading (id int PRIMARY KEY, device int);
              CREATE FUNCTION prune() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off
                  AS $$BEGIN DELETE FROM reading WHERE id = NEW.id + 1; RETURN NULL; END$$;
              CREATE TRIGGER a_prune AFTER INSERT ON reading
                  FOR EACH ROW EXECUTE FUNCTION prune()""")
    stat = Path(f"/proc/{db.one('SELECT pg_backend_pid()')}/stat")

    def cpu_ticks():
        return int(stat.read_text().rpartition(")")[2].split()[11])

    def cost(key):
        db.sql("TRUNCATE reading")
        db.sql("SELECT outbox.capture('reading', key => %s)", [[key]])
        before = cpu_ticks()
        db.sql("INSERT INTO reading SELECT i, 1 FROM generate_series(1, 100000) i")
        return cpu_ticks() - before

    assert cost("device") < 3 * cost("id")
