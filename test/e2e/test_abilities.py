"""outbox.allow(): each ability suffices for its job, and gives no other."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from psycopg import errors
from psycopg.sql import SQL, Identifier
from standardwebhooks import Webhook

from webhooks import ONE_TRY, SECRET, wait_dead

ABILITIES = ["publish", "consume", "saga", "monitor", "admin"]
OURS = "ANY ('{outbox, inbox, saga}'::regnamespace[])"

# Each object, and whether a role may use it.
OBJECTS = f"""
    SELECT oid::regprocedure::text, proname !~ '^_',
           has_function_privilege(%(role)s, oid, 'EXECUTE')
    FROM pg_proc WHERE pronamespace = {OURS}
    UNION ALL
    SELECT oid::regclass::text, relkind IN ('v', 'c') AND relname !~ '^_',
           CASE relkind WHEN 'c' THEN has_type_privilege(%(role)s, reltype, 'USAGE')
                        WHEN 'S' THEN has_sequence_privilege(%(role)s, oid, 'SELECT, USAGE, UPDATE')
                        ELSE has_any_column_privilege(%(role)s, oid, 'SELECT') END
    FROM pg_class WHERE relnamespace = {OURS} AND relkind <> 'i'
    UNION ALL
    SELECT oid::regtype::text, true, has_type_privilege(%(role)s, oid, 'USAGE')
    FROM pg_type WHERE typnamespace = {OURS} AND typrelid = 0 AND typcategory <> 'A'
    UNION ALL
    SELECT nspname, true, has_schema_privilege(%(role)s, oid, 'USAGE')
    FROM pg_namespace WHERE oid = {OURS}"""

SETUP = """
    GRANT CREATE ON SCHEMA public TO PUBLIC;
    SELECT outbox.subscribe('feed', '*', outbox.pull()),
           saga.participant('kitchen', outbox.pull()),
           saga.define('nap', ARRAY[saga.step('nap', saga.sleep('1 h'))]);
    SELECT saga.start('nap', key => 'k'),
           outbox.publish('first', '1'), outbox.publish('second', '2');
    CREATE TABLE known AS SELECT id, topic FROM outbox.pending();
    GRANT SELECT ON known TO PUBLIC"""
FIRST = "(SELECT id FROM known WHERE topic = 'first')"
MINE = "saga.find('mine', 'k')"
EVENT = """'{"specversion": "1.0", "id": "1", "source": "far", "type": "t"}'"""
COMMAND = """jsonb_build_object(
    'specversion', '1.0', 'id', '1', 'source', 'far', 'type', 'kitchen.cook', 'data', '{}'::jsonb,
    'sagaid', '0194f000-0000-7000-8000-000000000001', 'sagastep', '%s', 'sagaphase', 'action',
    'sagatoken', 't', 'sagaexpires', now() + '1 h')"""

JOBS = {
    "publish": [
        "SELECT outbox.publish('t', '1'), outbox.publish('t', '1'::json)",
        "SELECT outbox.publish('t', '1'::jsonb); SELECT * FROM outbox.pending()",
        "SELECT outbox.cancel(outbox.publish('t', '1', deliver_at => now() + '1 h'))",
    ],
    "consume": [
        f"SELECT * FROM outbox.poll('feed'); SELECT outbox.nack('feed', {FIRST})",
        "SELECT outbox.ack('feed', ARRAY(SELECT id FROM outbox.poll_json('feed')))",
        "SELECT * FROM outbox.read(0)",
        "SELECT * FROM outbox.messages",
        f"SELECT * FROM outbox.trace({FIRST})",
        "SELECT inbox.once('1')",
    ],
    "saga": [
        """CREATE FUNCTION act(jsonb) RETURNS jsonb RETURN to_jsonb(saga.current());
           CREATE FUNCTION cook(jsonb) RETURNS jsonb RETURN $1;
           SELECT saga.serve('kitchen.cook', 'cook')""",
        """SELECT saga.define('mine', ARRAY[
               saga.step('a', saga.call('act'), retry => outbox.backoff()),
               saga.parallel('both', saga.step('b', saga.sleep('0')),
                             saga.step('c', saga.expect('go'), timeout => '1 h')),
               saga.step('d', saga.command('kitchen', 'cook'))])""",
        "SELECT saga.run(saga.start('mine', key => 'k'))",
        f"SELECT saga.signal({MINE}, 'go'), saga.cancel({MINE})",
        f"SELECT saga.wait({MINE}, '0')",
        f"SELECT saga.execute({COMMAND % 'a'})",
        f"SELECT saga.admit({COMMAND % 'b'}); SELECT saga.record({COMMAND % 'b'}, true)",
        "SELECT saga.forget(gen_random_uuid())",
        "SELECT * FROM saga.instances, saga.history, saga.locks",
    ],
    "monitor": [
        "SELECT * FROM outbox.status",
        "SELECT * FROM outbox.doctor()",
        "SELECT outbox.metrics()",
        f"SELECT * FROM outbox.deliveries({FIRST})",
        "SELECT topic, state, attempts FROM outbox.failures",
        "SELECT * FROM outbox.abilities",
    ],
    "admin": [
        "CREATE TABLE t (id int PRIMARY KEY); SELECT outbox.capture('t', condition => 'id > 0')",
        "CREATE TABLE u (id int); SELECT outbox.capture('u', key => '{id}'), outbox.uncapture('u')",
        "CREATE TABLE o (payload jsonb); SELECT outbox.adopt('o', 'o', backfill => 'true')",
        "SELECT outbox.pause_all()",
        "SELECT outbox.subscribe('a', 'none', outbox.http('http://127.0.0.1:1'))",
        "SELECT outbox.subscribe('b', 'none', outbox.notify('b'))",
        "SELECT saga.participant('far', outbox.postgres('dbname=far password=x'))",
        """CREATE FUNCTION handle(outbox.message) RETURNS int RETURN 1;
           SELECT outbox.subscribe('c', 'none', outbox.handler('handle'))""",
        "SELECT outbox.resume_all()",
        "SELECT outbox.pause('feed'), outbox.resume('feed'), outbox.redeliver('feed')",
        f"SELECT outbox.discard('feed', {FIRST}), outbox.discard_before('feed', now())",
        "SELECT outbox.replay('feed', now()), outbox.erase('k')",
        "SELECT outbox.unsubscribe('feed', discard => true)",
        "SELECT * FROM outbox.failures",
        "CALL outbox.maintain()",
        "SELECT outbox.allow(current_user, 'monitor'), outbox.disallow(current_user, 'monitor')",
    ],
}


def member(db, name, *abilities):
    db.sql(SQL("CREATE ROLE {} LOGIN").format(Identifier(name)))
    db.sql("SELECT outbox.allow(%s, VARIADIC %s)", [name, list(abilities)])
    return db.connect(user=name)


def usable(db, role):
    return {name for name, _, may in db.sql(OBJECTS, {"role": role}) if may}


@pytest.mark.parametrize("grantee", ["public", "app"])
def test_nobody_has_anything_whatever_the_default_privileges(server, grantee):
    db = server.create_database(extension=False)
    db.sql("CREATE ROLE app")
    for kind in "TABLES", "SEQUENCES", "SCHEMAS", "FUNCTIONS", "TYPES":
        db.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {grantee}")
    db.sql("CREATE EXTENSION outbox_saga")
    assert usable(db, grantee) == set()


def test_every_public_object_belongs_to_an_ability(db):
    member(db, "boss", "admin")
    objects = db.sql(OBJECTS, {"role": "boss"})
    assert [name for name, is_public, may in objects if is_public and not may] == []

    listed = set(db.column("SELECT name FROM outbox._ability_objects()"))
    assert listed - {name.split("(")[0] for name, _, _ in objects} == set()


def test_no_ability_writes_a_table(db):
    member(db, "boss", "admin")
    writable = f"""SELECT oid::regclass::text FROM pg_class WHERE relnamespace = {OURS}
                   AND has_table_privilege('boss', oid,
                                           'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')"""
    assert db.column(writable) == []


def test_security_definer_functions_pin_search_path(db):
    settings = dict(
        db.sql(f"""SELECT oid::regprocedure::text, coalesce(proconfig, '{{}}') FROM pg_proc
                   WHERE pronamespace = {OURS} AND prosecdef""")
    )
    assert "outbox.allow(name,text[])" in settings
    assert [
        f for f, them in settings.items() if "search_path=pg_catalog, pg_temp" not in them
    ] == []


@pytest.mark.parametrize("ability", ABILITIES)
def test_ability_does_its_job_and_no_other(db, ability):
    db.sql(SETUP)
    role = member(db, "worker", ability)
    for job, statements in JOBS.items():
        if ability not in (job, "admin"):
            for statement in statements:
                with pytest.raises(errors.InsufficientPrivilege):
                    role.sql(statement)
            continue
        for statement in statements:
            role.sql(statement)


@pytest.mark.parametrize("ability", ["publish", "consume"])
def test_gateway_verifies_and_receives(db, ability):
    gateway = member(db, "gateway", ability)
    now = int(time.time())
    signature = Webhook(SECRET).sign("1", datetime.fromtimestamp(now, timezone.utc), "{}")
    headers = {"webhook-id": "1", "webhook-timestamp": str(now), "webhook-signature": signature}
    assert gateway.one("SELECT inbox.verify('{}', %s, %s)", [headers, SECRET])
    assert gateway.one(f"SELECT inbox.receive({EVENT})") == 1


def test_monitor_sees_nothing_that_users_wrote(db):
    db.sql(f"""
        CREATE FUNCTION f(m outbox.message) RETURNS int RETURN (m.payload ->> 0)::int;
        CREATE FUNCTION act(data jsonb) RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN RAISE '%', data; END $$;
        SELECT outbox.subscribe('hook', 't', outbox.handler('f'), retry => {ONE_TRY}),
               outbox.subscribe('far', 'none', outbox.http('http://u:hush@127.0.0.1:1/hush?hush')),
               saga.define('s', ARRAY[saga.step('a', saga.call('act'))]);
        SELECT outbox.publish('t', '["hush"]', 'hush', '{{"tenant": "hush"}}'),
               saga.run(saga.start('s', '{{"a": "hush"}}', 'hush', '{{hush}}'))""")
    assert "hush" in wait_dead(db, 1)[0]

    watcher = member(db, "watcher", "monitor")
    columns = watcher.sql("""SELECT table_schema, table_name, column_name
                             FROM information_schema.columns
                             WHERE table_schema IN ('outbox', 'inbox', 'saga')""")
    seen = [
        watcher.sql(SQL("SELECT {} FROM {}").format(Identifier(column), Identifier(schema, table)))
        for schema, table, column in columns
    ]
    seen += [
        watcher.sql("SELECT outbox.deliveries(id) FROM outbox.failures"),
        watcher.sql("SELECT saga.diagram(name, id) FROM saga.instances"),
        watcher.sql("SELECT outbox.doctor(), outbox.metrics()"),
    ]
    assert "compensated" in str(seen)
    assert "22P02" in str(seen)
    assert "hush" not in str(seen)


def test_disallow_leaves_exactly_the_other_abilities(db):
    member(db, "plain", "publish", "monitor")
    member(db, "changed", *ABILITIES)
    db.sql("SELECT outbox.disallow('changed', 'admin', 'consume', 'saga')")
    db.sql("SELECT outbox.disallow('changed', 'admin')")
    assert usable(db, "changed") == usable(db, "plain")
    assert not db.one("SELECT has_column_privilege('changed', 'saga.instances', 'data', 'SELECT')")

    db.sql("SELECT outbox.disallow('changed', 'publish', 'monitor')")
    db.sql("DROP ROLE changed")


def test_names_are_read_as_people_type_them(db):
    db.sql('''CREATE ROLE app; CREATE ROLE "Odd; Name"''')
    db.sql("""SELECT outbox.allow(' APP', 'Publish', ' MONITOR ', 'publish'),
                     outbox.allow('Odd; Name', 'saga'), outbox.allow('"Odd; Name"', 'consume')""")
    assert set(db.sql("TABLE outbox.abilities")) == {
        ("app", "publish"),
        ("app", "monitor"),
        ("Odd; Name", "saga"),
        ("Odd; Name", "consume"),
    }


def test_mistakes_are_refused(db):
    db.sql("CREATE ROLE app")
    for arguments, error, words in [
        ("'app', 'publish', 'write'", errors.InvalidParameterValue, "'write'"),
        ("'app', 'publish', NULL", errors.InvalidParameterValue, "NULL"),
        ("'app', VARIADIC '{}'", errors.InvalidParameterValue, "invalid ability"),
        ("'app', VARIADIC NULL", errors.NullValueNotAllowed, '"abilities"'),
        ("NULL, 'publish'", errors.NullValueNotAllowed, '"role"'),
        ("'nobody', 'publish'", errors.UndefinedObject, '"nobody"'),
        ("'PUBLIC', 'publish'", errors.UndefinedObject, '"PUBLIC"'),
        ("'-', 'publish'", errors.UndefinedObject, '"-"'),
        ("'10', 'publish'", errors.UndefinedObject, '"10"'),
    ]:
        for function in "allow", "disallow":
            with pytest.raises(error, match=words):
                db.sql(f"SELECT outbox.{function}({arguments})")
    assert db.sql("TABLE outbox.abilities") == []


def test_concurrent_grants_take_turns(db):
    db.sql("CREATE ROLE one; CREATE ROLE two")
    other = db.connect()
    with ThreadPoolExecutor() as pool:
        with db.transaction():
            db.sql("SELECT outbox.allow('one', 'publish')")
            second = pool.submit(other.sql, "SELECT outbox.allow('two', 'publish')")
            db.wait_until_blocked(other)
        second.result()
    assert usable(db, "one") == usable(db, "two") != set()


def test_role_is_dropped_once_its_grants_are(db):
    db.sql("CREATE ROLE boss; SELECT outbox.allow('boss', 'admin', 'monitor')")
    db.sql("CREATE ROLE app; SET ROLE boss; SELECT outbox.allow('app', 'publish'); RESET ROLE")
    with pytest.raises(errors.DependentObjectsStillExist):
        db.sql("DROP ROLE boss")
    db.sql("DROP OWNED BY boss; DROP ROLE boss")
    assert db.sql("TABLE outbox.abilities") == [("app", "publish")]
    db.sql("SET ROLE app; SELECT outbox.publish('t', '1')")


def test_owners_dump_keeps_the_abilities(db):
    db.sql(SETUP)
    for ability in ABILITIES:
        member(db, ability, ability)
    db.sql(f"ALTER DATABASE {db.name} OWNER TO admin")

    archive = db.server.directory / f"{db.name}.dump"
    db.server.run("pg_dump", "-Uadmin", "-Fc", f"-f{archive}", dbname=db.name)
    copy = db.server.create_database(extension=False)
    db.server.run("pg_restore", "--exit-on-error", f"-d{copy.name}", archive)

    for role in "public", *ABILITIES:
        assert usable(copy, role) == usable(db, role)
    for query in (
        "TABLE outbox.abilities",
        "SELECT id FROM outbox.messages",
        "TABLE saga.definitions",
    ):
        assert set(copy.sql(query)) == set(db.sql(query)) != set()
