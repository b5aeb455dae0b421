"""What is published comes back intact, whatever its text, size or savepoints."""

import json
import random
from pathlib import Path

import psycopg
import pytest
from psycopg.types.json import Json, Jsonb

from logs import publish, retained, subscribe
from webhooks import peak_memory_mb

AWKWARD = ["\\N", "\\\\N", "\\", "\\t", "a\\", "\\n\\", '"', "'", "%s", "é😀", " x "]
CONTROL = ["\t", "\n", "\r\n", "a\tb\nc", "\\\t", "\\\n", "\x01\x7f"]


def test_payload_may_be_any_kind_of_parameter(db):
    value = {"a": [1, "é"]}
    for placeholder in "%s", "%t", "%b":
        for payload in json.dumps(value), Json(value), Jsonb(value):
            db.sql(f"SELECT outbox.publish('t', {placeholder})", [payload])
    db.sql("SELECT outbox.publish(%s, %s, %s, %s, %s)", ["t", json.dumps(value), None, None, None])
    db.sql("SELECT outbox.publish('t', %s, attributes => %s)", [json.dumps(value), '{"a": 1}'])
    assert db.column("SELECT payload FROM outbox.messages") == [value] * 11


@pytest.mark.parametrize("delay", [None, "50 ms"])
def test_text_comes_back_intact(db, receiver, delay):
    subscribe(db, receiver)
    messages = [(text, text, text) for text in AWKWARD] + [(text, "t", text) for text in CONTROL]
    messages += [("/s", "t", ""), ("/s", "t", None)]
    columns = "source, topic, key, payload, attributes ->> 'a'"
    expected = [(source, topic, key, source, source) for source, topic, key in messages]

    with db.transaction():
        for source, topic, key in messages:
            db.sql("SELECT set_config('outbox_saga.source', %s, true)", [source])
            db.sql(
                "SELECT outbox.publish(%s, %s, %s, %s, clock_timestamp() + %s::interval)",
                [topic, Jsonb(source), key, {"a": source}, delay],
            )
        assert db.sql(f"SELECT {columns} FROM outbox.pending()") == expected

    events = [request.json for request in receiver.wait_for(len(messages))]
    events.sort(key=lambda event: event["sequence"])
    assert [(e["source"], e["type"], e["data"], e["a"]) for e in events] == [
        (source, topic, source, source) for source, topic, _ in messages
    ]
    for reader in "read(0)", "messages":
        assert db.sql(f"SELECT {columns} FROM outbox.{reader}") == expected


def test_default_source_is_a_uri_reference(server):
    db = server.create_database("Café shop/1")
    publish(db, "t")
    assert db.one("SELECT source FROM outbox.messages") == "/Caf%C3%A9%20shop%2F1"


def random_json(rng, depth=0):
    def string():
        alphabet = 'abcdefgh"\\/\b\f\n\r\t\x01\x1f\x7f é€😀\u2028'
        letters = alphabet[: rng.choice([8, 9, len(alphabet)])]
        return json.dumps("".join(rng.choices(letters, k=rng.randrange(30))))

    kind = rng.randrange(6 if depth < 3 else 4)
    # jsonb stores an offset for every 32nd child, and lengths for the rest.
    size = rng.choice([0, 1, 2, 3, 5, 70 if depth == 0 else 4])
    if kind == 0:
        return rng.choice(["null", "true", "false"])
    if kind == 1:
        return f"{rng.randrange(-(10**30), 10**30) >> rng.randrange(100)}" + rng.choice(
            ["", ".0", ".250", "e20", "E-20"]
        )
    if kind < 4:
        return string()
    if kind == 4:
        return "[" + ",\n".join(random_json(rng, depth + 1) for _ in range(size)) + "]"
    return "{" + ",".join(f"{string()}:\t{random_json(rng, depth + 1)}" for _ in range(size)) + "}"


@pytest.mark.parametrize("type_name", ["text", "json", "jsonb"])
def test_random_payloads_come_back_as_jsonb_has_them(db, type_name):
    rng = random.Random(type_name)
    payloads = [random_json(rng) for _ in range(1000)]
    db.sql(f"SELECT outbox.publish('t', p::{type_name}) FROM unnest(%s::text[]) p", [payloads])
    assert db.column("SELECT payload::text FROM outbox.messages") == db.column(
        "SELECT p::jsonb::text FROM unnest(%s::text[]) p", [payloads]
    )


@pytest.mark.parametrize("seed", range(3))
def test_savepoints_and_spilling_keep_what_a_list_keeps(db, seed):
    rng = random.Random(seed)
    db.sql("SET work_mem = '64kB'")
    show = "SELECT key::int, length(payload #>> '{}') FROM outbox."
    notices, committed, number = [], [], 0
    db.conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))

    for _ in range(12):
        pending, savepoints = [], []
        db.sql("BEGIN")
        for _ in range(80):
            action = rng.choice(["publish"] * 3 + ["save"] * 3 + ["undo", "release", "fail"])
            level = rng.randrange(len(savepoints)) if savepoints else None
            if action == "publish":
                count, size = rng.choice([(1, 0), (3, 50), (100, 900), (2, 8000), (1, 300000)])
                db.sql(
                    "SELECT outbox.publish('t', to_jsonb(repeat('x', %s)), n::text)"
                    " FROM generate_series(%s::int, %s) n",
                    [size, number, number + count - 1],
                )
                pending += [(n, size) for n in range(number, number + count)]
                number += count
            elif action == "save" or level is None:
                db.sql(f"SAVEPOINT s{len(savepoints)}")
                savepoints.append(len(pending))
            elif action == "release":
                db.sql(f"RELEASE s{level}")
                del savepoints[level:]
            else:
                if action == "fail":
                    with pytest.raises(psycopg.errors.DivisionByZero):
                        db.sql(
                            "SELECT outbox.publish('t', to_jsonb(1 / n), '-1')"
                            " FROM generate_series(-2000, 0) n"
                        )
                db.sql(f"ROLLBACK TO s{level}")
                del pending[savepoints[level] :], savepoints[level + 1 :]
        assert db.sql(show + "pending()") == pending

        end = rng.choice(["COMMIT", "ROLLBACK", "PREPARE TRANSACTION 'p'"])
        db.sql(end)
        if end.startswith("PREPARE"):
            db.sql("COMMIT PREPARED 'p'")
        if end != "ROLLBACK":
            committed += pending

    assert db.sql(show + "read(0, 1000000)") == committed
    assert db.one("SELECT outbox._head()") == len(committed)
    assert db.sql("SELECT * FROM pg_ls_tmpdir()") == notices == []


def test_failed_spill_loses_only_its_own_savepoint(db):
    db.sql("SET work_mem = '64kB'; SET temp_file_limit = '200kB'")
    with db.transaction():
        publish(db, "before")
        with pytest.raises(psycopg.errors.ConfigurationLimitExceeded), db.transaction():
            db.sql("SELECT outbox.publish('lost', '1') FROM (SELECT generate_series(1, 9999)) n")
        publish(db, "after")
    assert retained(db) == ["before", "after"]


def test_payload_of_16_megabytes_arrives(db, receiver):
    subscribe(db, receiver)
    payload = {"blob": random.Random(16).randbytes(8 * 1024 * 1024).hex()}
    db.sql("SELECT outbox.publish('large', %s)", [payload])
    assert db.one("SELECT payload FROM outbox.read(0)") == payload
    assert receiver.wait_for(1)[0].json["data"] == payload


def test_five_million_messages_in_a_transaction_take_no_more_memory(make_server):
    # The shared buffers that a backend touches count as its memory.
    db = make_server({"shared_buffers": "8MB", "jit": False}).create_database()
    bulk = "SELECT count(outbox.publish('t', '1'::jsonb)) FROM (SELECT generate_series(1, %s)) n"
    db.sql(bulk, [200000])
    peak = peak_memory_mb(db.conn.pid)
    db.sql(bulk, [5000000])
    assert db.one("SELECT count(*), max(seq) FROM outbox.messages") == (5200000, 5200000)
    assert peak_memory_mb(db.conn.pid) - peak < 8


def test_spaces_around_a_topic_do_not_hide_it(db):
    publish(db, " paid ")
    for topics in "paid", " paid ", "*d":
        assert db.column("SELECT topic FROM outbox.read(0, topics => %s)", [topics]) == [" paid "]


def test_role_needs_only_the_documented_rights_to_publish(db):
    manual = (Path(__file__).parents[2] / "docs/publish.md").read_text()
    db.sql("CREATE ROLE app LOGIN")
    db.sql(manual[manual.index("SELECT outbox.allow") :].split("```")[0])
    app = db.connect(user="app")
    for type_name in "text", "json", "jsonb":
        app.sql(f"SELECT outbox.publish('{type_name}', '1'::{type_name})")
    assert retained(db) == ["text", "json", "jsonb"]


def test_commit_keeps_an_index_whose_function_runs_a_query(db):
    db.sql("""
        CREATE FUNCTION orders(lines text) RETURNS bigint LANGUAGE sql IMMUTABLE
            AS $$ SELECT count(*) FROM regexp_matches(lines, 'order', 'g') $$;
        CREATE INDEX ON outbox.log_0 (orders(lines));
        SET enable_seqscan = off
    """)
    publish(db, "order.paid")
    assert db.column("SELECT last_seq FROM outbox.log_0 WHERE orders(lines) = 1") == [1]


@pytest.mark.parametrize("due", ["NULL", "now() + '1 h'"])
def test_function_wrongly_marked_parallel_safe_cannot_publish(db, due):
    db.sql(f"""
        CREATE FUNCTION announce() RETURNS uuid LANGUAGE plpgsql PARALLEL SAFE
            AS $$ BEGIN RETURN outbox.publish('t', '1', deliver_at => {due}); END $$;
        SELECT set_config(name, 'on', false) FROM pg_settings
        WHERE name IN ('force_parallel_mode', 'debug_parallel_query')
    """)
    with pytest.raises(psycopg.errors.InvalidTransactionState, match=r"outbox\.publish"):
        db.sql("SELECT announce()")


def test_cursors_on_the_log_outlive_savepoints_and_commits(db):
    db.sql("SELECT outbox.publish('t', '1') FROM generate_series(1, 1000)")
    notices = []
    db.conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.sql("""
        BEGIN;
        DECLARE held CURSOR WITH HOLD FOR SELECT seq FROM outbox.messages;
        SAVEPOINT s; FETCH 1 held; ROLLBACK TO s; FETCH 299 held;
        DECLARE undone CURSOR FOR SELECT * FROM outbox.messages; FETCH 1 undone; ROLLBACK TO s;
        DECLARE unfinished CURSOR FOR SELECT * FROM outbox.messages; FETCH 1 unfinished;
        RELEASE s;
        COMMIT
    """)
    assert db.column("FETCH ALL held") == list(range(301, 1001))
    assert notices == []
