"""Each driver's plain parameters, uncast, in each function that an application calls.

A driver program reads lines of JSON, [sql, parameter, ...], and answers each with one of
{"value": the first column as text} and {"error": ...}.  A parameter is bound as the language's
own string, 64-bit integer, boolean, null or list of strings.  {"uuid": ...}, {"seconds": ...}
and {"json": ...} ask for the driver's own type for these, if it has one.
"""

import base64
import datetime
import itertools
import json
import re
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from conftest import EXAMPLES, ROOT

HERE = Path(__file__).parent


@pytest.fixture(params=["java", "python", "node", "go"])
def call(request, site, tmp_path):
    """Runs a statement, with "?" for each parameter, through one driver."""
    language = request.param
    if language == "java":
        with zipfile.ZipFile(EXAMPLES / "java/target/tasks.jar") as jar:
            jar.extractall(
                tmp_path, filter(re.compile(".*/(postgresql|jackson)").match, jar.namelist())
            )
    command = {
        "java": ["java", "-cp", f"{tmp_path}/BOOT-INF/lib/*", HERE / "Driver.java"],
        "python": [sys.executable, HERE / "driver.py"],
        "node": ["node", HERE / "driver.js"],
        "go": [ROOT / "build/clients/driver"],
    }[language]
    environment = {
        "DATABASE_URL": site.url(language),
        "NODE_PATH": str(EXAMPLES / "node/node_modules"),
    }
    driver = site.spawn(command, environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(sql, *parameters):
        numbers = itertools.count(1)
        marker = {"java": "?", "python": "%s"}.get(language)
        sql = re.sub(r"\?", lambda _: marker or f"${next(numbers)}", sql)
        print(json.dumps([sql, *parameters]), file=driver.stdin, flush=True)
        answer = json.loads(driver.stdout.readline())
        assert "error" not in answer, f"{sql} with {parameters}: {answer['error']}"
        return answer.get("value")

    return call


class Values:
    """Calls functions with each value as a string, or else in the driver's own type."""

    def __init__(self, call, as_strings):
        self.call = call
        self.as_strings = as_strings

    def __call__(self, expression, *parameters):
        return self.call(f"SELECT ({expression})::text", *map(self.bind, parameters))

    def bind(self, value):
        if isinstance(value, uuid.UUID):
            return str(value) if self.as_strings else {"uuid": str(value)}
        if isinstance(value, datetime.timedelta):
            return f"{value.seconds} s" if self.as_strings else {"seconds": value.seconds}
        if isinstance(value, dict):
            return json.dumps(value) if self.as_strings else {"json": json.dumps(value)}
        return value


LONG = datetime.timedelta(seconds=90)
SHORT = datetime.timedelta(seconds=0)
DATA = {"name": 'Zoë\'s "x" \\'}


def check_log(db, value):
    keyed = uuid.UUID(value("outbox.publish(?, ?, ?, ?)", "t", DATA, "k", {"tenant": "a"}))
    keyless = value("outbox.publish(?, ?, ?, ?)", "t", DATA, None, None)
    named = value("outbox.publish(?, ?, attributes => ?)", "t", DATA, {"tenant": "b"})
    stored = "SELECT payload, key, attributes->>'tenant' FROM outbox.messages WHERE id = %s"
    assert db.one(stored, [keyed]) == (DATA, "k", "a")
    assert db.one(stored, [keyless]) == (DATA, None, None)
    assert db.one(stored, [named]) == (DATA, None, "b")

    seq = db.one("SELECT seq FROM outbox.messages WHERE id = %s", [keyed])
    assert value("SELECT id FROM outbox.read(?, ?, ?)", seq, 1, "t") == keyless
    assert value("SELECT count(*) FROM outbox.poll(?, ?, ?)", "s", 2, LONG) == "2"
    assert value("SELECT count(*) FROM outbox.poll(?, wait => ?)", "s", LONG) == "3"
    assert value("outbox.nack(?, ?, ?)", "s", keyed, None) == "true"
    assert value("outbox.wait(?, ?)", "s", SHORT) == "false"
    assert value("outbox.ack(?, ?)", "s", []) == "0"
    assert value("outbox.ack(?, ?)", "s", [keyless, named]) == "2"
    db.sql("SELECT outbox.discard('s', %s)", [keyed])

    delayed = uuid.UUID(value("outbox.publish(?, ?, deliver_at => 'tomorrow')", "t", DATA))
    assert value("outbox.cancel(?)", delayed) == "true"


def check_inbox(value):
    identifier = uuid.uuid4()
    event = {"specversion": "1.0", "id": str(identifier), "source": "/x", "type": "u"}
    assert [value("inbox.receive(?)", event) for _ in range(2)] == ["1", "0"]
    assert [value("inbox.once(?, ?)", identifier, "c") for _ in range(2)] == ["true", "false"]

    secret, now = (
        "whsec_" + base64.b64encode(b"k" * 32).decode(),
        datetime.datetime.now(datetime.timezone.utc),
    )
    headers = {
        "webhook-id": "1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign("1", now, "{}"),
    }
    assert value("inbox.verify(?, ?, ?)", "{}", headers, secret) == "true"
    assert value("inbox.verify(?, ?, ?, ?)", "{}", headers, secret, LONG) == "true"


def take_command(db):
    command = db.one("SELECT to_jsonb(m) FROM outbox.poll('p', 1, '30 s') m")
    db.sql("SELECT outbox.ack('p', %s)", [[command["id"]]])
    return command


def check_saga(db, value):
    key = str(uuid.uuid4())
    saga = uuid.UUID(value("saga.start(?, ?, ?, ?)", "g", DATA, key, ["a", "b"]))
    assert value("saga.find(?, ?)", "g", key) == str(saga)
    assert value("saga.signal(?, ?, ?, ?)", saga, "go", {"signalled": 1}, True) == "true"
    assert value("saga.signal(?, ?, ?)", saga, "go", None) == "true"

    first = take_command(db)
    value.call("BEGIN")
    assert value("SELECT run FROM saga.admit(?)", first) == "true"
    assert value("saga.record(?, ?, ?) -> 'data'", first, True, {"a": 1}) == '{"a": 1}'
    value.call("COMMIT")
    assert value("saga.reply(?, ?, ?)", first["attributes"]["sagatoken"], True, {"a": 1}) == "true"

    second = take_command(db)
    assert value("saga.execute(?) -> 'data' -> 'a'", second) == "1"
    assert value("saga.reply(?, ?, ?)", second["attributes"]["sagatoken"], True, None) == "true"
    assert value("saga.wait(?, ?)", saga, LONG) == "completed"
    data = db.one("SELECT data FROM saga.instances WHERE id = %s", [saga])
    assert data == DATA | {"signalled": 1, "a": 1}

    unwanted = uuid.UUID(value("saga.start(?, ?, ?)", "g", DATA, None))
    assert value("saga.cancel(?, ?)", unwanted, None) == "true"
    assert value("saga.wait(?)", unwanted) == "compensated"


def test_plain_parameters_need_no_cast(site, call):
    db = site.db
    db.sql("""
        SELECT outbox.subscribe('s', 't', outbox.pull(), retry => outbox.backoff('1 h', '1 h'));
        SELECT saga.participant('p', outbox.pull());
        SELECT saga.define('g', ARRAY[saga.step('a', saga.expect('go'), timeout => '1 h'),
                                      saga.step('b', saga.expect('go'), timeout => '1 h'),
                                      saga.step('c', saga.command('p', 'first')),
                                      saga.step('d', saga.command('p', 'second'))]);
        CREATE FUNCTION echo(jsonb) RETURNS jsonb LANGUAGE sql RETURN $1;
        SELECT saga.serve('p.second', 'echo')""")
    for as_strings in (True, False):
        value = Values(call, as_strings)
        check_log(db, value)
        check_inbox(value)
        check_saga(db, value)
