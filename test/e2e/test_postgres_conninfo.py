"""Connection strings: mistakes, secrets, TLS, and what a role that is no superuser may ask for."""

import psycopg
import pytest
import trustme

from harness import wait_until
from harness.delivery import status
from peers import received, subscribe
from webhooks import publish, wait_delivered, wait_unavailable

PASSWORD = "swordfish42"


@pytest.fixture
def far(server):
    far = server.create_database()
    far.sql(f"""CREATE ROLE sender LOGIN PASSWORD '{PASSWORD}';
                GRANT USAGE ON SCHEMA inbox TO sender;
                GRANT EXECUTE ON FUNCTION inbox.receive(text) TO sender""")
    return far


@pytest.fixture
def ordinary(db):
    """A connection of a role that may subscribe, and is no superuser."""
    db.sql("""CREATE ROLE ordinary LOGIN; SELECT outbox.allow('ordinary', 'admin')""")
    return db.connect(user="ordinary")


def by_tcp(far, password=PASSWORD):
    return (
        f"host=127.0.0.1 port={far.server.port} dbname={far.name} user=sender password={password}"
    )


def test_mistakes_are_refused_when_declared(db):
    mistakes = {
        "": "names no database",
        "kitchen": 'missing "=" after "kitchen"',
        "dbname=x hots=y": 'invalid connection option "hots"',
        "dbname='x": "unterminated",
        "dbname=x port=70000": 'bad port "70000"',
        "dbname=x port=1,2": "lists differ",
        "dbname=x host=a/b": 'bad host "a/b"',
        "dbname=x hostaddr=example": 'bad address "example"',
        "dbname=x sslmode=verify": 'bad value "verify"',
        "dbname=x connect_timeout=soon": 'bad value "soon"',
        "dbname=x client_encoding=LATIN1": 'bad value "LATIN1"',
        "dbname=x service=y": '"service" is not supported',
        "dbname=x replication=database": '"replication" is not supported',
        "dbname=x password=${../y}": "invalid reference",
        "dbname=x user=" + "y" * 9000: "too long",
        "dbname=x host=" + "y," * 20: "too many hosts",
        None: "must not be null",
    }
    for conninfo, complaint in mistakes.items():
        with pytest.raises(psycopg.Error, match=complaint) as caught:
            subscribe(db, conninfo)
        assert caught.value.diag.message_hint
    for option in ({"batch_size": 0}, {"concurrency": 101}, {"timeout": "0"}):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="out of range"):
            subscribe(db, "dbname=x", **option)


def test_password_is_in_no_error_view_or_log(db, far):
    position = db.server.log_position()
    for conninfo in (
        f"dbname=x password=two {PASSWORD}",
        f"dbname=x password=two {PASSWORD}=",
        f"postgresql://u:{PASSWORD}%zz@127.0.0.1/x",
        f"postgresql://u:a@{PASSWORD}@127.0.0.1/x",
        f"postgresql://u:{PASSWORD}/a@127.0.0.1/x",
        f"postgresql://u:{PASSWORD}@[::1/x",
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
            subscribe(db, conninfo)
        assert PASSWORD not in str(caught.value)

    place = f"127.0.0.1:{far.server.port}/{far.name}"
    subscribe(db, f"postgresql://sender:{PASSWORD}x@{place}")
    publish(db)
    error = wait_unavailable(db)
    assert error.startswith("login: ")
    assert "authentication failed" in error
    assert status(db)["destination"] == f"postgres {place}"
    assert PASSWORD not in str(status(db)) + db.server.log(position)


def test_secret_is_only_the_value_that_it_stands_in(db, far, write_secret):
    tricky = "a' dbname=postgres b=\\ %41"
    far.sql(psycopg.sql.SQL("ALTER ROLE sender PASSWORD {}").format(tricky))
    subscribe(db, f"postgresql://sender:${{key}}@127.0.0.1:${{port}}/{far.name}")
    publish(db, 1)
    assert "could not read secret" in wait_unavailable(db)
    write_secret("port", f"{far.server.port}\n")
    write_secret("key", tricky + "\n")
    wait_delivered(db)
    assert received(far) == [1]


def test_whole_string_may_be_a_secret_and_busy_connections_follow_it(db, far, write_secret):
    other = db.server.create_database()
    write_secret("kitchen", by_tcp(far))
    subscribe(db, "${kitchen}")
    publish(db)
    wait_delivered(db)
    write_secret("kitchen", f"dbname={other.name}")
    wait_until(lambda: publish(db) and received(other))
    assert status(db)["destination"] == "postgres ${kitchen}"


def test_ordinary_role_delivers_with_a_password(db, far, ordinary):
    subscribe(ordinary, by_tcp(far))
    publish(db, 1)
    wait_delivered(db)
    assert received(far) == [1]


def test_ordinary_role_must_give_a_password_and_name_no_file(db, far, ordinary):
    for conninfo in (f"dbname={far.name}", f"dbname={far.name} password=''"):
        with pytest.raises(psycopg.Error, match="password is required"):
            subscribe(ordinary, conninfo)
    for option in ("passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=option):
            subscribe(ordinary, f"{by_tcp(far)} {option}=file")
    for option in ("service=x", "gssencmode=require", "krbsrvname=x"):
        with pytest.raises(psycopg.Error, match=r"not supported|bad value"):
            subscribe(ordinary, f"{by_tcp(far)} {option}")

    made_by_superuser = db.one("SELECT outbox.postgres(%s)::text", [f"dbname={far.name}"])
    with pytest.raises(psycopg.Error, match="password is required"):
        ordinary.sql(
            "SELECT outbox.subscribe('hook', '*', %s::outbox.destination)", [made_by_superuser]
        )


def test_ordinary_role_is_not_let_in_on_trust(db, far, ordinary, write_secret):
    write_secret("kitchen", f"dbname={far.name}")
    subscribe(ordinary, f"dbname={far.name} user=sender password={PASSWORD}")
    subscribe(ordinary, "${kitchen}", name="by secret")
    publish(db)
    assert "did not ask for the password" in wait_unavailable(db)
    assert wait_unavailable(db, "by secret") == "password is required"
    assert received(far) == []


def test_servers_environment_fills_no_gap(make_server, far):
    db = make_server(environment={"PGPASSWORD": PASSWORD}).create_database()
    subscribe(db, by_tcp(far, "''"))
    publish(db)
    assert "no password supplied" in wait_unavailable(db)


def test_tls_verifies_the_far_end(db, make_server):
    authority, server = trustme.CA(), make_server(start=False)
    pem = authority.issue_cert("localhost").private_key_and_cert_chain_pem.bytes()
    file = server.write_file("server.pem", pem)
    server.configure({"ssl": True, "ssl_cert_file": file, "ssl_key_file": file})
    server.start()
    far = server.create_database()
    conninfo = f"{far.conninfo(tcp=True)} host=localhost sslmode=verify-full sslrootcert="

    subscribe(db, conninfo + str(server.write_file("other.pem", trustme.CA().cert_pem.bytes())))
    db.sql("SELECT outbox.publish('large', to_jsonb(repeat('0123456789', 1000000)))")
    assert "TLS: " in wait_unavailable(db)
    subscribe(db, conninfo + str(server.write_file("ca.pem", authority.cert_pem.bytes())))
    wait_delivered(db)
    assert far.one("SELECT count(*) FROM outbox.messages") == 1


@pytest.mark.parametrize("password", ["/hush", "12/hush", "hush/hush"])
def test_a_slash_does_not_turn_a_password_into_the_name_of_a_database(db, password):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="%2F") as raised:
        db.sql("SELECT outbox.postgres(%s)", [f"postgresql://app:{password}@127.0.0.1/kitchen"])
    assert "hush" not in str(raised.value)
