"""The parsers, under mutated input.  "make fuzz" runs more rounds, with a new seed.

No mutated address is connected to: a destination is only checked, and never subscribed.
"""

import base64
import contextlib
import fnmatch
import hmac
import ipaddress
import json
import re
import time
from urllib.parse import unquote

import pytest

import webhooks
from fuzzing import REFUSALS, ROUNDS, SEED, Fuzzer
from harness import wait_until

UUID = "01a0c3e8-5b2e-7c41-9d0a-3f6e1b7a2c55"
PAYLOAD = {"a": {"b": 'x"y\\', "c": [1, {"d": "é}"}, "],"]}, "e": "plain", "f": 1.5}
EVENT = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "order.created"}
EVENTS = [
    EVENT | {"data": PAYLOAD, "partitionkey": "k", "time": "2027-01-02T18:30:00.5+01:00"},
    EVENT | {"data_base64": "eyJhIjogMX0=", "datacontenttype": "application/json; charset=utf-8"},
    EVENT | {"data_base64": "AAEC", "datacontenttype": "image/png", "Trace-Id": {"a": [1]}},
    EVENT | {"type": "saga.reply", "sagatoken": UUID, "data": {"ok": True, "data": {}}},
    [EVENT | {"id": UUID, "sequence": "00000000000000000042"}, EVENT | {"subject": "s"}],
]


@pytest.fixture
def fuzzer(db, request):
    """Fails unless some inputs got through the parser and some did not."""
    fuzzer = Fuzzer(db.conn, request.node.name)
    yield fuzzer
    print(dict(fuzzer.outcomes))
    assert fuzzer.outcomes["taken"] and fuzzer.outcomes["refused"], fuzzer.outcomes


def matching(patterns, topics):
    globs = [re.sub(r"[?[]", r"[\g<0>]", pattern.strip(" ")) for pattern in patterns.split(",")]
    expression = re.compile("|".join(map(fnmatch.translate, globs)))
    return [(topic,) for topic in topics if expression.match(topic.strip(" "))]


# In EUC_KR, the two bytes of 가 are also the middle of “、.
@pytest.mark.parametrize(("encoding", "letters"), [("UTF8", "éж😀"), ("EUC_KR", "가“、")])
def test_topics_match_as_shell_patterns_do(server, encoding, letters):
    db = server.create_database(encoding=encoding)
    fuzzer = Fuzzer(db.conn, encoding)

    def word(alphabet):
        return "".join(fuzzer.random.choices(alphabet, k=fuzzer.random.randint(1, 7)))

    topics = [word("aaA.*,?[ " + letters * 2) for _ in range(200)]
    topics = [topic for topic in topics if topic.strip(" ")]
    fixed = [f"*{letter}*" for letter in letters]
    db.sql("SELECT outbox.publish(topic, '{}') FROM unnest(%s::text[]) topic", [topics])
    for patterns in fixed + [word("aA.*******,?[ " + letters) for _ in range(ROUNDS)]:
        rows = fuzzer.attempt("SELECT topic FROM outbox.read(0, 1000, %s)", [[patterns]])
        valid = all(pattern.strip(" ") for pattern in patterns.split(","))
        expected = matching(patterns, topics) if valid else None
        assert rows == expected, f"seed {SEED}: {patterns!r}"


def test_topic_patterns(db, fuzzer):
    db.sql("SELECT outbox.publish(repeat(t, 51), '{}') FROM unnest('{aaaaa,a.b.c}'::text[]) t")
    for _ in range(ROUNDS):
        patterns = fuzzer.text(["*", "order.*, user.created", "*a*a*a*b", "a.*.c,*"])
        fuzzer.attempt("SELECT topic FROM outbox.read(0, 10, %s)", [[patterns]])


def test_urls(fuzzer):
    urls = [
        "http://127.0.0.1:1/orders/{data.a.0}/{command}?event={id}&k={ key }",
        "https://user:p%40ss@[::1]:1/é/{type}",
        "${base}/events?token=${a.b-c}",
    ]
    for _ in range(ROUNDS):
        fuzzer.attempt("SELECT outbox.http(%s)::text", [[fuzzer.text(urls)]])


def test_headers(fuzzer):
    headers = [
        {"Authorization": "Bearer ${token}", "X-Tenant": "{data.tenant}"},
        {"X-Json": '{"a": "{key}", "b": {}}', "Content-Type": "text/plain"},
    ]
    for _ in range(ROUNDS):
        query = "SELECT outbox.http('http://127.0.0.1:1', headers => %s::jsonb)::text"
        fuzzer.attempt(query, [[fuzzer.json(headers)]])


def test_secrets_and_certificates(fuzzer):
    pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    examples = [webhooks.SECRET, f"{webhooks.SECRET}, ${{next}}", "${ca.pem}", pem]
    for _ in range(ROUNDS):
        argument = fuzzer.random.choice(["secret", "ca_cert"])
        query = f"SELECT outbox.http('https://127.0.0.1:1', {argument} => %s)::text"
        fuzzer.attempt(query, [[fuzzer.text(examples)]])


def test_placeholder_is_filled_with_the_field_or_its_message_fails(db, receiver):
    fuzzer = Fuzzer(db.conn, "fields")
    url = receiver.url + "/?v={data.a.c.1.d}"
    webhooks.subscribe(db, url, retry=webhooks.ONE_TRY, concurrency=4)
    query = "SELECT outbox.publish('t', %s::jsonb)::text, %s::jsonb #>> '{a,c,1,d}'"
    expected = {}
    for _ in range(min(ROUNDS // 3, 3000)):
        payload = json.dumps(fuzzer.value(fuzzer.value(PAYLOAD)))
        id, field = db.one(query, [payload, payload])
        if field is not None and len(field.encode()) <= 8192:
            expected[id] = field
    retrying = "SELECT backlog - dead FROM outbox.status"
    wait_until(lambda: db.one(retrying) <= 0 and len(receiver.accepted) >= len(expected))

    got = {r.json["id"]: unquote(r.path.removeprefix("/?v=")) for r in receiver.requests}
    assert got.keys() == expected.keys()
    for id, field in expected.items():
        assert got[id] == field or json.loads(got[id]) == json.loads(field), f"seed {SEED}"


def test_connection_strings(fuzzer):
    examples = [
        "host=127.0.0.1,localhost port=1,2 dbname='a b' password='it\\'s' connect_timeout=3",
        "postgresql://user:p%40ss@[::1]:1,localhost/db?sslmode=require&options=-c%20a%3Db",
        "host=${host} hostaddr=127.0.0.1 dbname=x password=${password}",
        "${whole}",
    ]
    for _ in range(ROUNDS):
        fuzzer.attempt("SELECT outbox.postgres(%s)::text", [[fuzzer.text(examples)]])


def test_adopted_table_takes_any_row_under_any_template_that_was_accepted(db, fuzzer):
    db.sql('CREATE TABLE events (kind text, "Odd}Name" text, payload text)')
    adopt = "SELECT outbox.adopt('events', %s, key => 'kind')"
    insert = "INSERT INTO events VALUES (%s, %s, %s); SELECT m::text FROM outbox.pending() m"
    for _ in range(ROUNDS):
        template = fuzzer.text(["outbox.{kind}", '{ KIND }.{"Odd}Name"}.é', "plain"])
        if fuzzer.attempt(adopt, [[template]]):
            row = [fuzzer.text(["order"]), fuzzer.text(["é"]), fuzzer.json([PAYLOAD])]
            assert len(fuzzer.attempt(f"{adopt}; {insert}", [[template], row, []], ())) == 1


@pytest.mark.parametrize("cast", ["text", "jsonb"])
def test_event_that_is_received_can_be_read(fuzzer, cast):
    receive = f"SELECT inbox.receive(%s::{cast})"
    for _ in range(ROUNDS):
        event = fuzzer.json(EVENTS)
        if fuzzer.attempt(receive, [[event]]):
            fuzzer.attempt(f"{receive}; SELECT m::text FROM outbox.pending() m", [[event], []], ())


def test_commands(fuzzer):
    command = EVENT | {"sagaid": UUID, "sagastep": "s", "sagaphase": "action", "sagatoken": "t"}
    command |= {"sagaexpires": "2999-01-01T00:00:00Z", "data": PAYLOAD}
    for _ in range(ROUNDS):
        fuzzer.attempt("SELECT saga.admit(%s::text)::text", [[fuzzer.json([command])]])


def test_only_the_true_signature_is_accepted(fuzzer):
    key = base64.b64decode(webhooks.SECRET.removeprefix("whsec_"))
    now = str(int(time.time()))
    signature = base64.b64encode(hmac.digest(key, f"m1.{now}.body".encode(), "sha256")).decode()
    examples = [
        {"webhook-id": "m1", "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"},
        {
            "Webhook-Id": ["m1"],
            "WEBHOOK-TIMESTAMP": now,
            "webhook-signature": f"v2,x v1,{signature}",
        },
    ]
    query = "SELECT inbox.verify(%s::text, %s::jsonb, %s, '1 day')"
    for _ in range(ROUNDS):
        body, headers = fuzzer.random.choice(["body", fuzzer.text(["body"])]), fuzzer.json(examples)
        if fuzzer.attempt(query, [[body, headers, webhooks.SECRET]]):
            # The last character of the base64 has bits to spare.
            parts = (signature[:-2], now, "m1")
            assert body == "body" and all(part in headers for part in parts), headers[:500]


def test_stored_lines(fuzzer):
    lines = [
        f'P\t{UUID}\t852000000000000\t/shop\torder.created\tk\\t\\\\\t{{"a":"b"}}\t{{"n":[1]}}\n',
        f"Akitchen\t{UUID}\t-1\t/shop\tkitchen.cook\t\\N\t\tnull\n",
        f"P\t{UUID}\t0\t\\N\t\\N\t\\N\t\t1\n",
    ]
    for _ in range(ROUNDS):
        query = "SELECT outbox._parse(%s)::text"
        fuzzer.attempt(query, [[fuzzer.text(lines)]], (*REFUSALS, "XX001"))


def test_message_comes_back_as_it_was_published(fuzzer):
    publish = "SELECT outbox.publish(%s, %s::text, %s, %s::jsonb)"
    read = "SELECT topic, key, payload = %s::jsonb FROM outbox.pending()"
    for _ in range(ROUNDS):
        topic, key = fuzzer.text(["a.b\\n"]), fuzzer.text(["\\N", "a\tb\n\\"])
        payload, attributes = fuzzer.json([PAYLOAD]), fuzzer.json([{"tenant": "a", "n": 1}])
        message = [topic, payload, key, attributes]
        if fuzzer.attempt(publish, [message]):
            rows = fuzzer.attempt(f"{publish}; {read}", [message, [payload]], ())
            assert rows == [(topic, key, True)]


def test_denied_networks_cover_their_addresses(fuzzer):
    examples = ["192.0.2.0/24, 2001:db8::/32", "::ffff:198.51.100.0/120 203.0.113.7,::1"]
    deny = "SELECT set_config('outbox_saga.denied_networks', %s, true)"
    check = "SELECT bool_and(outbox._is_denied(a)) IS NOT FALSE FROM unnest(%s::inet[]) a"
    for _ in range(ROUNDS):
        networks, ends = fuzzer.text(examples), []
        for item in set(re.split(r"[,\s]+", networks)):
            with contextlib.suppress(ValueError):
                network = ipaddress.ip_network(item, strict=False)
                ends += [str(network[0]), str(network[-1])] if "%" not in item else []
        rows = fuzzer.attempt(f"{deny}; {check}", [[networks], [ends]])
        assert rows in (None, [(True,)]), networks[:500]
