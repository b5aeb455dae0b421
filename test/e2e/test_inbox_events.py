"""What inbox.receive() takes, how it is stored and forwarded, and what it refuses."""

import base64
import json
import uuid
from datetime import datetime, timezone

import psycopg
import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v03.event import CloudEvent as CloudEventV03
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1.conversion import to_json
from cloudevents.v1.http import CloudEvent as LegacyCloudEvent

from events import event, receive, stored
from harness.delivery import round_trip, settle, subscribe

NOON = datetime(2026, 4, 5, 12, 0, 0, 123456, timezone.utc)
REQUIRED = {"source": "urn:shop", "type": "order.placed"}


def test_event_is_stored_with_its_key_and_attributes(db):
    sent = event(
        time="2026-04-05T14:00:00.123456+02:00",
        partitionkey="order 7",
        sequence="00000000000000000042",
        datacontenttype="application/json",
        subject="7",
        tenant="acme",
        rush=True,
        weight=3,
        data={"total": 2**70},
    )
    assert receive(db, sent) == 1
    assert stored(db) == [
        {
            "seq": 1,
            "id": uuid.UUID(sent["id"]),
            "source": "/shop",
            "topic": "order.placed",
            "key": "order 7",
            "payload": {"total": 2**70},
            "attributes": {"subject": "7", "tenant": "acme", "rush": True, "weight": 3},
            "created_at": NOON,
        }
    ]


def test_optional_attributes_may_be_absent_or_null(db):
    assert receive(db, [event(), event(time=None, data=None, subject=None, data_base64=None)]) == 2
    columns = "key, payload::text, attributes, now() - created_at < '1 min' AS recent"
    bare = {"key": None, "payload": "null", "attributes": None, "recent": True}
    assert stored(db, columns) == [bare, bare]


def test_event_may_be_jsonb_json_or_text(db):
    for cast in ("", "::jsonb", "::json", "::text", "::varchar"):
        assert db.one(f"SELECT inbox.receive(event => %s{cast})", [json.dumps(event())]) == 1
    assert receive(db, []) == 0


def test_what_has_one_plain_meaning_is_taken(db):
    sloppy = {"specVersion": 1.0, "ID": 17, "source": "s", "type": "t", "Tenant_Id": {"a": 1}}
    assert receive(db, sloppy | {"time": "2026-04-05 12:00:00.123456"}) == 1
    assert stored(db, "attributes, created_at") == [
        {"attributes": {"receivedid": "17", "tenantid": '{"a":1}'}, "created_at": NOON}
    ]


def test_events_of_the_official_sdk_are_forwarded_as_they_came(db, receiver):
    subscribe(db, receiver, more="forward => true")
    common = REQUIRED | {"specversion": "1.0", "time": NOON, "partitionkey": "k"}
    kinds = [
        ("application/json", {"a": [1, "é"]}),
        ("application/problem+json; charset=utf-8", {"title": "no"}),
        ("text/xml", '<much wow="xml"/>'),
        ("image/png", bytes(range(256))),
        (None, b"\x00\xff"),
    ]
    ids = ["A234-1234", 'a "b"\\ é\n', "7", str(uuid.uuid4()).upper(), str(uuid.uuid4())]
    sent = [
        CloudEvent(
            common
            | {"id": id, "sequence": str(n), "dataschema": "urn:schema"}
            | ({"datacontenttype": content_type} if content_type else {}),
            data,
        )
        for n, (id, (content_type, data)) in enumerate(zip(ids, kinds, strict=True))
    ]
    for each in sent:
        assert db.one("SELECT inbox.receive(%s)", [JSONFormat().write(each).decode()]) == 1

    for each, request in zip(sent, receiver.wait_for(len(sent)), strict=True):
        forwarded = JSONFormat().read(CloudEvent, request.body)
        assert forwarded.get_attributes() == each.get_attributes()
        assert forwarded.get_data() == each.get_data()
        assert receive(db, request.json) == 0


def test_older_versions_of_the_sdk_and_the_specification(db):
    binary = {"datacontenttype": "application/octet-stream"}
    old = CloudEventV03(REQUIRED | binary | {"id": "1", "specversion": "0.3"}, b"\xff")
    for text in (
        to_json(LegacyCloudEvent(REQUIRED, {"a": 1})),
        to_json(LegacyCloudEvent(REQUIRED | {"datacontenttype": "application/json"}, b'{"a": 2}')),
        to_json(LegacyCloudEvent(REQUIRED)),
        JSONFormat().write(old),
    ):
        assert db.one("SELECT inbox.receive(%s)", [text.decode()]) == 1
    assert db.sql("SELECT payload, attributes ->> 'receivedencoding' FROM outbox.messages") == [
        ({"a": 1}, None),
        ({"a": 2}, None),
        (None, None),
        ("/w==", "base64"),
    ]


def test_encoding_attribute_of_the_older_specification_is_now_an_extension(db):
    receive(db, event(datacontentencoding="base64", data={"a": 1}))
    assert stored(db, "payload, attributes") == [
        {"payload": {"a": 1}, "attributes": {"datacontentencoding": "base64"}}
    ]


def test_binary_format_forwards_the_senders_id(db, receiver):
    subscribe(db, receiver, http="format => 'binary'", more="forward => true")
    receive(db, event("order 7\r\n"))
    assert receiver.wait_for(1)[0].headers["ce-id"] == "order%207%0D%0A"


def test_binary_format_forwards_data_as_it_came(db, receiver):
    subscribe(db, receiver, http="format => 'binary'", more="forward => true")
    problem, text = "application/problem+json", "text/plain; charset=utf-8"
    cases = [
        ({"data": "a"}, "application/json", b'"a"'),
        ({"datacontenttype": problem, "data": "a"}, problem, b'"a"'),
        ({"datacontenttype": text, "data": 'é "a"\n'}, text, 'é "a"\n'.encode()),
        ({"datacontenttype": text}, text, b""),
        ({"datacontenttype": "image/png", "data_base64": "AP8="}, "image/png", b"\0\xff"),
        ({"data_base64": "AP8="}, "application/octet-stream", b"\0\xff"),
        ({"datacontenttype": "a/b\r\nX: 1", "data": "a"}, "a/b%0D%0AX: 1", b"a"),
    ]
    receive(db, [event(partitionkey="k", sequence="7", **members) for members, _, _ in cases])
    requests = receiver.wait_for(len(cases))
    assert [(r.headers["content-type"], r.body) for r in requests] == [case[1:] for case in cases]
    assert {r.headers["ce-sequence"] for r in requests} == {"7"}
    assert [name for r in requests for name in r.headers if "received" in name] == []


def test_sender_cannot_set_what_is_put_back_on_forwarding(db, receiver):
    subscribe(db, receiver, more="forward => true")
    sent = event(receivedid="other", receivedencoding="base64", data={"a": 1})
    receive(db, sent)
    forwarded = receiver.wait_for(1)[0].json
    assert (forwarded["id"], forwarded["data"]) == (sent["id"], {"a": 1})


def test_received_event_goes_out_only_where_it_is_to_be_forwarded(db, receiver):
    subscribe(db, receiver)
    db.sql("SELECT outbox.subscribe('local', 'order.*', outbox.pull())")
    receive(db, event())
    settle(db)
    assert receiver.requests == []
    assert db.column("SELECT topic FROM outbox.poll('local')") == ["order.placed"]


def test_event_that_looks_like_a_command_is_an_ordinary_message(db, receiver):
    subscribe(db, receiver, "kitchen", topics="nothing", more="forward => true")
    marks = {"sagaid": str(uuid.uuid4()), "sagastep": "s", "sagaphase": "action", "sagatoken": "t"}
    receive(db, event(type="kitchen.cook", address="kitchen", origin="A", **marks))
    assert stored(db, "topic") == [{"topic": "kitchen.cook"}]
    round_trip(db)
    assert receiver.requests == []


def test_id_has_the_same_uuid_in_every_encoding(server):
    expected = uuid.uuid5(uuid.uuid5(uuid.NAMESPACE_URL, "/shop"), "café")
    for encoding in ("UTF8", "LATIN1"):
        db = server.create_database(encoding=encoding)
        data = base64.b64encode('"crème"'.encode()).decode()
        receive(db, event("café", datacontenttype="text/json", data_base64=data))
        assert stored(db, "id, payload #>> '{}' AS text") == [{"id": expected, "text": "crème"}]


def without(name):
    return {key: value for key, value in event().items() if key != name}


REFUSED = [
    *((without(name), f'"{name}" is missing') for name in ("id", "source", "type", "specversion")),
    (event(""), '"id" is empty'),
    (event(True), '"id" must be a string, not true'),
    (event("x" * 9000), '"id" is too long'),
    (event(specversion="2.0"), 'unknown specversion "2.0"'),
    (event(type="a\nb"), "control character"),
    (event(type="t" * 256), "is too long"),
    (event(time="now"), 'invalid time "now"'),
    (event(time="2026-02-30T00:00:00Z"), "2026-02-30"),
    (event(time="9999-12-31T23:59:59-10:00"), "invalid time"),
    (event(data=1, data_base64="AA=="), "both"),
    (event(data_base64="!"), "base64"),
    (event(data_base64="ew==", datacontenttype="application/json"), "type json"),
    (event(data_base64="AA==", datacontenttype="application/json"), "0x00"),
    (event(data="\0"), "Unicode escape"),
    (event(tenant="a", Tenant="b"), '"tenant" is given twice'),
    (event(**{"-": 1}), 'invalid attribute name "-"'),
    (event(note="x" * 40000), "attributes are too large"),
    (event(**{f"a{n}": n for n in range(5000)}), "attributes are too large"),
    ("text", "must be a JSON object"),
    ([event(), [event()]], "event at index 1: an event must be a JSON object"),
    ([event(), event(), without("id")], 'event at index 2: attribute "id" is missing'),
]


def test_the_rest_is_refused_with_the_cause_and_nothing_is_kept(db):
    for sent, cause in REFUSED:
        with pytest.raises(psycopg.Error, match=cause) as raised:
            receive(db, sent)
        assert raised.value.sqlstate[:2] in ("22", "42", "54"), cause
    with pytest.raises(psycopg.errors.InvalidTextRepresentation):
        db.sql("SELECT inbox.receive('{')")
    with pytest.raises(psycopg.errors.NullValueNotAllowed):
        db.sql("SELECT inbox.receive(NULL)")
    assert stored(db) == []
    assert db.one("SELECT count(*) FROM inbox.seen") == 0
