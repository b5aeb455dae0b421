"""What the HTTP destination makes of an answer, or of none."""

import email.utils
import socket
import threading
import time

import pytest

from harness import Endless, Hang, Reset, Response, wait_until
from harness.delivery import status
from webhooks import (
    ONE_TRY,
    publish,
    relay_memory_mb,
    subscribe,
    wait_dead,
    wait_delivered,
    wait_error,
    wait_unavailable,
)


def test_any_2xx_is_a_delivery_whatever_its_body(db, receiver):
    answers = [201, 204, Response(200, b"\0\xff\xfe"), *[Endless()] * 20]
    receiver.answer_next(*answers)
    subscribe(db, receiver.url)
    ids = [publish(db, key="k") for _ in answers]
    wait_delivered(db)
    assert [r.json["id"] for r in receiver.requests] == ids
    assert relay_memory_mb(db) < 50


def test_body_that_stalls_does_not_hold_the_key(db):
    connections = []

    def promise_a_body(listener):
        for _ in range(2):
            connections.append(listener.accept()[0])
            connections[-1].recv(65536)
            connections[-1].sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nx")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=promise_a_body, args=[listener], daemon=True).start()
        subscribe(db, f"http://127.0.0.1:{listener.getsockname()[1]}", timeout="1 h")
        publish(db, key="k")
        publish(db, key="k")
        wait_delivered(db)
    assert len(connections) == 2
    for connection in connections:
        connection.close()


def test_redirect_is_a_failure_and_is_not_followed(db, receiver, make_receiver):
    elsewhere = make_receiver()
    receiver.answer = Response(302, headers={"Location": elsewhere.url})
    subscribe(db, receiver.url, retry=ONE_TRY)
    publish(db)
    assert wait_dead(db, 1) == ["status 302: redirects are not followed"]
    assert elsewhere.requests == []


def test_error_quotes_a_bounded_line_of_the_body(db, receiver):
    bodies = [b"", "no\r\n  café", b"a\0b \xff", "word " * 10_000]
    receiver.answer = lambda request: Response(400, bodies[request.json["data"]])
    subscribe(db, receiver.url, retry=ONE_TRY)
    for n in range(len(bodies)):
        publish(db, n)
    assert wait_dead(db, len(bodies)) == [
        "status 400",
        "status 400: no café",
        "status 400: a?b ?",
        "status 400: " + "word " * 51 + "...",
    ]


def test_retry_after_is_obeyed_within_a_cap(db, receiver):
    waits = {
        "120": 120,
        email.utils.formatdate(time.time() + 600, usegmt=True): 600,
        "86400": 3600,
        "9" * 30: 3600,
        "Fri, 31 Dec 9999 23:59:59 GMT": 3600,
        "Sun, 06 Nov 1994 08:49:37 GMT": 30,
        "soon": 30,
        "-500": 30,
        "": 30,
    }
    receiver.answer = lambda request: Response(500, headers={"retry-after": request.json["data"]})
    subscribe(db, receiver.url, retry="outbox.backoff('30 s', '30 s')")
    for value in waits:
        publish(db, value)
    wait_until(lambda: status(db)["failing"] == len(waits))
    query = "SELECT payload, extract(epoch FROM next_attempt_at - now()) FROM outbox.failures"
    assert {value: float(wait) for value, wait in db.sql(query)} == pytest.approx(waits, abs=25)


@pytest.mark.parametrize("code", [429, 503])
def test_retry_after_holds_the_whole_subscription(db, receiver, code):
    receiver.answer_next(Response(code, headers={"Retry-After": "1"}))
    subscribe(db, receiver.url, retry=ONE_TRY, concurrency=1)
    publish(db)
    publish(db)
    assert wait_unavailable(db) == f"status {code}"
    first, second, _ = receiver.wait_for(3)
    assert second.time - first.time >= 1


def test_410_pauses_the_subscription(db, receiver):
    receiver.answer = 410
    subscribe(db, receiver.url)
    publish(db)
    wait_until(lambda: status(db)["state"] == "paused")
    assert (status(db)["backlog"], status(db)["last_error"]) == (1, "status 410")


def test_refused_connection_blames_no_message(db, receiver):
    receiver.down()
    subscribe(db, receiver.url, retry=ONE_TRY)
    publish(db)
    assert wait_unavailable(db) == "connect: Connection refused"
    receiver.up()
    wait_delivered(db)


@pytest.mark.parametrize(("answer", "phase"), [(Hang(), "timeout:"), (Reset(), "connection lost:")])
def test_request_without_an_answer_is_tried_again(db, receiver, answer, phase):
    receiver.answer = answer
    subscribe(db, receiver.url, timeout="300 ms", retry=ONE_TRY)
    publish(db)
    assert wait_error(db).startswith(phase)
    receiver.answer = 200
    wait_delivered(db)
