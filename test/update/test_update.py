"""ALTER EXTENSION UPDATE gives what CREATE EXTENSION would, and keeps the data and the work."""

import contextlib

import psycopg
import pytest
from objects import assert_rows_kept, contents, differences, objects
from versions import NEXT, RELEASES, made_up, released, replaced

from devcluster import ROOT, VERSION, Installation
from harness import Server, wait_until
from unfinished import Unfinished

pytestmark = pytest.mark.timeout(900)

ABILITIES = ("publish", "consume", "saga", "monitor", "admin")
UPDATE = "ALTER EXTENSION outbox_saga UPDATE"


@contextlib.contextmanager
def serving(source):
    """A server with a role for each ability."""
    with Installation(source=source) as files, Server(files, {"fsync": False}) as server:
        for ability in ABILITIES:
            server.admin.sql(f"CREATE ROLE may_{ability} LOGIN")
        yield server
        assert server.crashes() == []


def install(server, version):
    db = server.create_database(extension=False)
    # So that a new table which is not revoked from PUBLIC shows.
    db.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    db.sql(f"CREATE EXTENSION outbox_saga VERSION '{version}'")
    for ability in ABILITIES:
        db.sql("SELECT outbox.allow(%s, %s)", [f"may_{ability}", ability])
    return db


def fill_the_other_tables(db, kitchen, diner):
    """A refused command, a signal that came early, a hot lock and a sealed part of the log."""
    diner.answer = kitchen.answer
    db.sql("SELECT saga.participant('diner', outbox.http(%s))", [diner.url])
    db.sql("""
        CREATE PROCEDURE idle(jsonb) LANGUAGE sql AS '';
        SELECT saga.define('idle', ARRAY[saga.step('idle', saga.call('idle'))]);
        SELECT saga.serve('diner.cook', 'cook');
        SELECT saga.define('dine', ARRAY[saga.step('cook', saga.command('diner', 'cook'))]);
        SELECT saga.define('rest', ARRAY[
            saga.step('nap', saga.sleep('1 day')),
            saga.step('rise', saga.expect('go'), timeout => '1 day')])""")
    refused = db.one("SELECT saga.start('dine', %s)", [{"refuse": True}])
    assert db.one("SELECT saga.wait(%s)", [refused]) == "compensated"
    assert db.one("SELECT saga.signal(saga.start('rest', '{}'), 'go')")
    db.sql("SELECT saga.run(saga.start('idle', locks => '{hot}')) FROM generate_series(1, 40)")

    hurried = db.connect(options="-c outbox_saga.log_retention=0")
    wait_until(lambda: hurried.sql("CALL outbox.maintain()") or db.sql("TABLE outbox.segment"))


def assert_updates(server, old, new, source, make_receiver):
    db = install(server, old)
    db.sql("SELECT outbox.subscribe('meanwhile', 'meanwhile', outbox.pull())")
    work = Unfinished(db, make_receiver)
    fill_the_other_tables(db, work.kitchen, make_receiver())

    # The new files are not enough while the old library runs.
    server.installation.install(source)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match=f"library is at {old}"):
        db.sql(UPDATE)

    # With the new library, writers go on and workers wait.
    server.stop()
    work.open(db)
    requests = work.requests()
    server.start()
    server.wait_for_log(f"but its library at {new}")
    publisher = db.connect(user="may_publish")
    message = publisher.one("SELECT outbox.publish('meanwhile', '{}')")
    before = contents(db)
    assert [name for name, rows in before.items() if not rows and ".log_" not in name] == []

    with db.transaction():
        db.sql(UPDATE)
        assert_rows_kept(before, contents(db))
        assert work.requests() == requests

    work.assert_finishes(db)
    assert db.column("SELECT id FROM outbox.poll('meanwhile')") == [message]
    assert publisher.one("SELECT outbox.publish('afterwards', '{}')")
    assert differences(objects(install(server, new)), objects(db)) == {}
    return db


@pytest.mark.parametrize("version", [version for version in RELEASES if version != VERSION])
def test_release_updates_to_this_version(version, tmp_path, make_receiver):
    with serving(released(version, tmp_path)) as server:
        assert_updates(server, version, VERSION, ROOT, make_receiver)


@pytest.mark.skipif(VERSION not in RELEASES, reason="this version is not released")
def test_released_version_keeps_its_sql(tmp_path):
    with serving(released(VERSION, tmp_path)) as old, serving(ROOT) as new:
        assert differences(objects(install(old, VERSION)), objects(install(new, VERSION))) == {}


@pytest.fixture(scope="module")
def next_source(tmp_path_factory):
    Installation().close()  # Brings the object files up to date.
    return made_up(tmp_path_factory.mktemp("next"))


def test_this_version_updates_to_a_next_one(next_source, make_receiver):
    with serving(ROOT) as server:
        db = assert_updates(server, VERSION, NEXT, next_source, make_receiver)
        assert db.connect(user="may_monitor").one("SELECT outbox.remarks()") == 0
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.connect(user="may_publish").sql("SELECT outbox.remarks()")
        dump = server.run("pg_dump", "--schema-only", dbname=db.name)
        assert "ON FUNCTION outbox.remarks() TO may_monitor;" in dump


@pytest.fixture(scope="module")
def update_with(next_source):
    """Updates a new database by a changed script, and returns the names of what differs."""
    with serving(ROOT) as server:
        server.installation.install(next_source)
        server.restart()
        fresh = objects(install(server, NEXT))
        (script,) = server.installation.prefix.glob(f"**/outbox_saga--{VERSION}--{NEXT}.sql")
        complete = script.read_text()

        def update(right, wrong):
            script.write_text(replaced(complete, right, wrong))
            db = install(server, VERSION)
            db.sql(UPDATE)
            return list(differences(fresh, objects(db)))

        yield update


REVOKE = "REVOKE ALL ON FUNCTION outbox.remarks FROM PUBLIC;"
COLUMNS = "ADD first int DEFAULT 1, ADD second int"
MISTAKES = {
    "column": (", ADD second int", "", "served; Type: TABLE"),
    "default": (" DEFAULT 1", "", "served; Type: TABLE"),
    "column order": (COLUMNS, "ADD second int, ADD first int DEFAULT 1", "served; Type: TABLE"),
    "dropped column": (
        COLUMNS,
        f"ADD gone int; ALTER TABLE saga.served DROP gone, {COLUMNS}",
        "served; Type: TABLE",
    ),
    "index": ("CREATE INDEX remark_text", "-- ", "remark_text; Type: INDEX"),
    "body": ("count(*) FROM outbox.remark", "0::bigint", "remarks(); Type: FUNCTION"),
    "comment": ("COMMENT ON FUNCTION outbox.remarks", "-- ", "remarks(); Type: COMMENT"),
    "dump": ("SELECT pg_catalog.pg_extension_config_dump", "-- ", "outbox.remark; registered"),
    "public routine": (REVOKE, "", "remarks(); Type: ACL"),
    "public table": ("REVOKE ALL ON outbox.remark ", "-- ", "TABLE remark; Type: ACL"),
    "ability": ("{outbox.remarks, ", "{", "remarks(); Type: ACL"),
    "grants lost to dumps": (
        REVOKE,
        "REVOKE ALL ON ALL ROUTINES IN SCHEMA outbox FROM PUBLIC;",
        "FUNCTION doctor(); Type: ACL",
    ),
    "membership": (
        REVOKE,
        f"{REVOKE} ALTER EXTENSION outbox_saga DROP FUNCTION outbox.remarks;",
        "remarks(); Type: FUNCTION",
    ),
}


def test_comparison_passes_a_complete_script(update_with):
    assert update_with(REVOKE, REVOKE) == []


@pytest.mark.parametrize("mistake", MISTAKES)
def test_comparison_catches(update_with, mistake):
    right, wrong, named = MISTAKES[mistake]
    differing = update_with(right, wrong)
    assert any(named in name for name in differing), differing
