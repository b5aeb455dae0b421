"""Fixtures: `db` and `receiver` for most tests, `make_server` for those that disturb a server."""

import contextlib

import pytest

from devcluster import Installation
from harness import Receiver, Server
from harness.tls import Authority
from webhooks import set_for_database

# The operating system never crashes in a test, so fsync would only cost time.
SETTINGS = {"fsync": False, "max_prepared_transactions": 20, "log_line_prefix": "%m [%p] %b %d: "}

WATCHED = pytest.StashKey[list]()


@contextlib.contextmanager
def watching(request, server):
    """Fails the test if the server crashes, and shows the server's log with any failure."""
    position = server.log_position()
    request.node.stash.setdefault(WATCHED, []).append((server, position))
    try:
        yield lambda: server.crashes(position)
    finally:
        if crashes := server.crashes(position):
            report = ["the server crashed:", *crashes, "its log ends:", server.log_tail(position)]
            pytest.fail("\n".join(report), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for server, position in item.stash.get(WATCHED, []):
            report.sections.append((f"log of server {server.port}", server.log_tail(position)))
    return report


@pytest.fixture(scope="session")
def installation():
    """PostgreSQL with the extension, built from this checkout."""
    with Installation() as installation:
        yield installation


@pytest.fixture(scope="session")
def shared_server(installation):
    with Server(installation, SETTINGS) as server:
        yield server


@pytest.fixture
def server(request, shared_server):
    """The shared server.  Databases and roles are dropped afterwards; leave its settings alone."""
    with watching(request, shared_server) as crashed:
        yield shared_server
        if crashed():
            shared_server.crash()  # Returns when recovery is over, for the next test's sake.
        shared_server.reset()


@pytest.fixture
def db(server):
    """A fresh database with the extension, on the shared server."""
    return server.create_database()


@pytest.fixture
def make_server(request, installation):
    """Starts private servers, to configure, restart, crash or replicate.

    make_server({"work_mem": "64kB"}).create_database()
    make_server(preload=False)
    make_server(standby_of=primary).database(db.name)
    """
    with contextlib.ExitStack() as stack:

        def make(settings=None, *, preload=True, start=True, **options):
            unloaded = {} if preload else {"shared_preload_libraries": ""}
            server = Server(installation, SETTINGS | unloaded | (settings or {}), **options)
            stack.callback(server.destroy)
            stack.enter_context(watching(request, server))
            if start:
                server.start()
            return server

        yield make


@pytest.fixture
def make_receiver(request):
    """Starts receivers.  With tls=True, `receiver.tls` has the CA's and a client's files."""
    receivers = []

    def make(*, tls=False, require_client_cert=False, names=("127.0.0.1", "localhost")):
        if tls:
            authority = Authority(request.getfixturevalue("installation"))
            receiver = Receiver(authority, authority.server_context(names, require_client_cert))
        else:
            receiver = Receiver()
        receivers.append(receiver)
        return receiver

    yield make
    for receiver in receivers:
        receiver.close()
    for receiver in receivers:
        if receiver.errors:
            raise receiver.errors[0]


@pytest.fixture
def receiver(make_receiver):
    """An HTTP endpoint at `receiver.url` that answers 200 until told otherwise."""
    return make_receiver()


@pytest.fixture
def write_secret(db):
    """Replaces a file in the database's secrets directory, in one step."""

    def write(name, content):
        path = db.server.write_file(f"{db.name}/new", content)
        return path.replace(path.with_name(name))

    set_for_database(db, "outbox_saga.secrets_directory", write("other", "").parent)
    return write
