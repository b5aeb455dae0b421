"""A restored or cloned database holds still until it is told to take over."""

import pytest

from harness import wait_until


def prepare_work(db, receiver):
    """Leaves a dead letter with a message behind it, a backlog, a delayed message and a saga."""
    receiver.answer = 500
    db.sql(
        """SELECT outbox.subscribe('hook', 'job', outbox.http(%s),
                                   retry => outbox.backoff(give_up_after => '0'))""",
        [receiver.url],
    )
    db.sql("SELECT outbox.publish('job', to_jsonb(n), 'dead') FROM generate_series(1, 2) n")
    wait_until(lambda: db.one("SELECT dead FROM outbox.status"))
    receiver.answer = 200

    db.sql("CREATE TABLE steps (n int)")
    db.sql(
        "CREATE FUNCTION step(jsonb) RETURNS void LANGUAGE sql AS 'INSERT INTO steps VALUES (1)'"
    )
    db.sql("SELECT saga.define('one', ARRAY[saga.step('step', saga.call('step'))])")
    db.sql("SELECT outbox.pause_all()")
    db.sql("SELECT saga.start('one', key => 'k')")
    db.sql("SELECT outbox.publish('job', to_jsonb(n), 'live') FROM generate_series(3, 500) n")
    db.sql("SELECT outbox.publish('job', '0', deliver_at => now() + '1 day')")


def restore(db, *options):
    server = db.server
    archive = server.directory / f"{db.name}.dump"
    server.run("pg_dump", "-Fc", f"-f{archive}", dbname=db.name)
    copy = server.create_database(extension=False)
    server.run("pg_restore", "--exit-on-error", f"-d{copy.name}", *options, archive)
    return copy


def restore_in_parallel(db):
    return restore(db, "-j3")


def clone(db):
    db.disconnect()
    return db.server.create_database(extension=False, template=db.name)


@pytest.mark.parametrize("make_copy", [restore, restore_in_parallel, clone])
def test_copy_is_whole_and_silent_until_resumed(db, receiver, make_copy):
    prepare_work(db, receiver)
    copy = make_copy(db)
    copy.sql("SELECT outbox.publish('job', '501', 'live')")
    db.server.wait_for_log(f'holds database "{copy.name}"')

    assert not copy.one("SELECT outbox.wait('hook', '200 ms')")
    assert copy.one("SELECT state, backlog, dead FROM outbox.status") == ("held", 501, 1)
    assert copy.one("SELECT count(*) FROM outbox.delayed") == 1
    assert copy.sql("TABLE steps") == []
    assert len(receiver.requests) == 1

    copy.sql("SELECT outbox.resume_all()")
    assert copy.one("SELECT saga.wait(saga.find('one', 'k'))") == "completed"
    receiver.wait_for_accepted(499)
    copy.sql("SELECT outbox.redeliver('hook')")
    assert copy.one("SELECT outbox.wait('hook')")
    assert [request.json["data"] for request in receiver.accepted] == [*range(3, 502), 1, 2]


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
