"""inbox.verify() agrees with the official Standard Webhooks library."""

from datetime import datetime, timedelta, timezone

import psycopg
import pytest
from psycopg import errors
from standardwebhooks import Webhook, WebhookVerificationError

from events import stored
from webhooks import NEXT_SECRET, SECRET, publish, subscribe

BODY = '{"dish":  "crème brûlée"}\n'


def signed(body=BODY, secret=SECRET, minutes_ago=0):
    time = datetime.now(timezone.utc) - timedelta(minutes=minutes_ago)
    return {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": Webhook(secret).sign("msg_1", time, body),
    }


def verify(db, body, headers, secret=SECRET):
    return db.one("SELECT inbox.verify(%s, %s, %s)", [body, headers, secret])


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1", "SQL_ASCII"])
def test_signature_of_the_library_holds(server, encoding):
    db = server.create_database(encoding=encoding)
    for body in BODY, "", b"\xff\x00":
        assert verify(db, body, signed(body))


def test_headers_may_come_as_frameworks_give_them(db):
    headers = signed()
    other = signed(secret=NEXT_SECRET)["webhook-signature"]
    for given in (
        {name.title(): value for name, value in headers.items()},
        {name.upper(): [value] for name, value in headers.items()},
        headers | {"webhook-timestamp": int(headers["webhook-timestamp"]), "host": None},
        headers | {"webhook-signature": f"v1a,AAAA {other}  {headers['webhook-signature']}"},
        headers | {"webhook-signature": f"{headers['webhook-signature']}, {other}"},
    ):
        assert verify(db, BODY, given)


def test_either_secret_holds_during_a_rotation(db):
    for secret in SECRET, NEXT_SECRET:
        assert verify(db, BODY, signed(secret=secret), f"{SECRET} {NEXT_SECRET}")


def test_what_the_library_rejects_is_rejected_with_the_cause(db):
    good = signed()
    signature = good["webhook-signature"]
    for body, headers, cause in [
        (BODY.strip(), good, "no signature"),
        (BODY, signed(secret=NEXT_SECRET), "no signature"),
        (BODY, good | {"webhook-id": "msg_2"}, "no signature"),
        (BODY, good | {"webhook-timestamp": str(int(good["webhook-timestamp"]) + 1)}, "no sig"),
        *(
            (BODY, good | {"webhook-signature": wrong}, "no signature")
            for wrong in ("v1,", signature[:-1], signature + "A", "v2" + signature[2:])
        ),
        (BODY, signed(minutes_ago=6), "too old"),
        (BODY, signed(minutes_ago=-6), "too new"),
        (BODY, good | {"webhook-timestamp": "9" * 30}, "invalid webhook-timestamp"),
        (BODY, good | {"webhook-timestamp": "today"}, "invalid webhook-timestamp"),
        *((BODY, good | {name: ""}, f'"{name}" is missing') for name in good),
        (BODY, {}, "is missing"),
    ]:
        with pytest.raises(WebhookVerificationError):
            Webhook(SECRET).verify(body, headers)
        with pytest.raises(errors.InvalidAuthorizationSpecification, match=cause) as raised:
            verify(db, body, headers)
        assert signature[3:] not in str(raised.value)


def test_tolerance_can_be_widened(db):
    query = "SELECT inbox.verify(%s, %s, %s, tolerance => '1 hour')"
    assert db.one(query, [BODY, signed(minutes_ago=59), SECRET])


def test_bad_argument_never_passes_for_a_valid_signature(db):
    for arguments, sqlstate in [
        ("NULL, %(headers)s, %(secret)s", "22004"),
        ("%(body)s, NULL, %(secret)s", "22004"),
        ("%(body)s, %(headers)s, NULL", "22004"),
        ("%(body)s, %(headers)s, %(secret)s, NULL", "22004"),
        ("%(body)s, %(headers)s, %(secret)s, '-1 s'", "22023"),
        ("%(body)s, %(headers)s, ''", "22023"),
        ("%(body)s, %(headers)s, 'whsec_'", "22023"),
        ("%(body)s, '[]', %(secret)s", "22023"),
    ]:
        values = {"body": BODY, "headers": signed(), "secret": SECRET}
        with pytest.raises(psycopg.Error) as raised:
            db.sql(f"SELECT inbox.verify({arguments})", values)
        assert raised.value.sqlstate == sqlstate


def test_webhook_of_one_database_is_verified_and_received_by_another(server, db, receiver):
    other = server.create_database()
    subscribe(db, receiver.url, secret=SECRET)
    id = publish(db, {"dish": "crème"})
    [request] = receiver.wait_for(1)
    query = "SELECT inbox.receive(%(body)s) WHERE inbox.verify(%(body)s, %(headers)s, %(secret)s)"
    values = {"body": request.body.decode(), "headers": dict(request.headers), "secret": SECRET}
    assert [other.one(query, values), other.one(query, values)] == [1, 0]
    assert stored(other) == stored(db)
    assert str(stored(other)[0]["id"]) == id
