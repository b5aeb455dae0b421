"""The harness itself: other tests prove nothing if it misses a crash or a request."""

import http.client
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from devcluster import ROOT
from harness import Drop, Endless, Hang, Reset, Response, wait_until


def post(connection, body="{}"):
    connection.request("POST", "/hook?a=1", body, {"X-Test": "yes"})
    return connection.getresponse()


@pytest.fixture
def client(receiver):
    connection = http.client.HTTPConnection("127.0.0.1", receiver.port, timeout=30)
    yield connection
    connection.close()


def test_tcp_needs_the_password(db):
    with psycopg.connect(db.conninfo(tcp=True)) as connection:
        assert connection.info.host == "127.0.0.1"
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(db.conninfo(tcp=True), password="wrong")
    assert db.server.directory.stat().st_mode & 0o077 == 0


def test_reset_drops_what_a_test_left(db):
    db.sql("CREATE ROLE alice LOGIN")
    db.connect(user="alice").sql("BEGIN; PREPARE TRANSACTION 'left'")
    db.server.create_database("it's LATIN", encoding="LATIN1")
    db.server.reset()
    assert db.server.admin.one("SELECT count(*) FROM pg_database") == 3
    assert db.server.admin.one("SELECT to_regrole('alice')") is None


def test_only_crashes_that_were_not_asked_for_are_reported(make_server):
    server = make_server()
    db = server.create_database()
    db.sql("CREATE TABLE t AS SELECT 1 AS n")
    server.kill_backend(db.conn.pid)
    server.crash()
    assert db.one("TABLE t") == 1
    assert server.crashes() == []

    pid = db.conn.pid
    os.kill(pid, signal.SIGKILL)
    assert f"(PID {pid})" in wait_until(server.crashes)[0]
    server._killed.add(pid)


def test_standby_follows_and_is_promoted(make_server):
    primary = make_server()
    db = primary.create_database()
    standby = make_server(standby_of=primary)
    db.sql("CREATE TABLE t AS SELECT 1 AS n")
    standby.wait_for_replay(primary)
    standby.promote()
    assert standby.database(db.name).one("UPDATE t SET n = n + 1 RETURNING n") == 2


def test_killed_owner_leaves_no_server_or_files():
    command = [sys.executable, ROOT / "scripts/with-cluster", "sh", "-c", "echo $PGHOST; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        directory = Path(owner.stdout.readline().decode().strip())
        port = int((directory / "data/postmaster.pid").read_text().splitlines()[3])
        owner.kill()
    wait_until(lambda: not directory.parent.exists())
    with pytest.raises(ConnectionRefusedError):
        http.client.HTTPConnection("127.0.0.1", port).connect()


def test_wait_until_names_the_condition():
    with pytest.raises(AssertionError, match=r"(?s)1 > 2.*last result: False"):
        wait_until(lambda: 1 > 2, 0.01)


def test_receiver_records_and_answers_on_one_connection(receiver, client):
    receiver.answer = lambda request: Response(201, request.json, {"X-Echo": "1"})
    receiver.answer_next(503)
    assert post(client).read() == b""
    assert post(client, '{"n": 1}').read() == b'{"n": 1}'
    assert [(r.status, r.connection) for r in receiver.requests] == [(503, 1), (201, 1)]
    assert [(r.path, r.headers["x-test"]) for r in receiver.accepted] == [("/hook?a=1", "yes")]


def test_receiver_misbehaves(receiver, client):
    hang = Hang(then=Endless())
    receiver.answer_next(Drop(), Reset(), hang)
    with pytest.raises(http.client.RemoteDisconnected):
        post(client)
    with pytest.raises(ConnectionResetError, match="reset by peer"):
        post(client)
    client.request("POST", "/", "{}")
    assert receiver.wait_for(3)[2].status is None
    hang.release()
    assert len(client.getresponse().read(1_000_000)) == 1_000_000


def test_receiver_goes_down_and_comes_back(receiver, client):
    post(client).read()
    receiver.down()
    with pytest.raises(ConnectionError):
        post(client)
    client.close()
    with pytest.raises(ConnectionRefusedError):
        client.connect()
    receiver.up()
    assert post(client).status == 200


def test_receiver_asks_for_a_client_certificate(make_receiver):
    receiver = make_receiver(tls=True, require_client_cert=True)
    context = ssl.create_default_context(cafile=receiver.tls.ca_file)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        post(http.client.HTTPSConnection("127.0.0.1", receiver.port, context=context))
    context.load_cert_chain(receiver.tls.client_cert_file, receiver.tls.client_key_file)
    post(http.client.HTTPSConnection("127.0.0.1", receiver.port, context=context))
    assert [r.client_cert["subjectAltName"] for r in receiver.requests] == [
        (("DNS", "client.test"),)
    ]
