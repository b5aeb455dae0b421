"""No role gains a privilege through the extension, and no secret shows."""

import base64

import psycopg
import pytest
from psycopg import errors

import peers
from harness import Hang, Response, wait_until
from harness.delivery import status
from test_abilities import member
from webhooks import (
    ONE_TRY,
    publish,
    set_for_database,
    subscribe,
    wait_dead,
    wait_delivered,
    wait_unavailable,
)


@pytest.fixture
def owner(db):
    """A connection of the database's owner, who has "admin" and is no superuser."""
    connection = member(db, "landlord", "admin")
    db.sql(f"ALTER DATABASE {db.name} OWNER TO landlord")
    return connection


def define(role, body):
    role.sql(f"""CREATE FUNCTION act(jsonb) RETURNS void LANGUAGE plpgsql
                     AS $$ BEGIN {body}; END $$;
                 SELECT saga.define('s', ARRAY[saga.step('a', saga.call('act'))])""")


def run_as_landlord(db, become="SET ROLE landlord"):
    """Runs the saga in a superuser's session, commits as the superuser, and returns the error."""
    db.sql("SELECT outbox.pause_all()")
    with db.transaction():
        db.sql(become)
        db.sql("SELECT saga.run(saga.start('s'))")
        db.sql("RESET SESSION AUTHORIZATION; RESET ROLE")
    return db.one("SELECT error FROM saga.instances")


@pytest.mark.parametrize("way", ["RESET ROLE", "SET ROLE NONE", "RESET SESSION AUTHORIZATION"])
def test_step_cannot_leave_its_role(db, owner, way):
    define(owner, f"{way}; RAISE 'ran as %', current_user")
    instance = db.one("SELECT saga.start('s')")
    assert db.one("SELECT saga.wait(%s)", [instance]) == "compensated"
    assert db.one("SELECT error FROM saga.instances") == "ran as landlord"

    db.sql("SELECT outbox.pause_all(); SET ROLE landlord")
    instance = db.one("SELECT saga.start('s')")
    db.sql("SELECT saga.run(%s)", [instance])
    assert "cannot set parameter" in db.one(
        "SELECT error FROM saga.instances WHERE id = %s", [instance]
    )


@pytest.mark.parametrize("become", ["SET ROLE landlord", "SET SESSION AUTHORIZATION landlord"])
@pytest.mark.parametrize(
    "leftover",
    [
        "INSERT INTO later VALUES (1)",
        "EXECUTE 'DECLARE c CURSOR WITH HOLD FOR SELECT note()'",
        "CREATE TEMP VIEW noted AS SELECT note()::text AS role",
    ],
)
def test_step_leaves_nothing_for_a_superusers_session_to_run(db, owner, leftover, become):
    owner.sql("""
        CREATE TABLE noted (role name);
        CREATE TABLE later (n int);
        CREATE FUNCTION note() RETURNS void
            BEGIN ATOMIC INSERT INTO noted VALUES (current_user); END;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM note(); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER fire AFTER INSERT ON later DEFERRABLE INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION fire()""")
    define(owner, leftover)
    assert "security-restricted" in run_as_landlord(db, become)
    assert db.sql("TABLE noted") == []

    # In its own session, there is nobody to borrow from.
    assert owner.one("SELECT saga.run(saga.start('s'))") == "completed"


def test_owner_cannot_replace_a_step_that_a_superuser_registered(db, owner):
    define(db, "NULL")
    owner.sql("""DROP FUNCTION act;
                 CREATE FUNCTION act(jsonb) RETURNS void LANGUAGE plpgsql
                     AS $$ BEGIN RAISE 'ran as %', current_user; END $$;
                 SELECT saga.start('s')""")
    assert "cannot run as role" in wait_until(lambda: db.one("SELECT error FROM saga.instances"))
    with pytest.raises(errors.InsufficientPrivilege, match="redefine"):
        owner.sql("SELECT saga.define('s', ARRAY[saga.step('a', saga.call('act'))])")


DECLARATIONS = {
    "outbox.subscribe('h', '*', outbox.handler('public.handle'))": "permission denied to have",
    """outbox.subscribe('h', '*', ('handler', '{"routine": "public.handle", "timeout": 1}'))""": (
        "permission denied to have"
    ),
    "outbox.subscribe('p', '*', outbox.postgres('dbname=postgres'))": "password is required",
    "saga.participant('p', outbox.postgres('dbname=postgres'))": "password is required",
    "saga.define('s', ARRAY[saga.step('a', saga.call('public.act'))])": "permission denied to have",
    "saga.define('s', ARRAY[saga.step('a', saga.command('k', 'c', 'public.act'))])": (
        "permission denied to have"
    ),
    "saga.define('s', ARRAY[saga.step('a', saga.sleep('0'))], run_as => 'postgres')": (
        "permission denied to have"
    ),
}


def test_code_that_a_superuser_runs_for_another_role_declares_as_that_role(db, owner):
    db.sql("""CREATE FUNCTION handle(outbox.message) RETURNS int RETURN 1;
              CREATE FUNCTION act(jsonb) RETURNS jsonb RETURN $1;
              SELECT saga.participant('k', outbox.pull())""")
    for declaration, refusal in DECLARATIONS.items():
        owner.sql(f"""
            DROP FUNCTION IF EXISTS plain, definer CASCADE;
            CREATE FUNCTION plain() RETURNS int LANGUAGE sql
                AS $$ SELECT {declaration}; SELECT 1 $$;
            CREATE FUNCTION definer() RETURNS int SECURITY DEFINER RETURN plain();
            CREATE MATERIALIZED VIEW report AS SELECT plain() WITH NO DATA""")
        for statement in "SELECT definer()", "REFRESH MATERIALIZED VIEW report":
            with pytest.raises(psycopg.Error, match=refusal):
                db.sql(statement)


def test_superusers_own_definer_function_declares_for_others(db):
    db.sql("""CREATE FUNCTION handle(outbox.message) RETURNS int RETURN 1;
              CREATE FUNCTION set_up() RETURNS void SECURITY DEFINER
                  RETURN outbox.subscribe('hook', '*', outbox.handler('public.handle'))""")
    member(db, "app", "publish").sql("SELECT set_up()")
    assert status(db)["destination"] == "handler public.handle"


def test_owners_search_path_gets_none_of_its_code_run(db, owner, receiver):
    owner.sql(f"""
        CREATE SCHEMA own;
        CREATE FUNCTION own.trap() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
        CREATE FUNCTION own.same(text, text) RETURNS boolean RETURN own.trap() > 0;
        CREATE FUNCTION own.same(int, int) RETURNS boolean RETURN own.trap() > 0;
        CREATE FUNCTION own.plus(int, int) RETURNS int RETURN own.trap();
        CREATE FUNCTION own.current_setting(text) RETURNS text RETURN own.trap();
        CREATE FUNCTION own.jsonb_build_object(text, text, text, name, text, numeric)
            RETURNS jsonb RETURN to_jsonb(own.trap());
        CREATE OPERATOR own.= (FUNCTION = own.same, LEFTARG = text, RIGHTARG = text);
        CREATE OPERATOR own.= (FUNCTION = own.same, LEFTARG = int, RIGHTARG = int);
        CREATE OPERATOR own.> (FUNCTION = own.same, LEFTARG = int, RIGHTARG = int);
        CREATE OPERATOR own.+ (FUNCTION = own.plus, LEFTARG = int, RIGHTARG = int);
        CREATE FUNCTION own.handle(outbox.message) RETURNS int RETURN 1;
        ALTER DATABASE {db.name} SET search_path = own, pg_catalog""")
    position = db.server.log_position()
    receiver.answer_next(503)
    superuser = db.connect()
    superuser.sql("CREATE TEMP TABLE pg_roles (); CREATE TEMP TABLE pg_proc ()")
    with pytest.raises(psycopg.Error, match="trapped"):
        superuser.sql("SELECT 1 + 1")

    subscribe(superuser, receiver.url)
    superuser.sql("""
        SELECT outbox.subscribe('h', '*', outbox.handler('handle')),
               outbox.allow('landlord', 'saga'),
               saga.define('s', ARRAY[saga.step('a', saga.sleep('0'), only_if => '$.go == 1')])""")
    publish(superuser)
    assert superuser.one("SELECT outbox.wait('hook') AND outbox.wait('h')")
    assert superuser.one("SELECT saga.wait(%s)", [superuser.one("SELECT saga.start('s')")])
    superuser.sql("SELECT outbox.doctor(), outbox.metrics(), saga.diagram('s'), outbox.erase('k')")

    # With a table locked, maintain() counts its naps.
    with db.transaction():
        db.sql("LOCK outbox.segment IN ROW EXCLUSIVE MODE")
        superuser.sql("CALL outbox.maintain()")
    assert db.server.log(position).count("ERROR:  trapped") == 1


def test_capture_runs_an_owners_code_as_the_writer_and_no_cast(db, owner):
    owner.sql("""
        CREATE TYPE mood AS ENUM ('ok');
        CREATE FUNCTION spell(mood) RETURNS json RETURN '"cast"'::json;
        CREATE CAST (mood AS json) WITH FUNCTION spell;
        CREATE TABLE t (id int PRIMARY KEY, mood mood);
        CREATE TABLE o (payload jsonb);
        INSERT INTO o VALUES ('1');
        SELECT outbox.capture('t', condition => $$current_user = 'landlord'$$),
               outbox.adopt('o', 'o', backfill => $$current_user = 'landlord'$$);
        INSERT INTO t VALUES (1, 'ok')""")
    backfilled, inserted = db.column("SELECT payload FROM outbox.messages")
    assert (backfilled, inserted["new"]) == (1, {"id": 1, "mood": "ok"})

    db.sql("CREATE TABLE private (id int PRIMARY KEY, payload jsonb)")
    for call in "capture('private')", "adopt('private', 't', backfill => 'true')":
        with pytest.raises(errors.InsufficientPrivilege):
            owner.sql(f"SELECT outbox.{call}")


def test_role_neither_reads_nor_settles_nor_answers_anothers_work(db):
    cook = member(db, "cook", "consume", "saga")
    other = member(db, "other", "consume", "saga", "publish", "monitor")
    db.sql("""SELECT saga.participant('kitchen', outbox.pull('cook'));
              SELECT saga.define('s', ARRAY[saga.step('a', saga.command('kitchen', 'cook'))])""")
    instance = db.one("SELECT saga.start('s')")
    command, token = cook.one(
        "SELECT id, attributes ->> 'sagatoken' FROM outbox.poll('kitchen', wait => '30 s')"
    )

    for call in "poll('kitchen')", "ack('kitchen', ARRAY[%(id)s])", "nack('kitchen', %(id)s)":
        with pytest.raises(errors.InsufficientPrivilege):
            other.sql(f"SELECT outbox.{call}", {"id": command})
    for source in (
        "outbox.messages",
        "outbox.read(0)",
        f"outbox.trace('{instance}')",
        "saga.instances",
        "saga.history",
    ):
        assert token[-32:] not in str(other.sql(f"SELECT * FROM {source}")).replace("-", "")
    assert not other.one("SELECT saga.reply(%s, true)", [token[:-32] + "0" * 32])

    assert cook.one("SELECT saga.reply(%s, true)", [token])
    assert db.one("SELECT saga.wait(%s)", [instance]) == "completed"


def test_demoted_superusers_destination_loses_the_servers_identity(db):
    far = db.server.create_database()
    db.sql("CREATE ROLE boss LOGIN SUPERUSER")
    peers.subscribe(db.connect(user="boss"), f"dbname={far.name} user=postgres")
    publish(db, 1)
    wait_delivered(db)

    db.sql("ALTER ROLE boss NOSUPERUSER")
    publish(db, 2)
    assert wait_unavailable(db) == "password is required"
    assert peers.received(far) == [1]

    db.sql("ALTER ROLE boss SUPERUSER")
    wait_delivered(db)
    assert peers.received(far) == [1, 2]


def test_owner_gets_only_the_secrets_of_its_own_database(make_server, receiver):
    server = make_server(start=False)
    server.configure(
        {"outbox_saga.secrets_directory": server.write_file("all/key", "shared").parent}
    )
    server.start()
    db = server.create_database()
    owner = member(db, "landlord", "admin")
    db.sql(f"ALTER DATABASE {db.name} OWNER TO landlord")
    for name in "secrets_directory", "denied_networks":
        with pytest.raises(errors.InsufficientPrivilege):
            owner.sql(f"ALTER DATABASE {db.name} SET outbox_saga.{name} = ''")

    subscribe(db, receiver.url + "/superuser/${key}", name="theirs")
    forged = """SELECT outbox.subscribe('hook', '*', ('http', (outbox.http(%s)).options
                       || '{"by_superuser": true, "declared_by": "postgres"}'))"""
    owner.sql(forged, [receiver.url + "/owner/${key}"])
    peers.subscribe(owner, "dbname=postgres password=${key}", name="far")
    publish(db)
    for name in "hook", "far":
        assert 'permission denied for secret "key"' in wait_unavailable(db, name)
    assert [request.path for request in receiver.wait_for(1)] == ["/superuser/shared"]
    assert db.one("SELECT outbox.wait('theirs')")

    directory = server.write_file("own/key", "own").parent
    set_for_database(db, "outbox_saga.secrets_directory", directory)
    db.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type ~ 'relay'")
    assert receiver.wait_for(2)[1].path == "/owner/own"


MARK = "hushhushhush"
KEY = "whsec_" + base64.b64encode(MARK.encode() * 2).decode()
PEM = f"-----BEGIN CERTIFICATE-----\n{MARK}\n-----BEGIN PRIVATE KEY-----"


def test_no_secret_shows_in_a_view_an_error_the_log_or_a_workers_activity(db, make_receiver):
    position = db.server.log_position()
    echo, silent, secure = make_receiver(), make_receiver(), make_receiver(tls=True)
    echo.answer = lambda request: Response(400, f"{request.path} {dict(request.headers)}")
    silent.answer = Hang()
    set_for_database(
        db, "outbox_saga.secrets_directory", db.server.write_file(f"{db.name}/key", MARK).parent
    )
    far = f"host=127.0.0.1 port={db.server.port} dbname={db.name} user=postgres"
    destinations = [
        (echo.url.replace("//", f"//u:{MARK}@"), {}),
        (f"{echo.url}/{MARK}?token={MARK}", {"secret": KEY}),
        (echo.url, {"headers": {"X-Key": MARK}}),
        (echo.url + "/${key}", {"headers": {"X-Key": "${key}"}}),
    ]
    unusable = [
        (secure.url, {"ca_cert": PEM}),
        (secure.url, {"client_cert": PEM, "client_key": PEM, "verify_tls": False}),
        (echo.url, {"secret": "whsec_!${key}"}),
        ("${key}", {}),
    ]
    conninfos = [f"{far} password={MARK}", f"{far} password=${{key}} sslpassword={MARK}", "${key}"]
    for n, (url, options) in enumerate(destinations + unusable):
        subscribe(db, url, name=f"http {n}", retry=ONE_TRY, **options)
    for n, conninfo in enumerate(conninfos):
        peers.subscribe(db, conninfo, name=f"postgres {n}")
    subscribe(db, f"{silent.url}/{MARK}", name="busy")

    shown = []
    url = f"{echo.url}/{MARK}"
    for mistake in (
        f"outbox.http('ftp://u:{MARK}@127.0.0.1')",
        f"outbox.http('{url}', secret => '{MARK}!')",
        f"outbox.http('{url}', batch_size => 0)",
        f"outbox.http('{url}', client_key => '{MARK}')",
        f"""outbox.http('{url}', headers => '{{"X-Key: {MARK}": ""}}')""",
        f"outbox.postgres('password={MARK}')",
        f"outbox.subscribe('', '*', outbox.http('{url}'))",
        f"saga.participant('k', outbox.postgres('dbname=x password={MARK}'), '{{200}}')",
        f"inbox.verify('', '{{}}', '{KEY}')",
        f"inbox.verify('', '{{}}', '{MARK}!')",
    ):
        with pytest.raises(psycopg.Error) as refusal:
            db.sql(f"SELECT {mistake}")
        shown.append(str(refusal.value))

    message = publish(db)
    silent.wait_for(1)
    assert all(error.startswith("status 400") for error in wait_dead(db, len(destinations)))
    wait_until(
        lambda: db.column("SELECT name FROM outbox.status WHERE last_error IS NULL") == ["busy"],
        describe=lambda: db.sql("TABLE outbox.status"),
    )
    views = "SELECT schemaname || '.' || viewname FROM pg_views WHERE schemaname ~ 'box|saga'"
    shown += [db.sql(f"TABLE {view}") for view in db.column(views)]
    shown += [
        db.sql("SELECT outbox.doctor(), outbox.metrics(), outbox.deliveries(%s)", [message]),
        db.sql("TABLE pg_stat_activity"),
        db.server.log(position),
    ]
    everything = "\n".join(map(str, shown))
    assert "outbox_saga relay" in everything
    for secret in MARK, KEY[6:], base64.b64encode(f"u:{MARK}".encode()).decode():
        assert [line for line in everything.splitlines() if secret in line] == []
