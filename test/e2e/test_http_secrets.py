"""Secrets in files, mistakes in outbox.http(), and that no error gives a secret away."""

import base64
import json
import os
from urllib.parse import unquote

import psycopg
import pytest
from psycopg.sql import SQL
from standardwebhooks import Webhook

from harness import Response, wait_until
from harness.delivery import status
from webhooks import (
    NEXT_SECRET,
    ONE_TRY,
    SECRET,
    http,
    publish,
    subscribe,
    wait_dead,
    wait_delivered,
    wait_unavailable,
)

URL = "https://example.test"
CERTIFICATE = "-----BEGIN CERTIFICATE-----"


def test_changed_files_take_effect(db, make_receiver, write_secret):
    first, second = make_receiver(), make_receiver()
    write_secret("base", first.url + "/v1\n")
    write_secret("token", "{id}${other}\n")
    write_secret("key", SECRET + "\n")
    subscribe(db, "${base}/{type}", secret="${key}", headers={"Authorization": "Bearer ${token}"})
    publish(db)
    (request,) = first.wait_for(1)
    assert request.path == "/v1/greeting"
    assert request.headers["Authorization"] == "Bearer {id}${other}"
    Webhook(SECRET).verify(request.body, dict(request.headers))

    write_secret("token", "new")
    write_secret("key", f"{SECRET}\n{NEXT_SECRET}\n")
    write_secret("base", second.url)
    request = wait_until(lambda: publish(db) and second.requests)[0]
    assert request.headers["Authorization"] == "Bearer new"
    Webhook(NEXT_SECRET).verify(request.body, dict(request.headers))
    assert status(db)["destination"] == "${base}"


def test_unusable_file_makes_the_destination_unavailable(db, receiver, write_secret):
    def wait_for_error(part):
        wait_until(lambda: part in wait_unavailable(db), describe=lambda: status(db))

    subscribe(db, "${url}", retry=ONE_TRY)
    publish(db)
    wait_for_error('could not read secret "url": No such file')
    path = write_secret("url", "\n")
    wait_for_error('secret "url" is empty')
    path.unlink()
    os.mkfifo(path)
    wait_for_error("not a regular file")
    write_secret("url", "ftp://hunter2")
    wait_for_error("does not start with http")
    write_secret("url", receiver.url + "/hunter2\r\nX: 1")
    wait_for_error("control character")
    assert "hunter2" not in db.server.log()

    write_secret("url", receiver.url)
    wait_delivered(db)


def test_file_cannot_leave_the_host_to_a_placeholder(db, receiver, write_secret):
    write_secret("base", receiver.url)
    subscribe(db, "${base}{key}")
    publish(db, key="")
    assert "placeholder stands before the path" in wait_unavailable(db)


def test_directory_that_is_not_set_is_named(db, receiver):
    subscribe(db, receiver.url, secret="${key}", retry=ONE_TRY)
    publish(db)
    assert "outbox_saga.secrets_directory is not set" in wait_unavailable(db)


def test_echoed_secrets_stay_out_of_errors(db, receiver, write_secret):
    basic = base64.b64encode(b"alice:pass@word9").decode()
    echoes = [
        lambda r: r.path,
        lambda r: unquote(r.path).upper(),
        lambda r: json.dumps(r.headers["X-Key"]).replace("/", "\\/"),
        lambda r: r.headers["X-Key"][:10] + "[truncated]",
        lambda r: r.headers["Authorization"],
        lambda r: base64.b64decode(r.headers["Authorization"].split()[1]).decode(),
        lambda r: r.headers["X-Tenant"],
        lambda r: "." * 240 + r.headers["X-Key"],
    ]
    receiver.answer = lambda r: Response(401, "no access: " + echoes[r.json["data"]["n"]](r))
    write_secret("token", "Zq81xLongToken/77+ab")
    subscribe(
        db,
        receiver.url.replace("//", "//alice:pass%40word9@") + "/T0K/hidden%41path?sig=s3cr3t",
        headers={"X-Key": "${token}", "X-Tenant": "{data.tenant} tailpiece"},
        retry=ONE_TRY,
    )
    for n in range(len(echoes)):
        publish(db, {"n": n, "tenant": "acmecorp"})

    errors = wait_dead(db, len(echoes))
    assert all(error.startswith("status 401: no access: ") for error in errors)
    shown = " ".join([*errors, str(status(db)), db.server.log()]).lower()
    for secret in f"alice word9 {basic[:8]} t0k hidden s3cr3t zq81x +ab acmecorp tailpiece".split():
        assert secret.lower() not in shown
    assert status(db)["destination"] == receiver.url


MISTAKES = [
    (None, {}, '"url" must not be null'),
    ("example.test/hunter2", {}, "does not start with http"),
    ("file:///hunter2", {}, "does not start with http"),
    ("https:///hunter2", {}, "no host"),
    ("https://me:hunter2@example.test:99999/${name}", {}, "invalid URL"),
    ("https://{key}.example.test/hunter2", {}, "placeholder stands before the path"),
    (URL + "{key}", {}, "placeholder stands before the path"),
    ("https://${user}@{key}/", {}, "placeholder stands before the path"),
    (URL + "/hunter2#x", {}, "would not be sent"),
    (URL + "/hunter2\r\nX: 1", {}, "control character"),
    (URL + "/{hunter2}", {}, "invalid placeholder in the URL"),
    (URL + "/{data.}", {}, "invalid placeholder"),
    (URL + "/{id", {}, "invalid placeholder"),
    (URL + "/" + "hunter2" * 3000, {}, "too long"),
    (URL + "/{id}", {"batch_size": 2}, "for a batch"),
    (URL + "/${../hunter2}", {}, "invalid reference"),
    (URL, {"secret": "${..}"}, "invalid reference"),
    (URL, {"secret": "${/hunter2}"}, "invalid reference"),
    (URL, {"secret": "whsec_hunter2!"}, "not a key in base64"),
    (URL, {"secret": "whsec_"}, "not a key in base64"),
    (URL, {"secret": " "}, "is empty"),
    (URL, {"secret": f"{SECRET} " * 5}, "more than 4"),
    (URL, {"headers": ["X: hunter2"]}, "must be a JSON object"),
    (URL, {"headers": {"X: hunter2": ""}}, 'invalid after "X"'),
    (URL, {"headers": {"X": "hunter2\r\nY: 1"}}, "control character"),
    (URL, {"headers": {"X": None}}, "is null"),
    (URL, {"headers": {"X": "{topic}"}}, 'invalid placeholder in header "X"'),
    (URL, {"headers": {"X": "hunter2", "x": "2"}}, "given twice"),
    (URL, {"headers": {"content-length": "1"}}, "cannot set"),
    (URL, {"headers": {"ce-id": "1"}, "format": "binary"}, "cannot set"),
    (URL, {"headers": {"Webhook-Id": "1"}, "secret": "${key}"}, "cannot set"),
    (URL + "/hunter2", {"format": "xml"}, 'unknown format "xml"'),
    (URL, {"format": "form", "batch_size": 2}, "cannot send batches"),
    (URL, {"batch_size": 0}, "out of range"),
    (URL, {"concurrency": None}, "must not be null"),
    (URL, {"timeout": "0"}, "out of range"),
    (URL, {"rate_limit": 0}, "out of range"),
    (URL, {"rate_limit": "NaN"}, "out of range"),
    (URL, {"ca_cert": "/hunter2/ca.pem"}, "holds no CERTIFICATE"),
    (URL, {"client_cert": CERTIFICATE}, "given together"),
    (URL, {"ca_cert": CERTIFICATE, "verify_tls": False}, "verify_tls"),
    ("http://example.test", {"ca_cert": "${ca}"}, "http:// URL"),
]


def test_mistakes_are_refused_without_showing_a_secret(db):
    position = db.server.log_position()
    for url, options, expected in MISTAKES:
        with pytest.raises(psycopg.Error, match=expected) as caught:
            db.sql(SQL("SELECT {}").format(http(url, **options)))
        assert caught.value.sqlstate[:2] in ("22", "54")
        assert caught.value.diag.message_hint
        assert "hunter2" not in str(caught.value)
    assert "hunter2" not in db.server.log(position)


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("https://me:secret@example.test:8443/secret?secret", "https://example.test:8443"),
        ("https://example.test?to=me@secret", "https://example.test"),
        ("https://${user}:${password}@${host}/secret", "https://${host}"),
        ("${base}secret", "${base}"),
    ],
)
def test_label_shows_only_the_host(db, url, label):
    assert db.one("SELECT (outbox.http(%s)).options ->> 'label'", [url]) == label
