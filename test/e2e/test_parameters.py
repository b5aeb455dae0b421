"""Arguments as drivers declare them.  test/clients makes the same calls with the drivers."""

import json
import time
import uuid
from datetime import timedelta

import psycopg
import pytest
from psycopg.types.json import Json, Jsonb

ID = str(uuid.uuid4())


@pytest.mark.parametrize("kind", ["uuid", "text", "varchar", "char(36)", "order_id"])
def test_id_is_a_uuid_or_a_string_or_a_domain(db, kind):
    db.sql("CREATE DOMAIN order_id AS uuid")
    db.sql("SELECT outbox.subscribe('s', '*', outbox.pull())")
    late = db.one("SELECT outbox.publish('t', '1', deliver_at => 'tomorrow')::text")
    first, second = db.column("SELECT outbox.publish('t', '1')::text FROM generate_series(1, 2)")
    db.sql("SELECT outbox.poll('s')")

    assert db.one(f"SELECT outbox.cancel(%s::{kind})", [late.upper()])
    assert db.one(f"SELECT outbox.ack('s', ARRAY[[%s], [%s]]::{kind}[])", [first, ID]) == 1
    assert db.one(f"SELECT outbox.ack('s', '{{}}'::{kind}[])") == 0
    assert db.one(f"SELECT outbox.nack('s', %s::{kind})", [second])


@pytest.mark.parametrize("value", [Json({"a": 1}), Jsonb({"a": 1}), json.dumps({"a": 1})])
def test_attributes_are_jsonb_or_json_or_text(db, value):
    db.sql("SELECT outbox.publish('t', '1', attributes => %s)", [value])
    assert db.one("SELECT attributes FROM outbox.messages") == {"a": 1}


@pytest.mark.parametrize("wait", ["200 ms", "PT0.2S", timedelta(milliseconds=200)])
def test_wait_is_an_interval_or_a_string(db, wait):
    db.sql("SELECT outbox.subscribe('s', '*', outbox.pull())")
    began = time.monotonic()
    assert db.sql("SELECT outbox.poll('s', wait => %s)", [wait]) == []
    assert time.monotonic() - began >= 0.2


def test_max_may_be_any_bigint(db):
    db.sql("SELECT outbox.publish('t', '1')")
    assert db.one("SELECT count(*) FROM outbox.read(0, 4294967296)") == 1


def test_mistaken_arguments_are_refused(db):
    db.sql("SELECT outbox.subscribe('s', '*', outbox.pull())")
    mistakes = {
        "outbox.cancel(7)": ("42804", '"id" takes uuid, not integer'),
        "outbox.cancel('x'::name)": ("42804", '"id" takes uuid, not name'),
        "outbox.cancel('seven')": ("22P02", '"seven"'),
        "outbox.cancel(NULL)": ("22004", '"id"'),
        "outbox.ack('s', ARRAY[7])": ("42804", '"ids" takes uuid, not integer'),
        "outbox.ack('s', '{seven}')": ("22P02", '"seven"'),
        "outbox.ack('s', '{NULL}')": ("22004", '"ids"'),
        "outbox.poll('s', wait => 5)": ("42804", '"wait" takes interval, not integer'),
        "outbox.poll('s', wait => 'soon')": ("22007", '"soon"'),
        "outbox.poll('s', -4294967295)": ("22023", "not -4294967295"),
        "outbox.publish('t', '1', 'k', now())": ("42804", '"attributes" takes jsonb, not time'),
        "outbox.publish('t', '1', 'k', 'tenant')": ("22P02", '"attributes" must be JSON'),
        "outbox.http('http://127.0.0.1/', timeout => '0')": ("22023", "timeout of 0 seconds"),
        "outbox.postgres('dbname=x', timeout => '2 d')": ("22023", "timeout of 172800 seconds"),
    }
    for call, (sqlstate, complaint) in mistakes.items():
        with pytest.raises(psycopg.Error, match=complaint) as caught:
            db.sql(f"SELECT {call}")
        assert caught.value.sqlstate == sqlstate, call


@pytest.mark.parametrize(
    "call",
    [
        "outbox.subscribe('s', '*', 'http://127.0.0.1/hunter2')",
        "outbox.subscribe(destination => 'http://127.0.0.1/hunter2', name => 's', topics => '*')",
        "saga.participant('p', 'http://127.0.0.1/hunter2', refusals => '{409}')",
    ],
)
def test_bare_url_is_refused_with_a_hint_and_not_logged(db, call):
    db.sql("CREATE ROLE operator LOGIN; SELECT outbox.allow('operator', 'admin')")
    position = db.server.log_position()
    with pytest.raises(psycopg.errors.DatatypeMismatch) as caught:
        db.connect(user="operator").sql(f"SELECT {call}")
    assert "outbox.http()" in caught.value.diag.message_hint
    assert "hunter2" not in db.server.log(position)
