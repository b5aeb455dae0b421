"""outbox.metrics(), the files in monitoring/, and what workers show of themselves."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import Response, wait_until
from harness.delivery import (
    IMPATIENT,
    QUICK,
    SLOW,
    await_status,
    publish,
    publish_many,
    settle,
    subscribe,
)

MONITORING = Path(__file__).parents[2] / "monitoring"
DELIVERIES = "outbox_deliveries_total"
LATENCY = "outbox_delivery_latency_seconds"
TALLIES = 4096


def promtool(*arguments, text=None):
    done = subprocess.run(
        ["promtool", *arguments], input=text, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def samples(db):
    """(metric, labels, value) of each line."""
    for line in db.one("SELECT outbox.metrics()").splitlines():
        if not line.startswith("#"):
            metric, labels, number = re.fullmatch(r"(\w+)\{(.*)\} (\S+)", line).groups()
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            yield metric, {name: json.loads(text) for name, text in pairs}, float(number)


def values(db, metric, **labels):
    return [v for m, has, v in samples(db) if m == metric and labels.items() <= has.items()]


def await_outcomes(db, name, *expected):
    """Delivered, failed and unavailable."""
    wait_until(
        lambda: values(db, DELIVERIES, subscription=name) == list(expected),
        describe=lambda: values(db, DELIVERIES, subscription=name),
    )


def pull(db, name="q"):
    db.sql("SELECT outbox.subscribe(%s, '*', outbox.pull())", [name])


def ack_all(db, name="q"):
    db.sql("SELECT outbox.ack(%s, array_agg(id)) FROM outbox.poll(%s)", [name, name])


@pytest.fixture
def busy(db):
    """A database that has every metric."""
    pull(db)
    db.sql("SELECT saga.define('nap', ARRAY[saga.step('nap', saga.sleep('0'))])")
    return db


def test_promtool_accepts_the_text_and_odd_names_stay_text(server):
    database, name = 'a"b\\c\nd', 'x"} 1 \\n \\'
    db = server.create_database(database)
    promtool("check", "metrics", text=db.one("SELECT outbox.metrics()"))
    pull(db, name)
    db.sql("SELECT saga.define('nap', ARRAY[saga.step('nap', saga.sleep('0'))])")
    publish(db, "k")
    promtool("check", "metrics", text=db.one("SELECT outbox.metrics()"))
    assert values(db, "outbox_backlog_messages", database=database, subscription=name) == [1]


def test_relay_counts_messages_by_outcome(db, receiver):
    subscribe(db, receiver, http="batch_size => 10")
    receiver.answer_next(Response(429, headers={"Retry-After": "1"}), 400)
    publish(db, "k")
    await_outcomes(db, "hook", 1, 1, 1)
    publish_many(db, 50, "'k' || n")
    await_outcomes(db, "hook", 51, 1, 1)
    buckets = values(db, f"{LATENCY}_bucket")
    assert buckets == sorted(buckets)
    assert [buckets[-1]] == values(db, f"{LATENCY}_count") == [51]


def test_handler_counts_a_message_once_though_its_batch_is_undone(db):
    db.sql("CREATE FUNCTION f(m outbox.message) RETURNS int RETURN 1 / (m.key::int - 40)")
    db.sql(f"SELECT outbox.subscribe('h', '*', outbox.handler('f'), retry => {SLOW})")
    publish_many(db, 60, "n::text")
    await_status(db, "h", backlog=1, failing=1)
    await_outcomes(db, "h", 59, 1, 0)
    assert values(db, "outbox_failing_messages") == [1]


def test_pull_counts_only_what_commits(db):
    pull(db)
    first, second, third = (publish(db, key) for key in "abc")
    with db.transaction(force_rollback=True):
        ack_all(db)
    with db.transaction():
        db.sql("SELECT outbox.ack('q', %s)", [[first]])
        with db.transaction(force_rollback=True), db.transaction():
            db.sql("SELECT outbox.ack('q', %s)", [[second]])
        db.sql("SELECT outbox.nack('q', %s, 'no')", [third])
    assert values(db, DELIVERIES) == [1, 1, 0]
    assert values(db, "outbox_backlog_messages") == [2]
    assert values(db, "outbox_retained_bytes")[0] > 0


def test_latency_runs_from_the_commit_also_for_a_message_set_aside(db):
    pull(db)
    with db.transaction():
        message = publish(db, "k")
        db.sql("SELECT pg_sleep(0.5)")
        before_commit = db.one("SELECT clock_timestamp()")
    db.sql("SELECT outbox.nack('q', %s, 'no')", [message])
    wait_until(lambda: values(db, "outbox_oldest_age_seconds")[0] > 0.1)
    db.sql("SELECT outbox.ack('q', %s)", [[message]])
    at_most = (db.one("SELECT clock_timestamp()") - before_commit).total_seconds()
    assert 0.1 < values(db, f"{LATENCY}_sum")[0] <= at_most
    assert values(db, f"{LATENCY}_bucket", le="0.1") == [0]


def test_counters_are_bounded_and_freed_by_every_kind_of_drop(make_server):
    server = make_server({"outbox_saga.enabled": False, "max_locks_per_transaction": 512})
    db, full, extension, database = (server.create_database() for _ in range(4))

    def count_one(db, name):
        pull(db, name)
        publish(db, "k")
        ack_all(db, name)

    count_one(extension, "q")
    count_one(database, "q")
    numbers = f"FROM generate_series(1, {TALLIES - 2}) n"
    full.sql(f"SELECT outbox.subscribe(n::text, '*', outbox.pull(), since => now()) {numbers}")
    full.sql(f"SELECT outbox.ack(n::text, %s) {numbers}", [[publish(full, "k")]])
    database.disconnect()

    drops = [
        lambda: full.sql("SELECT outbox.unsubscribe('1')"),
        lambda: extension.sql("DROP EXTENSION outbox_saga"),
        lambda: server.admin.sql(f"DROP DATABASE {database.name}"),
    ]
    for name, drop in zip("abc", drops, strict=True):
        count_one(db, name)
        assert values(db, DELIVERIES, subscription=name) == []
        drop()
        publish(db, "k")
        ack_all(db, name)
        assert values(db, DELIVERIES, subscription=name) == [1, 0, 0]


def test_sagas_are_counted_by_status_across_versions(busy):
    first = busy.one("SELECT saga.start('nap')")
    busy.sql("SELECT saga.define('nap', ARRAY[saga.step('doze', saga.sleep('0'))])")
    for instance in first, busy.one("SELECT saga.start('nap')"):
        assert busy.one("SELECT saga.wait(%s)", [instance]) == "completed"
    assert values(busy, "outbox_sagas", saga="nap", status="completed") == [2]
    assert values(busy, "outbox_sagas", saga="nap", status="stuck") == [0]


def test_state_and_problems_follow_a_pause(busy):
    assert values(busy, "outbox_problems") == [0, 0]
    busy.sql("SELECT outbox.pause_all()")
    assert values(busy, "outbox_problems", severity="warning") == [1]
    assert values(busy, "outbox_subscription_state", state="paused") == [1]
    assert sum(values(busy, "outbox_subscription_state")) == 1


def test_alert_rules_are_valid_and_each_is_tested():
    promtool("check", "rules", MONITORING / "alerts.yml")
    promtool("test", "rules", MONITORING / "alerts_test.yml")
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    tested = re.findall(r"- alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text())
    assert alerts == tested


def test_dashboard_and_alerts_name_only_metrics_and_labels_that_exist(busy, tmp_path):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    variables = [v["query"] for v in dashboard["templating"]["list"] if v["type"] == "query"]
    alerts = re.findall(r"(?s)expr:(.*?)labels:", (MONITORING / "alerts.yml").read_text())
    known = {metric: set(labels) for metric, labels, _ in samples(busy)}
    for query in panels + variables + alerts:
        selectors = re.findall(r"(outbox_\w+)(\{.*?\})?", query)
        assert selectors, query
        for metric, matchers in selectors:
            assert set(re.findall(r"(\w+)[=!]", matchers)) <= known[metric], query

    rules = [
        {"record": f"panel{n}", "expr": query.replace("$__rate_interval", "5m")}
        for n, query in enumerate(panels)
    ]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules")


def test_workers_have_names_and_wait_events(db):
    db.sql("CREATE FUNCTION f(outbox.message) RETURNS int RETURN 1")
    db.sql("SELECT outbox.subscribe('h', '*', outbox.handler('f'))")
    publish(db, "k")
    named = db.conn.info.server_version >= 170000
    expected = {
        (f"outbox_saga {kind}", f"Outbox{kind.title()}Main" if named else "Extension")
        for kind in ("launcher", "relay", "executor")
    }
    activity = "SELECT backend_type, wait_event FROM pg_stat_activity"
    wait_until(lambda: expected <= set(db.sql(activity)), describe=lambda: db.sql(activity))


def test_log_reports_changes_of_state_and_not_each_failure(db, receiver):
    position = db.server.log_position()

    def lines():
        return re.findall(r"outbox_saga \w+ \S*: (?:LOG|WARNING|ERROR):.*", db.server.log(position))

    receiver.answer = 503
    subscribe(db, receiver, retry=QUICK)
    publish(db, "k")
    receiver.wait_for(10)
    receiver.answer = 200
    settle(db)
    wait_until(lambda: len(lines()) >= 2)
    down, up = lines()
    assert 'subscription "hook" is unavailable: status 503' in down
    assert 'subscription "hook" is available again' in up
    assert f'in database "{db.name}"' in db.server.log(position)

    db.sql("CREATE FUNCTION f(m outbox.message) RETURNS int RETURN m.key::int")
    db.sql(f"SELECT outbox.subscribe('h', '*', outbox.handler('f'), retry => {IMPATIENT})")
    receiver.answer = 400
    publish(db, "poison")
    await_status(db, "h", dead=1)
    wait_until(lambda: values(db, DELIVERIES, subscription="hook", outcome="failed")[0] >= 5)
    assert lines() == [down, up]


def test_log_says_in_which_database_a_saga_is_stuck(db):
    db.sql("""SELECT saga.define('s', ARRAY[
                  saga.step('a', saga.sleep('0'), pivot => true),
                  saga.step('b', saga.expect('x'), timeout => '1 ms')])""")
    position = db.server.log_position()
    instance = db.one("SELECT saga.start('s')")
    db.server.wait_for_log(f'{instance} of saga "s" is stuck', since=position)
    db.server.wait_for_log(f'in database "{db.name}"', since=position, timeout=5)
