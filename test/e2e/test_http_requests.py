"""What the HTTP destination sends: formats, signatures, batches, templates and encodings."""

import json
import time
from urllib.parse import parse_qsl, quote

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook, WebhookVerificationError

from harness import Drop
from webhooks import (
    NEXT_SECRET,
    ONE_TRY,
    SECRET,
    publish,
    relay_memory_mb,
    subscribe,
    wait_dead,
    wait_delivered,
)

AWKWARD = 'a/b?c=d&e#f %41 "é" {id} ${x} \\'


def event_of(request):
    return from_http_event(HTTPMessage(dict(request.headers), request.body))


def verify(request, secret=SECRET):
    Webhook(secret).verify(request.body, dict(request.headers), json_parse=False)


@pytest.mark.parametrize("format", ["structured", " Binary "])
@pytest.mark.parametrize("size", [1, 200_000])
def test_official_libraries_read_and_verify_a_request(db, receiver, format, size):
    subscribe(db, receiver.url, format=format, secret=SECRET)
    payload = {"text": "é" * size, "n": [1, None]}
    line_break = f"{AWKWARD}\r\nX-Injected: 1"
    id = publish(db, payload, topic=AWKWARD, key=line_break, attributes={"note": line_break})
    (request,) = receiver.wait_for(1)

    verify(request)
    event = event_of(request)
    assert (event.get_id(), event.get_type(), event.get_data()) == (id, AWKWARD, payload)
    assert event.get_extension("partitionkey") == event.get_extension("note") == line_break
    assert event.get_extension("sequence") == "1".zfill(20)
    assert event.get_time() == db.one("SELECT created_at FROM outbox.messages")
    assert request.headers["Idempotency-Key"] == request.headers["webhook-id"] == id
    assert "X-Injected" not in request.headers
    assert "Expect" not in request.headers


def test_both_secrets_sign_during_a_rotation(db, receiver):
    subscribe(db, receiver.url, secret=f"{SECRET.rstrip('=')}, {NEXT_SECRET}")
    publish(db)
    (request,) = receiver.wait_for(1)
    verify(request, SECRET)
    verify(request, NEXT_SECRET)
    with pytest.raises(WebhookVerificationError):
        verify(request, "whsec_b3RoZXI=")


def test_form_names_nested_values_with_brackets(db, receiver):
    subscribe(db, receiver.url, format="form", retry=ONE_TRY)
    publish(db, [1])
    publish(db, {"big": "x" * 2**20})
    id = publish(db, {"a b": AWKWARD, "lines": [{"n": 1.5}, True], "none": None, "empty": {}})
    (request,) = receiver.wait_for(1)

    assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert request.headers["ce-id"] == id
    assert dict(parse_qsl(request.body.decode(), keep_blank_values=True)) == {
        "a b": AWKWARD,
        "lines[0][n]": "1.5",
        "lines[1]": "true",
        "none": "",
        "empty": "",
    }
    not_an_object, too_large = wait_dead(db, 2)
    assert "JSON object" in not_an_object
    assert "too large" in too_large


def test_batch_is_identified_by_its_exact_members(db, receiver):
    receiver.answer_next(503, 500)
    subscribe(db, receiver.url, batch_size=4, concurrency=1, secret=SECRET)
    with db.transaction():
        ids = [publish(db, n, key="k") for n in range(8)]
    wait_delivered(db)
    db.sql("SELECT outbox.replay('hook', '-infinity')")
    wait_delivered(db)

    members = {}
    for request in receiver.requests:
        verify(request)
        assert request.headers["Content-Type"] == "application/cloudevents-batch+json"
        assert request.headers["Idempotency-Key"] == request.headers["webhook-id"]
        members.setdefault(request.headers["webhook-id"], set()).add(request.body)
    assert all(len(bodies) == 1 for bodies in members.values())
    assert len(members) == len({r.body for r in receiver.requests}) < len(receiver.requests)
    assert [event["id"] for r in receiver.accepted for event in r.json] == ids + ids


@pytest.mark.parametrize("size", [10, 200_000])
def test_dropped_request_comes_again_with_the_same_id_and_body(db, receiver, size):
    receiver.answer_next(200, Drop(), Drop())
    subscribe(db, receiver.url)
    publish(db, key="k")
    id = publish(db, "x" * size, key="k")
    _, *tries = receiver.wait_for(4)
    assert len({(r.headers["Idempotency-Key"], r.body) for r in tries}) == 1
    assert tries[0].json["id"] == id


def test_headers_are_sent_and_replace_the_usual_ones(db, receiver):
    headers = {
        "content-type": "text/plain",
        "Idempotency-Key": "order-{data.n}",
        " X-Count ": 3,
        "X-Empty": "",
        "X-Json": '{"a": {"b": "{key}"}}',
    }
    subscribe(db, receiver.url.replace("http://", " HTTP://me:p%40ss@") + "/é 1\n", headers=headers)
    publish(db, {"n": 7}, key="k")
    (request,) = receiver.wait_for(1)
    assert request.path == "/%C3%A9%201"
    assert request.headers.get_all("Content-Type") == ["text/plain"]
    assert request.headers.get_all("Idempotency-Key") == ["order-7"]
    assert request.headers["Authorization"] == "Basic bWU6cEBzcw=="
    assert (request.headers["X-Count"], request.headers["X-Empty"]) == ("3", "")
    assert request.headers["X-Json"] == '{"a": {"b": "k"}}'


def test_request_keeps_nothing_of_the_url_before(db, receiver):
    """One at a time, so that all go by the same handle of libcurl."""
    paths = ["/a/../b?token=1", "/c", "/d?e[]=1", "/{type}"]
    subscribe(db, receiver.url.replace("//", "//me:pass@") + paths[0], name="0", topics="0")
    for n in (1, 2, 3):
        subscribe(db, receiver.url + paths[n], name=str(n), topics=str(n))
    for count, n in enumerate([0, 1, 0, 2, 0, 3, 1], 1):
        publish(db, topic=str(n))
        request = receiver.wait_for(count)[-1]
        wait_delivered(db, str(n))
        assert request.path == paths[n].format(type=n)
        assert ("Authorization" in request.headers) == (n == 0)


def test_values_stay_text_in_the_url(db, receiver):
    path = "/{type}/{ KEY }/{command}?id={id}&sku={data.lines.1.s k}&all={data.lines.0}"
    subscribe(db, receiver.url + path)
    value = AWKWARD + "\r\n"
    payload = {"a": {"lines": 1}, "b": '"lines":[', "lines": [{"s k": [1, "]"]}, {"s k": value}]}
    id = publish(db, payload, topic="kitchen.make/../x", key=value)
    (request,) = receiver.wait_for(1)
    encoded, first = quote(value, safe=""), quote('{"s k":[1,"]"]}', safe="")
    assert request.path == (
        f"/kitchen.make%2F..%2Fx/{encoded}/make%2F..%2Fx?id={id}&sku={encoded}&all={first}"
    )


def test_value_that_cannot_be_filled_in_fails_only_its_message(db, receiver):
    subscribe(db, receiver.url + "/{data.p}", headers={"X-Note": "{data.h}"}, retry=ONE_TRY)
    faults = [
        ({"h": "x"}, "{data.p} in the URL: the message has no such value"),
        ({"p": None, "h": "x"}, "no such value"),
        ({"p": "..", "h": "x"}, "another path"),
        ({"p": "", "h": "x"}, "another path"),
        ({"p": "x" * 8193, "h": "x"}, "longer than 8192 bytes"),
        ({"p": "x", "h": "a\r\nX-Injected: 1"}, '"X-Note": the value has a control character'),
    ]
    for payload, _ in faults:
        publish(db, payload)
    publish(db, {"p": "fine", "h": "a/b %"})

    for error, (_, expected) in zip(wait_dead(db, len(faults)), faults, strict=True):
        assert expected in error
    assert [(r.path, r.headers["X-Note"]) for r in receiver.wait_for(1)] == [("/fine", "a/b %")]


@pytest.mark.parametrize(
    ("encoding", "word"), [("LATIN1", "café"), ("EUC_KR", "한국"), ("SQL_ASCII", "café")]
)
def test_text_leaves_as_utf8(server, receiver, encoding, word):
    db = server.create_database(encoding=encoding)
    for format in ("structured", "binary", "form"):
        url = f"{receiver.url}/{format}/{word}/{{data.{word}}}"
        subscribe(db, url, name=format, format=format, secret=SECRET)
    payloads = [{word: word}, {word: word, "more": word * 50_000}]
    for payload in payloads:
        text = json.dumps(payload, ensure_ascii=False)
        db.sql("SELECT outbox.publish(%s, %s::jsonb, 'k')", [word, text])

    requests = receiver.wait_for(6)
    for format in ("structured", "binary", "form"):
        own = [r for r in requests if r.path == quote(f"/{format}/{word}/{word}")]
        for request, payload in zip(own, payloads, strict=True):
            verify(request)
            if format == "form":
                assert dict(parse_qsl(request.body.decode())) == payload
            else:
                assert event_of(request).get_type() == word
                assert event_of(request).get_data() == payload


def test_bytes_that_are_not_text_fail_only_their_message(server, receiver):
    db = server.create_database(encoding="SQL_ASCII")
    subscribe(db, receiver.url, batch_size=10, retry=ONE_TRY)
    with db.transaction():
        publish(db, "before")
        db.sql(r"SELECT outbox.publish('greeting', to_jsonb(E'\xff'::text))")
        publish(db, "after")
    assert "invalid byte sequence" in wait_dead(db, 1)[0]
    assert sorted(e["data"] for r in receiver.wait_for(2) for e in r.json) == ["after", "before"]


def test_rate_limit_spaces_requests(db, receiver):
    subscribe(db, receiver.url, rate_limit=20)
    began = time.monotonic()
    db.sql("SELECT outbox.publish('greeting', '{}') FROM generate_series(1, 11)")
    assert receiver.wait_for(11)[-1].time - began >= 0.49


def test_large_payloads_keep_the_relay_under_100_mb(db, receiver):
    subscribe(db, receiver.url + "/{data.z}", secret=SECRET)
    db.sql(
        "SELECT outbox.publish('big', jsonb_build_object('a', repeat('x', 16 << 20), 'z', n))"
        " FROM generate_series(1, 6) n"
    )
    requests = receiver.wait_for(6)
    assert sorted(r.path for r in requests) == [f"/{n}" for n in range(1, 7)]
    assert len(requests[0].json["data"]["a"]) == 16 << 20
    assert relay_memory_mb(db) < 100
