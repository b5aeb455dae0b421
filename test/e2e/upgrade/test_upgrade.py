"""After pg_upgrade, from PG_CONFIG's version to NEW_PG_CONFIG's, work goes on by itself."""

import os

import pytest

from devcluster import Installation
from harness import Server
from unfinished import Unfinished


@pytest.fixture
def new(installation):
    """A server that has not started.  The old version's build comes first, and is kept."""
    with Installation(os.environ["NEW_PG_CONFIG"]) as newer:
        server = Server(newer, {"fsync": False})
        yield server
        crashes = server.crashes()
        server.destroy()
        assert crashes == []


def has_checksums(server):
    control = server.installation.run("pg_controldata", server.data)
    return "Data page checksum version: 0" not in " ".join(control.split())


def upgrade(old, new):
    if has_checksums(new) and not has_checksums(old):
        old.installation.run("pg_checksums", "--enable", "--no-sync", old.data)
    new.installation.run(
        "pg_upgrade",
        f"--old-bindir={old.installation.bindir}",
        f"--old-datadir={old.data}",
        f"--old-port={old.port}",
        f"--new-bindir={new.installation.bindir}",
        f"--new-datadir={new.data}",
        f"--new-port={new.port}",
        f"--socketdir={new.directory}",
        "--username=postgres",
        "--no-sync",
    )


@pytest.mark.timeout(900)
def test_upgraded_cluster_finishes_all_work(make_server, make_receiver, new):
    old = make_server()
    db = old.create_database()
    held = old.create_database()
    held.sql("SELECT outbox.subscribe('pull', '*', outbox.pull())")
    held.disconnect()
    held = old.create_database(template=held.name)
    work = Unfinished(db, make_receiver)
    old.stop()

    # pg_upgrade starts both servers, with the library preloaded.
    heir = new.database(db.name)
    work.open(heir)
    requests = work.requests()
    upgrade(old, new)
    assert work.requests() == requests

    new.start()
    work.assert_finishes(heir)
    assert new.database(held.name).one("SELECT state FROM outbox.status") == "held"


@pytest.mark.timeout(900)
def test_summaries_from_before_the_upgrade_hide_no_message(make_server, new):
    """The versions disagree on whether a vertical tab is white space."""
    old = make_server()
    db = old.create_database()
    keys = ["plain", " spaced ", "\ttab", "vertical\v", "é"]
    db.sql("SELECT outbox.publish('t', '1', key) FROM unnest(%s::text[]) key", [keys])
    db.sql("SELECT count(outbox.publish('t', '1')) FROM generate_series(1, 10000)")
    db.sql("CALL outbox.maintain()")
    old.stop()
    upgrade(old, new)

    new.start()
    heir = new.database(db.name)
    assert heir.one("SELECT min(after) FROM outbox.summary") == 0
    heir.sql("SELECT outbox.erase(key) FROM unnest(%s::text[]) key", [keys])
    assert heir.column("SELECT key FROM outbox.messages WHERE payload = 'null'") == keys
