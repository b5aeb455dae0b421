"""What the tests of the HTTP destination share."""

import base64
import json
from pathlib import Path

import pytest
from psycopg.sql import SQL, Identifier, Literal

from harness import wait_until
from harness.delivery import relay_pid, status

SECRET = "whsec_" + base64.b64encode(b"the first key, of 32 bytes......").decode()
NEXT_SECRET = "whsec_" + base64.b64encode(b"the key that takes over.").decode()

QUICK = "outbox.backoff('20 ms', '100 ms')"
ONE_TRY = "outbox.backoff('20 ms', '100 ms', '0')"


def http(url, **options):
    """A call of outbox.http(), spelt out as a migration would have it."""
    arguments = [Literal(url)] + [
        SQL("{} => {}").format(Identifier(name), json.dumps(v) if isinstance(v, dict | list) else v)
        for name, v in options.items()
    ]
    return SQL("outbox.http({})").format(SQL(", ").join(arguments))


def subscribe(db, url, *, name="hook", topics="*", retry=QUICK, **options):
    call = SQL("SELECT outbox.subscribe({}, {}, {}, retry => {})")
    db.sql(call.format(name, topics, http(url, **options), SQL(retry)))


def publish(db, payload=None, *, topic="greeting", key=None, attributes=None):
    arguments = [topic, json.dumps({} if payload is None else payload), key, attributes]
    return str(db.one("SELECT outbox.publish(%s, %s::jsonb, %s, %s::jsonb)", arguments))


def wait_delivered(db, name="hook"):
    wait_until(lambda: status(db, name)["backlog"] == 0, describe=lambda: status(db, name))


def wait_error(db, name="hook"):
    return wait_until(lambda: status(db, name)["last_error"])


def wait_unavailable(db, name="hook"):
    """Returns the error, having checked that no message was blamed for it."""
    wait_until(
        lambda: status(db, name)["state"] == "unavailable", describe=lambda: status(db, name)
    )
    assert db.sql("SELECT * FROM outbox.failures WHERE subscription = %s", [name]) == []
    return status(db, name)["last_error"]


def wait_dead(db, count):
    """Returns the errors of the dead letters, in the order of the log."""
    query = "SELECT last_error FROM outbox.failures WHERE state = 'dead' ORDER BY seq"
    wait_until(lambda: len(db.column(query)) >= count, describe=lambda: status(db))
    return db.column(query)


def relay_memory_mb(db):
    return peak_memory_mb(relay_pid(db))


def peak_memory_mb(pid):
    """A server process's peak resident memory, less the shared buffers that it has touched."""
    if "libasan" in Path(f"/proc/{pid}/maps").read_text():
        pytest.skip("ASan keeps freed memory")
    with open(f"/proc/{pid}/status") as file:
        fields = dict(line.split(":", 1) for line in file)
    return (int(fields["VmHWM"].split()[0]) - int(fields["RssShmem"].split()[0])) / 1024


def set_for_database(db, name, value):
    db.sql(SQL("ALTER DATABASE {} SET {} = {}").format(Identifier(db.name), SQL(name), str(value)))
