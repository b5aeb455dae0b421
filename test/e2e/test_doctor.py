"""outbox.doctor() names each fault, and the fix that it gives really mends it."""

import psycopg
import pytest
from psycopg.sql import SQL, Identifier

from harness import Response, wait_until
from harness.delivery import NO_RETRY, QUICK, SLOW, await_status, publish, settle, status, subscribe

ODD = 'it\'s "odd" \\ 100%s; --'
HANDLER = "RETURNS void LANGUAGE sql AS ''"


def findings(db):
    return db.dicts("SELECT * FROM outbox.doctor()")


def finding(db, words):
    return wait_until(
        lambda: [f for f in findings(db) if words in f["problem"]], describe=lambda: findings(db)
    )[0]


def run(db, fix):
    script = db.server.write_file("fix.sql", fix)
    db.server.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", script, dbname=db.name)
    if "restart the server" in fix:
        db.server.restart()


def cure(db, words):
    run(db, finding(db, words)["fix"])
    assert_well(db)


def assert_well(db):
    wait_until(lambda: findings(db) == [], describe=lambda: findings(db))


def waiting_message(db, receiver):
    subscribe(db, receiver)
    publish(db, "k")
    return db


def test_healthy_database_has_no_findings(db, receiver):
    assert findings(db) == []
    settle(waiting_message(db, receiver))
    assert findings(db) == []


def test_without_preload_writes_work_and_the_fix_keeps_other_libraries(make_server, receiver):
    server = make_server({"shared_preload_libraries": '"auto_explain" , pg_stat_statements'})
    db = waiting_message(server.create_database(), receiver)
    db.sql("SELECT saga.define('nap', ARRAY[saga.step('nap', saga.sleep('0'))])")
    instance = db.one("SELECT saga.start('nap')")
    assert 'subscription="hook"} 1\n' in db.one("SELECT outbox.metrics()")

    cure(db, "not preloaded")
    assert (
        db.one("SHOW shared_preload_libraries") == "auto_explain, pg_stat_statements, outbox_saga"
    )
    receiver.wait_for(1)
    assert db.one("SELECT saga.wait(%s)", [instance]) == "completed"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"outbox_saga.enabled": False}, "enabled is off"),
        ({"max_worker_processes": 1}, "no worker slot"),  # Not even for the launcher.
        ({"max_worker_processes": 2}, "no worker slot"),
    ],
)
def test_setting_that_stops_the_workers(make_server, receiver, settings, words):
    db = waiting_message(make_server(settings).create_database(), receiver)
    found = finding(db, words)
    assert (found["severity"], receiver.requests) == ("error", [])
    run(db, found["fix"])
    receiver.wait_for(1)
    assert_well(db)


def test_synchronous_standby_that_is_not_there(make_server, receiver):
    server = make_server({"synchronous_commit": "local"})
    db = server.create_database()
    make_server(standby_of=server)

    def require(names):
        db.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        server.reload()
        wait_until(lambda: db.one("SHOW synchronous_standby_names") == names)

    require("*")
    assert_well(db)
    require("any 2 (*)")
    finding(db, "synchronous standbys: 1 of 2")
    waiting_message(db, receiver)
    cure(db, "synchronous standbys")
    receiver.wait_for(1)


def test_library_newer_than_the_sql(make_server, installation, receiver):
    server = make_server()
    db = server.create_database()
    subscribe(db, receiver)
    version = db.one("SELECT extversion FROM pg_extension WHERE extname = 'outbox_saga'")
    db.sql("UPDATE pg_extension SET extversion = 'old' WHERE extname = 'outbox_saga'")
    server.stop()
    server.configure({"log_min_messages": "debug1"})  # Shows each worker that comes and goes.
    position = server.log_position()
    server.start()
    publish(db, "k")
    oid = db.one("SELECT oid FROM pg_database WHERE datname = current_database()")
    gone = f'unregistering background worker "outbox_saga relay for database {oid}"'
    wait_until(lambda: server.log(position).count(gone) >= 2)
    assert server.log(position).count("but its library at") == 1
    assert "Install the files" in finding(db, f"version old but its library at {version}")["fix"]

    (control,) = installation.directory.glob("prefix/**/outbox_saga.control")
    update = control.with_name(f"outbox_saga--old--{version}.sql")
    update.touch(0o644)
    try:
        cure(db, "version old")
    finally:
        update.unlink()
    receiver.wait_for(1)


def test_held_copy(server, db, receiver):
    subscribe(db, receiver)
    db.disconnect()
    copy = server.create_database(template=db.name)
    publish(copy, "k")
    cure(copy, "cloned copy")
    receiver.wait_for(1)


def test_pause_all_is_one_finding(db, receiver):
    db.sql("SELECT outbox.pause_all()")
    waiting_message(db, receiver)
    assert len(findings(db)) == 1
    cure(db, "pause_all")
    receiver.wait_for(1)


def test_only_a_prepared_transaction_that_published_is_named(db, receiver):
    subscribe(db, receiver)
    db.connect().sql("BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'harmless'")
    prepare = SQL("BEGIN; SELECT outbox.publish('t', '1'); PREPARE TRANSACTION {}")
    db.connect().sql(prepare.format(ODD + "\nx"))
    publish(db, "later")
    assert len(findings(db)) == 1
    cure(db, "prepared transaction")
    receiver.wait_for(2)


def test_subscription_that_pins_the_log(db):
    db.sql("SELECT outbox.subscribe(%s, '*', outbox.pull())", [ODD])
    db.sql("SELECT outbox.subscribe('idle', 'other', outbox.pull())")
    publish(db, "old")
    assert findings(db) == []
    db.sql("SET outbox_saga.log_retention = 0; SET datestyle = 'SQL, DMY'")
    fix = finding(db, f'"{ODD}" pins the log')["fix"]
    assert len(findings(db)) == 1
    publish(db, "new")
    run(db, fix)
    assert db.column("SELECT key FROM outbox.poll(%s)", [ODD]) == ["new"]


def test_paused_subscription(db, receiver):
    subscribe(db, receiver, ODD)
    db.sql("SELECT outbox.pause(%s)", [ODD])
    publish(db, "k")
    cure(db, "is paused")
    receiver.wait_for(1)


@pytest.mark.parametrize(
    ("answer", "retry", "words"),
    [
        (Response(429, headers={"Retry-After": "3600"}), SLOW, "cannot reach"),
        (400, NO_RETRY, "dead letters: 1"),
    ],
)
def test_failing_destination(db, receiver, answer, retry, words):
    receiver.answer = answer
    subscribe(db, receiver, ODD, retry=retry)
    publish(db, "k")
    finding(db, words)
    receiver.answer = 200
    cure(db, words)
    settle(db, ODD)
    assert len(receiver.accepted) == 1


def test_overwhelmed_subscription(db):
    db.sql("SELECT outbox.subscribe('q', '*', outbox.pull())")
    db.sql("SET outbox_saga.max_failing_keys = 1")
    db.sql("SELECT outbox.nack('q', %s, 'no')", [publish(db, "k")])
    run(db, finding(db, "so many failing keys")["fix"])
    db.sql("SELECT outbox.ack('q', array_agg(id)) FROM outbox.poll('q')")
    assert findings(db) == []


def test_stuck_saga(db):
    db.sql("CREATE FUNCTION f(jsonb) RETURNS void LANGUAGE plpgsql AS 'BEGIN RAISE $$no$$; END'")
    db.sql("""SELECT saga.define('s', ARRAY[saga.step('a', saga.sleep('0'), pivot => true),
                                            saga.step('b', saga.call('f'), timeout => '1 s')])""")
    instance = db.one("SELECT saga.start('s')")
    finding(db, '"s" has stuck instances: 1')
    db.sql(f"CREATE OR REPLACE FUNCTION f(jsonb) {HANDLER}")
    cure(db, "stuck")
    assert db.one("SELECT saga.wait(%s)", [instance]) == "completed"


@pytest.mark.parametrize("topic", ["order.paid", "taken", ODD + ", and more "])
def test_received_event_that_nothing_wants(db, receiver, topic):
    subscribe(db, receiver, "taken")  # It does not forward.
    publish(db, "published here")
    event = {"specversion": "1.0", "id": "1", "source": "/far", "type": topic, "data": {}}
    db.sql("SELECT inbox.receive(%s)", [event])
    assert len(findings(db)) == 1
    cure(db, f'events of type "{topic}"')
    name = db.one("SELECT name FROM outbox.status WHERE name <> 'taken'")
    assert db.column("SELECT topic FROM outbox.poll(%s)", [name]) == [topic]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("DROP FUNCTION {f}", "(outbox.message), which does not exist"),
        ("REASSIGN OWNED BY {role} TO heir; DROP ROLE {role}", f'"{ODD}", which does not exist'),
        ("ALTER FUNCTION {f} OWNER TO heir", 'whose owner "heir" cannot act as'),
        ("ALTER ROLE {role} NOLOGIN", "may not log in"),
        ("REVOKE CONNECT ON DATABASE {db} FROM PUBLIC", "may not connect"),
        ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", "may not execute"),
    ],
)
def test_handler_that_cannot_run(db, damage, words):
    names = {"f": Identifier(ODD), "role": Identifier(ODD), "db": Identifier(db.name)}
    create = f"""CREATE ROLE heir; CREATE ROLE {{role}} LOGIN;
                 CREATE FUNCTION {{f}}(outbox.message) {HANDLER};
                 ALTER FUNCTION {{f}} OWNER TO {{role}}"""
    db.sql(SQL(create).format(**names))
    db.sql("SELECT outbox.pause_all()")  # No executor is to connect before the damage.
    db.sql(
        f"SELECT outbox.subscribe('h', '*', outbox.handler(quote_ident(%s)), retry => {QUICK})",
        [ODD],
    )
    db.sql(SQL(damage).format(**names))
    db.sql("SELECT outbox.resume_all()")
    publish(db, "k")
    await_status(db, "h", failing=1)
    run(db, finding(db, words)["fix"].replace("RETURNS <its definition>", HANDLER))
    settle(db, "h")
    assert findings(db) == []


def test_saga_whose_routine_is_missing(db):
    db.sql(f"CREATE FUNCTION f(jsonb) {HANDLER}")
    db.sql("SELECT saga.define('s', ARRAY[saga.step('a', saga.call('f'), saga.call('f'))])")
    db.sql("DROP FUNCTION f")
    (found,) = findings(db)
    assert found["problem"] == 'saga "s" needs routine public.f(jsonb), which does not exist'
    run(db, found["fix"].replace("RETURNS <its definition>", HANDLER))
    assert findings(db) == []


def test_name_in_a_hand_made_action_is_sql_or_is_refused(db):
    db.sql(f'CREATE FUNCTION "a(b"(jsonb) {HANDLER}')
    define = """SELECT saga.define('s', ARRAY[saga.step(
                    'a', ('call', %s::text, NULL, NULL, NULL, NULL)::saga.action)])"""
    with pytest.raises(psycopg.errors.InvalidName):
        db.sql(define, ["public.a(b"])
    db.sql(define, ['public."a(b"'])
    assert findings(db) == []


def test_standby_reports_what_the_primary_does(make_server):
    primary = make_server()
    db = primary.create_database()
    db.sql("SELECT outbox.subscribe('q', '*', outbox.pull()), outbox.pause('q')")
    publish(db, "k")
    standby = make_server(standby_of=primary)
    standby.wait_for_replay(primary)
    replica = standby.database(db.name)
    assert [f["problem"] for f in findings(replica)] == ['subscription "q" is paused']
    assert 'subscription="q"} 1\n' in replica.one("SELECT outbox.metrics()")


def test_monitoring_role_needs_nothing_more_and_sees_no_payload_or_secret(db, receiver):
    receiver.answer = Response(400, body=b"bad card hush-payload")
    subscribe(
        db, receiver, retry=NO_RETRY, http="""headers => '{"Authorization": "Bearer s3cr3t"}'"""
    )
    db.sql("""CREATE FUNCTION f(m outbox.message) RETURNS int RETURN (m.payload ->> 'key')::int;
              CREATE ROLE watcher LOGIN;
              SELECT outbox.allow('watcher', 'monitor')""")
    db.sql(f"SELECT outbox.subscribe('h', '*', outbox.handler('f'), retry => {NO_RETRY})")
    publish(db, "hush-payload")
    assert "hush-payload" in await_status(db, dead=1)["last_error"]
    assert "hush-payload" in await_status(db, "h", dead=1)["last_error"]

    watcher = db.connect(user="watcher")
    assert len(findings(watcher)) == 2
    assert status(watcher)["last_error"].startswith("status 400 (")
    assert status(watcher, "h")["last_error"].startswith("SQLSTATE 22P02 (")
    seen = (
        findings(watcher),
        watcher.sql("TABLE outbox.status"),
        watcher.one("SELECT outbox.metrics()"),
    )
    assert "hush" not in repr(seen)
    assert "s3cr3t" not in repr(seen)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        watcher.sql("TABLE outbox.failures")


def test_creating_the_extension_without_the_preload_warns(make_server):
    server = make_server(preload=False)
    server.create_database()
    assert "WARNING:  outbox_saga is not preloaded" in server.log()
