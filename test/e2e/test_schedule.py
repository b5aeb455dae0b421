"""Recurring messages, sagas and retention, on a real pg_cron."""

import subprocess

import pytest
from psycopg import errors

from conftest import SETTINGS, watching
from harness import Server, wait_until
from harness.delivery import publish, subscribe
from test_abilities import member

ODD = "it's \\ $$ $block$ %s %L \"é\"'); DROP TABLE t; --"
YEARLY = "0 0 29 2 *"
NAP = "SELECT saga.define('nap', ARRAY[saga.step('nap', saga.sleep('0'))])"


@pytest.fixture(scope="module")
def cron_server(installation):
    bindir = subprocess.check_output([installation.pg_config, "--bindir"], text=True).strip()
    packaged = bindir.startswith("/usr/lib/postgresql/")
    if not packaged and not list(installation.directory.glob("prefix/**/pg_cron.control")):
        pytest.skip(f"the PostgreSQL in {bindir} is no Debian package, and has no pg_cron")
    server = Server(installation, SETTINGS | {"shared_preload_libraries": "outbox_saga, pg_cron"})
    server.configure({"cron.host": str(server.directory)})
    with server:
        yield server


@pytest.fixture
def home(request, cron_server):
    """pg_cron's database."""
    with watching(request, cron_server):
        cron_server.admin.sql("CREATE EXTENSION pg_cron")
        yield cron_server.admin
        cron_server.admin.sql("DROP EXTENSION IF EXISTS pg_cron, outbox_saga CASCADE")
        cron_server.reset()


@pytest.fixture(params=["beside pg_cron", "in another database"])
def db(request, home):
    if request.param == "in another database":
        return home.server.create_database()
    home.sql("CREATE EXTENSION outbox_saga")
    return home


def jobs(home, columns="*"):
    return home.sql(f"SELECT {columns} FROM cron.job ORDER BY jobid")


def schedule(db, job="tick", cron=YEARLY, topic="tick", payload="{}"):
    db.sql("SELECT outbox.schedule(%s, %s, %s, %s)", [job, cron, topic, payload])


def test_jobs_run_as_their_roles_with_text_intact(db, home):
    db.sql(NAP)
    schedule(member(db, "o'dd", "admin"), ODD, "@reboot", ODD, f'{{"n": {len(ODD)}}}')
    db.sql("SELECT saga.schedule('nap', '@reboot', 'nap', %s)", [{"note": ODD}])
    db.sql("SELECT outbox.schedule_maintain('@reboot')")
    assert db.sql("TABLE outbox.messages") == db.sql("TABLE saga.instances") == []

    db.server.restart()  # Any other schedule could take a minute.
    runs = "SELECT username, status FROM cron.job_run_details ORDER BY jobid"
    expected = [(role, "succeeded") for role in ("o'dd", "postgres", "postgres")]
    wait_until(
        lambda: home.sql(runs) == expected, describe=lambda: home.sql("TABLE cron.job_run_details")
    )
    assert db.one("SELECT payload FROM outbox.messages WHERE topic = %s", [ODD]) == {"n": len(ODD)}
    assert db.one("SELECT data, saga.wait(id) FROM saga.instances") == ({"note": ODD}, "completed")


@pytest.mark.parametrize("in_workers", ["off", "on"])
def test_maintain_job_does_the_retention_when_no_relay_runs(home, in_workers):
    db = home.server.create_database()
    db.sql(f"ALTER DATABASE {db.name} SET outbox_saga.log_retention = 0")
    db.sql("SELECT outbox.schedule_maintain('@reboot')")
    db.sql("ALTER SYSTEM SET outbox_saga.enabled = off")
    db.sql(f"ALTER SYSTEM SET cron.use_background_workers = {in_workers}")
    try:
        publish(db, "k")
        db.server.restart()
        wait_until(
            lambda: db.sql("TABLE outbox.messages") == [],
            describe=lambda: home.sql("TABLE cron.job_run_details"),
        )
    finally:
        db.sql("ALTER SYSTEM RESET ALL")
        db.server.restart()


def test_declaring_again_changes_nothing_and_an_update_keeps_a_pause(db, home):
    schedule(db, payload='{"a": 1}')
    home.sql("SELECT cron.alter_job(jobid, active => false) FROM cron.job")
    before = jobs(home, "xmin, *")
    schedule(db, payload={"a": 1})
    assert jobs(home, "xmin, *") == before

    schedule(db, cron=" 0 1 29 2 * ", topic="tock")
    assert jobs(home, "schedule, active, command ~ 'tock'") == [("0 1 29 2 *", False, True)]
    db.sql("SELECT outbox.unschedule('tick')")
    assert jobs(home) == []
    with pytest.raises(errors.UndefinedObject, match='job "tick" does not exist'):
        db.sql("SELECT outbox.unschedule('tick')")


def test_what_is_rolled_back_leaves_no_job(db, home):
    with db.transaction(force_rollback=True):
        schedule(db, "never")
    with db.transaction():
        with db.transaction(force_rollback=True):
            schedule(db, "undone")
        schedule(db, "removed")
        schedule(db, "kept")
        db.sql("SELECT outbox.unschedule('removed')")
    assert jobs(home, "right(jobname, 5)") == [(" kept",)]


def test_checking_constraints_early_makes_no_job(db, home):
    with db.transaction(force_rollback=True):
        schedule(db)
        db.sql("SET CONSTRAINTS ALL IMMEDIATE")
    assert jobs(home) == []


def test_job_in_another_database_cannot_be_prepared(home):
    db = home.server.create_database()
    db.sql("BEGIN")
    schedule(db)
    with pytest.raises(errors.FeatureNotSupported, match="cannot PREPARE"):
        db.sql("PREPARE TRANSACTION 'job'")
    assert jobs(home) == []
    schedule(db, "later")
    assert jobs(home, "right(jobname, 6)") == [(" later",)]


def test_read_only_transaction_removes_no_job(db, home):
    schedule(db)
    with pytest.raises(errors.ReadOnlySqlTransaction), db.transaction():
        db.sql("SET TRANSACTION READ ONLY; SELECT outbox.unschedule('tick')")
    assert len(jobs(home)) == 1


def test_blanket_grant_runs_nothing_in_another_database(home):
    db = home.server.create_database()
    app = member(db, "app", "admin")
    db.sql("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA outbox TO app")
    with pytest.raises(errors.InsufficientPrivilege):
        app.sql("""SELECT outbox._run_in_database(oid, 'SELECT 1')
                   FROM pg_database WHERE datname = 'postgres'""")


def test_job_is_changed_only_with_the_privileges_of_its_role(db, home):
    ann, bob = member(db, "ann", "admin"), member(db, "bob", "admin")
    schedule(ann)
    with pytest.raises(errors.InsufficientPrivilege, match='belongs to role "ann"'):
        schedule(bob)
    with pytest.raises(errors.InsufficientPrivilege, match='belongs to role "ann"'):
        bob.sql("SELECT outbox.unschedule('tick')")
    schedule(db, topic="tock")
    assert jobs(home, "username, command ~ 'tock'") == [("ann", True)]

    db.sql("DROP OWNED BY ann; DROP ROLE ann")
    schedule(bob)
    assert jobs(home, "username") == [("bob",)]
    db.sql("""REVOKE ALL ON FUNCTION outbox.publish(text, jsonb, text, anycompatible, timestamptz)
              FROM bob""")
    with pytest.raises(errors.InsufficientPrivilege, match=r"may not execute outbox\.publish"):
        schedule(bob, "other")


def test_mistakes_are_refused_when_declared(db, home):
    for mistake, error in [
        ({"cron": "often"}, errors.InvalidParameterValue),
        ({"cron": None}, errors.NullValueNotAllowed),
        ({"job": None}, errors.NullValueNotAllowed),
        ({"job": " "}, errors.InvalidParameterValue),
        ({"topic": ""}, errors.InvalidParameterValue),
        ({"topic": None}, errors.NullValueNotAllowed),
        ({"payload": "{"}, errors.InvalidTextRepresentation),
    ]:
        with pytest.raises(error):
            schedule(db, **mistake)
    with pytest.raises(errors.UndefinedObject, match="nope"):
        db.sql("SELECT saga.schedule('j', '@daily', 'nope')")
    assert jobs(home) == []

    home.sql("DROP EXTENSION pg_cron")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="CREATE EXTENSION pg_cron"):
        schedule(db)


def test_long_names_and_those_of_other_databases_do_not_collide(home):
    for db in home.server.create_database(), home.server.create_database(encoding="LATIN1"):
        schedule(db, "é" * 100 + "a", topic="é")
        schedule(db, "é" * 100 + "b", topic="é")
    assert jobs(home, "command ~ '''é'''") == [(True,)] * 4


def test_a_worker_gives_up_its_slot_for_a_declaration(home, receiver):
    dbs = [home.server.create_database() for _ in range(4)]
    for db in dbs:
        subscribe(db, receiver)
    db.sql(NAP + ", saga.start('nap')")
    workers = "SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'relay|executor'"
    wait_until(lambda: home.one(workers) == 5)
    schedule(db)
    assert len(jobs(home)) == 1


@pytest.mark.parametrize(
    "call",
    [
        "outbox.schedule('j', '@daily', 't', '{}')",
        "saga.schedule('j', '@daily', 'nap', '{}')",
        "outbox.schedule_maintain('@daily')",
        "outbox.unschedule('j')",
    ],
)
def test_without_pg_cron_the_error_says_what_is_missing(server, call):
    db = server.create_database()
    db.sql(NAP)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="shared_preload_libraries"):
        db.sql(f"SELECT {call}")


def test_job_that_a_security_definer_function_declares_is_its_owners(db, home):
    member(db, "ann", "admin")
    db.sql(f"""CREATE FUNCTION declare_job() RETURNS void SECURITY DEFINER
                   RETURN outbox.schedule('tick', '{YEARLY}', 'tick', '1'::json);
               ALTER FUNCTION declare_job OWNER TO ann""")
    db.sql("SELECT declare_job()")
    db.sql("DROP FUNCTION declare_job")
    assert jobs(home, "username") == [("ann",)]
