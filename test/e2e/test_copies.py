"""A restored or cloned database holds still until it is told to take over."""

import pytest

from harness import wait_until
from logs import terminate, workers
from unfinished import Unfinished

# What a dump leaves out, and why it may.
NOT_DUMPED = {
    "outbox.ability": "has no rows; its grants are dumped",
    "outbox.frontier": "is found again from the log",
    "outbox.halt": "a copy is held anyway",
    "outbox.installation": "tells the copy from the original",
    "outbox.outage": "is found again by trying",
    "outbox.starting": "has no committed rows",
    "outbox.summary": "is made again from the log",
}


def test_every_table_and_sequence_is_dumped_or_excused(db):
    left_out = db.column("""
        SELECT c.oid::regclass::text
        FROM pg_class c, pg_extension e
        WHERE c.relnamespace::regnamespace::text IN ('outbox', 'inbox', 'saga')
          AND c.relkind IN ('r', 'p', 'S') AND e.extname = 'outbox_saga'
          AND c.oid <> ALL (e.extconfig)""")
    assert sorted(left_out) == sorted(NOT_DUMPED)


def restore(db, *options):
    server = db.server
    archive = server.directory / f"{db.name}.dump"
    server.run("pg_dump", "-Fc", f"-f{archive}", dbname=db.name)
    copy = server.create_database(extension=False)
    server.run("pg_restore", "--exit-on-error", f"-d{copy.name}", *options, archive)
    return copy


def restore_in_parallel(db):
    return restore(db, "-j3")


def restore_with_psql(db):
    server = db.server
    script = server.directory / f"{db.name}.sql"
    server.run("pg_dump", f"-f{script}", dbname=db.name)
    copy = server.create_database(extension=False)
    server.run("psql", "-Xq", "-vON_ERROR_STOP=1", f"-f{script}", dbname=copy.name)
    return copy


def clone(db):
    db.disconnect()
    return db.server.create_database(extension=False, template=db.name)


@pytest.mark.parametrize("make_copy", [restore_with_psql, restore_in_parallel, clone])
def test_copy_is_whole_and_silent_until_resumed(db, make_receiver, make_copy):
    work = Unfinished(db, make_receiver)
    db.sql("SELECT outbox.pause_all()")
    terminate(db, "relay")
    wait_until(lambda: not workers(db, "executor"))
    copy = make_copy(db)
    work.open(copy)
    requests = work.requests()
    copy.sql("INSERT INTO gate DEFAULT VALUES")
    copy.sql("SELECT outbox.publish('from staging', '{}')")
    db.server.wait_for_log(f'holds database "{copy.name}"')

    assert not copy.one("SELECT outbox.wait('hook', '300 ms')")
    assert set(copy.column("SELECT state FROM outbox.status")) == {"held"}
    assert copy.sql("TABLE done") == []
    assert work.requests() == requests

    copy.sql("SELECT outbox.resume_all()")
    work.assert_finishes(copy)


def test_data_restored_without_triggers_into_a_database_of_the_same_oid_is_held(
    make_server, receiver
):
    db, copy = (make_server().create_database() for _ in range(2))
    oid = "SELECT oid FROM pg_database WHERE datname = current_database()"
    assert db.one(oid) == copy.one(oid)
    db.sql("SELECT outbox.subscribe('hook', '*', outbox.http(%s))", [receiver.url])
    script = db.server.directory / "data.sql"
    db.server.run("pg_dump", "--data-only", "--disable-triggers", f"-f{script}", dbname=db.name)
    copy.server.run("psql", "-Xq", "-vON_ERROR_STOP=1", f"-f{script}", dbname=copy.name)

    copy.sql("SELECT outbox.publish('from staging', '{}')")
    assert not copy.one("SELECT outbox.wait('hook', '300 ms')")
    assert receiver.requests == []
    copy.sql("SELECT outbox.resume_all()")
    receiver.wait_for(1)


@pytest.mark.parametrize("make_copy", [restore, clone])
def test_copy_with_nothing_pending_is_held_too(db, receiver, make_copy):
    db.sql("SELECT outbox.subscribe('hook', '*', outbox.http(%s))", [receiver.url])
    copy = make_copy(db)
    copy.sql("SELECT outbox.publish('from staging', '{}')")
    assert not copy.one("SELECT outbox.wait('hook', '300 ms')")

    db.sql("SELECT outbox.publish('from the original', '{}')")
    assert db.one("SELECT outbox.wait('hook')")
    assert [request.json["type"] for request in receiver.requests] == ["from the original"]


@pytest.mark.parametrize("make_copy", [restore, clone])
def test_copy_of_the_bare_extension_just_works(db, receiver, make_copy):
    copy = make_copy(db)
    copy.sql("SELECT outbox.subscribe('hook', '*', outbox.http(%s))", [receiver.url])
    copy.sql("SELECT outbox.publish('job', '{}')")
    receiver.wait_for(1)
