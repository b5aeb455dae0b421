"""Every public function and view, in a database of the usual size and of ten times it."""

import base64
import contextlib
import hmac
import json
import os
import re
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from common import PAYLOAD, Bench, Database, connect, numbers, wait_until
from devcluster import Settings
from senders import KEY

SETTINGS: Settings = {"shared_preload_libraries": "outbox_saga, pg_cron"}

MESSAGES = 1_000_000
SAGAS = 100_000
RECEIVED = 100_000
SUBSCRIPTIONS = 10
DEAD = 100

# The end of the log that is too short for a summary.
UNSUMMARIZED = 5_000

# In each round, a call is repeated so many times, or until it has had so many seconds.
ROUNDS = 5
REPEATS = 15
SECONDS = 0.02

SETUP = """
CREATE EXTENSION outbox_saga;
CREATE EXTENSION pg_cron;
CREATE ROLE somebody;
CREATE TABLE things (id int PRIMARY KEY, name text);
CREATE TABLE their_outbox (id uuid, kind text, payload jsonb);
CREATE FUNCTION nothing(jsonb) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION look(jsonb) RETURNS jsonb LANGUAGE sql AS 'SELECT to_jsonb(saga.current())';
CREATE FUNCTION fail(outbox.message) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
CREATE FUNCTION event(id text) RETURNS jsonb RETURN jsonb_build_object(
    'specversion', '1.0', 'id', id, 'source', '/elsewhere', 'type', 'service.act',
    'data', '{}'::jsonb);
CREATE FUNCTION command() RETURNS jsonb RETURN event('c') || jsonb_build_object(
    'sagaid', gen_random_uuid(), 'sagastep', 'a', 'sagaphase', 'action', 'sagatoken', 't',
    'sagaexpires', now() + '1 day');

SELECT outbox.subscribe('failing', 'bad', outbox.handler('fail'),
                        retry => outbox.backoff('1 ms', '1 ms', '1 ms')),
       outbox.subscribe('pulled', 'pulled', outbox.pull()),
       outbox.subscribe('current', 'rare', outbox.notify('rare')),
       saga.participant('service', outbox.pull()), saga.serve('service.act', 'nothing');
SELECT saga.define('short', ARRAY[saga.step('a', saga.call('nothing'))]),
       saga.define('looking', ARRAY[saga.step('a', saga.call('look'))]),
       saga.define('waiting', ARRAY[saga.step('a', saga.expect('go'), timeout => '1 day')]),
       saga.define('remote', ARRAY[saga.step('a', saga.command('service', 'act'))]),
       saga.define('doomed', ARRAY[saga.step('a', saga.call('nothing'), pivot => true),
                                   saga.step('b', saga.expect('go'), timeout => '1 ms')]);
SELECT saga.start(name, key => 'k') FROM unnest('{short,waiting,remote,doomed}'::text[]) name;
SELECT outbox.publish('first', '{}', 'k', '{"correlationid": "conversation"}');
"""

# Looked up before the calls, in which they stand as :name.
VALUES = {
    "completed": "SELECT saga.find('short', 'k')",
    "waiting": "SELECT saga.find('waiting', 'k')",
    "stuck": "SELECT saga.find('doomed', 'k')",
    "token": "SELECT attributes ->> 'sagatoken' FROM outbox.poll('service', 1, '1 min')",
    "dead": "SELECT id FROM outbox.failures WHERE state = 'dead' LIMIT 1",
    "polled": "SELECT id FROM outbox.poll('pulled', 1, '1 min')",
    "latest": "SELECT outbox.publish('latest', '{}')",
    "seq": "SELECT max(seq) - 200 FROM outbox.messages",
    "command": "SELECT command()::text",
}

SECRET = bytes(range(24))
WHSEC = f"whsec_{base64.b64encode(SECRET).decode()}"
SIGNATURE = base64.b64encode(hmac.digest(SECRET, b"m.1.{}", "sha256")).decode()
HEADERS = {"webhook-id": "m", "webhook-timestamp": "1", "webhook-signature": f"v1,{SIGNATURE}"}
STEP = "saga.step('{}', saga.sleep('1 s'))"


@dataclass
class Call:
    """It is rolled back, unless its work is done at the commit or it cannot be in a transaction."""

    name: str
    sql: str
    before: str = ""
    commits: bool = False
    # Whether its job grows with the database.
    grows: bool = False


def call(expression: str, before: str = "", commits: bool = False, grows: bool = False) -> Call:
    names = dict.fromkeys(re.findall(r"\b((?:outbox|inbox|saga)\.\w+)\(", expression))
    name = ", ".join(f"`{name}`" for name in names)
    return Call(name, f"SELECT {expression}", before, commits, grows)


def view(name: str, how: str = "all of it", rest: str = "", grows: bool = False) -> Call:
    return Call(f"`{name}`, {how}", f"SELECT * FROM {name} {rest}", grows=grows or not rest)


DELAY = "outbox.publish('later', '{}', deliver_at => now() + '1 day')"
POLL = "SELECT outbox.poll('pulled')"
REWIND = """SELECT outbox.subscribe('behind_' || id, 'order.*', outbox.pull(), since => '-infinity')
            FROM outbox.subscription"""

CALLS = [
    call(f"outbox.publish('one', {PAYLOAD}, 'k')", commits=True),
    call(
        "outbox.cancel(current_setting('a.id')::uuid)",
        f"SELECT set_config('a.id', {DELAY}::text, true)",
    ),
    call("outbox.pending()", "SELECT outbox.publish('one', '{}')"),
    call("outbox.read(:seq)"),
    Call("`outbox.read`, a rare topic", "SELECT outbox.read(0, 100, 'latest')", grows=True),
    call("outbox.trace('conversation')"),
    view("outbox.messages", "by `seq`", "WHERE seq = :seq"),
    view("outbox.messages", "by `id`", "WHERE id = :latest"),
    view("outbox.messages", "the last ten", "ORDER BY seq DESC LIMIT 10"),
    call("outbox.capture('things')"),
    call("outbox.uncapture('things')", "SELECT outbox.capture('things')"),
    call("outbox.adopt('their_outbox', '{kind}')"),
    call("outbox.subscribe('new', '*', outbox.pull(), retry => outbox.backoff())"),
    Call(
        "`outbox.subscribe`, `since`",
        "SELECT outbox.subscribe('new', '*', outbox.pull(), since => now() - interval '1 s')",
    ),
    call("outbox.http('http://127.0.0.1/'), outbox.notify('c'), outbox.handler('fail')"),
    call("outbox.postgres('host=127.0.0.1 dbname=other')"),
    call("outbox.kafka('127.0.0.1'), outbox.rabbitmq('amqp://a:b@127.0.0.1', 'x')"),
    call("outbox.unsubscribe('current')"),
    call("outbox.poll('pulled')"),
    call("outbox.poll_json('pulled')"),
    call("outbox.ack('pulled', ARRAY[:polled::uuid])", POLL),
    call("outbox.nack('pulled', :polled, 'no')", POLL),
    call("inbox.receive(event(gen_random_uuid()::text))", commits=True),
    call("inbox.once(gen_random_uuid()::text)"),
    call(f"inbox.verify('{{}}', '{json.dumps(HEADERS)}', '{WHSEC}', '100 years')"),
    call(f"saga.define('new', ARRAY[saga.parallel('p', {STEP.format('a')}, {STEP.format('b')})])"),
    call("saga.call('nothing'), saga.command('service', 'act'), saga.expect('go')"),
    call("saga.participant('new', outbox.pull())"),
    call("saga.start('short', '{}', gen_random_uuid()::text)", commits=True),
    Call("`saga.run`, `saga.current`", "SELECT saga.run(saga.start('looking'))"),
    call("saga.find('short', 'k')"),
    call("saga.wait(:completed)"),
    call("saga.signal(:waiting, 'go')"),
    call("saga.reply(:token, true)"),
    call("saga.cancel(:waiting, 'why')"),
    call("saga.retry(:stuck)"),
    call("saga.resolve(:stuck, true, 'by hand')"),
    call("saga.diagram('short', :completed)"),
    call("saga.serve('service.other', 'nothing')"),
    call("saga.execute(command())"),
    call("saga.admit(command())"),
    call("saga.record(:command::jsonb, true)", "SELECT saga.admit(:command::jsonb)"),
    call("saga.forget(:completed)"),
    view("saga.instances", "by `id`", "WHERE id = :completed"),
    view("saga.instances", "by `key`", "WHERE name = 'short' AND key = 'k'"),
    view("saga.instances", "the stuck", "WHERE status = 'stuck'"),
    view("saga.history", "of one", "WHERE instance = :completed"),
    view("saga.definitions", "of one", "WHERE name = 'short'"),
    view("saga.locks"),
    view("outbox.status"),
    Call("`outbox.status`, all behind", "TABLE outbox.status", REWIND, grows=True),
    view("outbox.failures"),
    call("outbox.deliveries(:dead)", grows=True),
    call("outbox.wait('current')", commits=True),
    call("outbox.pause('current')"),
    call("outbox.resume('current')", "SELECT outbox.pause('current')"),
    call("outbox.pause_all()"),
    call("outbox.resume_all()", "SELECT outbox.pause_all()"),
    call("outbox.redeliver('failing', :dead)"),
    Call("`outbox.redeliver`, all", "SELECT outbox.redeliver('failing')", grows=True),
    call("outbox.discard('failing', :dead)"),
    call("outbox.discard_before('failing', now())", grows=True),
    call("outbox.replay('current', now() - interval '1 s')"),
    call("outbox.erase('k')", grows=True),
    call("saga.erase(:completed)"),
    call("outbox.doctor()", grows=True),
    call("outbox.metrics()", grows=True),
    call("outbox.allow('somebody', 'publish')"),
    call("outbox.disallow('somebody', 'publish')", "SELECT outbox.allow('somebody', 'publish')"),
    view("outbox.abilities"),
    call("outbox.schedule('job', '0 3 * * *', 'due', '{}')"),
    call("saga.schedule('job', '0 3 * * *', 'short', '{}')"),
    call("outbox.schedule_maintain('0 3 * * *')"),
    call("outbox.unschedule('maintain')", "SELECT outbox.schedule_maintain('0 3 * * *')"),
    Call("`outbox.maintain`", "CALL outbox.maintain()", commits=True),
]

PUBLIC = r"""
SELECT array_agg(DISTINCT schema || '.' || name)
FROM (SELECT pronamespace::regnamespace::text, proname FROM pg_proc
      WHERE prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
      UNION SELECT schemaname::text, viewname FROM pg_views) o(schema, name)
WHERE schema IN ('outbox', 'inbox', 'saga') AND name NOT LIKE '\_%'
"""


def grow(bench: Bench, db: Database, start: int, end: int) -> None:
    """From one multiple of the usual size to another."""

    def more(usual: int) -> str:
        return numbers(usual * (end - start), usual * start + 1)

    def each(size: float, expression: str) -> None:
        db.sql(f"SELECT count({expression}) FROM {more(bench.scaled(size))}")

    db.sql(f"SELECT outbox.publish('bad', '{{}}', id::text) FROM {more(DEAD)}")
    each(SAGAS, "saga.start('short', '{}', id::text)")
    each(DEAD, "saga.start('waiting', locks => ARRAY['lock ' || id])")
    each(RECEIVED, "inbox.once(id::text)")
    each(MESSAGES / 100, f"outbox.publish('pulled', {PAYLOAD}, {KEY})")
    each(MESSAGES, f"outbox.publish('order.created', {PAYLOAD}, {KEY})")
    idle = "outbox.subscribe('idle_' || id, 'idle.' || id, outbox.notify('idle'))"
    db.sql(f"SELECT {idle} FROM {more(SUBSCRIPTIONS)}")

    dead = "SELECT count(*) FROM outbox.failures WHERE state = 'dead'"
    wait_until(lambda: db.one(dead) == DEAD * end, "messages to die", pause=1)
    last = bench.scaled(SAGAS) * end
    db.expect(f"SELECT saga.wait(saga.find('short', '{last}'), '10 min')", "completed")
    db.expect("SELECT saga.wait(saga.find('doomed', 'k'))", "stuck")
    caught_up = "SELECT bool_and(outbox.wait(name, '5 min')) FROM outbox.status"
    db.expect(f"{caught_up} WHERE name ~ '^(idle|current)'", True)
    # Their cursors follow some seconds later.
    saved = "SELECT min(seq) = outbox._head() FROM outbox.status WHERE name ~ '^(idle|current)'"
    wait_until(lambda: db.one(saved), "the cursors to be saved", pause=0.5)

    # A log that grows at a usual pace is summarized as it goes.  One call does only so much.
    behind = "SELECT outbox._head() - coalesce(max(last_seq), 0) FROM outbox.summary"

    def is_summarized() -> bool:
        db.sql("CALL outbox.maintain()")
        return bool(db.one(behind) < UNSUMMARIZED)

    wait_until(is_summarized, "the log to be summarized")
    db.sql("ANALYZE")


@contextlib.contextmanager
def on_one_core(db: Database) -> Iterator[None]:
    """To wake a process on another core can take longer than a call, and happens by chance."""
    cores = os.sched_getaffinity(0)
    both = [0, db.one("SELECT pg_backend_pid()")]
    try:
        for pid in both:
            os.sched_setaffinity(pid, {max(cores)})
        yield
    finally:
        for pid in both:
            os.sched_setaffinity(pid, cores)


def microseconds(db: Database, one: Call, values: dict[str, str]) -> float:
    def fill(sql: str) -> str:
        return re.sub(rf"(?<!:):({'|'.join(values)})\b", lambda m: f"'{values[m[1]]}'", sql)

    times: list[float] = []
    while len(times) < REPEATS and sum(times) < SECONDS:
        if one.commits:
            times.append(db.timed(fill(one.sql)))
            continue
        with db.connection.transaction(force_rollback=True):
            db.sql(fill(one.before))
            times.append(db.timed(fill(one.sql)))
    return 1e6 * statistics.median(times)


def measure(bench: Bench) -> Iterator[tuple[str, float, float, float]]:
    """For each call: its name, its microseconds at both sizes, and how much its job has grown."""
    calls = [one for one in CALLS if bench.takes(one.name, "ours")]
    if not calls:
        return
    # pg_cron lives in this database.
    with connect(bench.server, "postgres") as db:
        db.sql(SETUP)
        timed = " ".join(f"{one.name} {one.sql}" for one in CALLS)
        if left_out := [name for name in db.one(PUBLIC) if not re.search(rf"{name}\b", timed)]:
            print(f"  not in wide_calls.py: {', '.join(left_out)}", file=sys.stderr)

        sizes = []
        for start, end in [(0, 1), (1, 10)]:
            grow(bench, db, start, end)
            values = {name: str(db.one(query)) for name, query in VALUES.items()}
            # In rounds, so that a checkpoint or a vacuum spoils only one of a call's figures.
            with on_one_core(db):
                rounds = [[microseconds(db, one, values) for one in calls] for _ in range(ROUNDS)]
            sizes.append([statistics.median(times) for times in zip(*rounds, strict=True)])
    for one, usual, tenfold in zip(calls, *sizes, strict=True):
        yield one.name, usual, tenfold, 10 if one.grows else 1
