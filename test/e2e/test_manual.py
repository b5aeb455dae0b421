"""The manual's SQL runs, and its links lead somewhere.  See "The manual" in docs/development.md."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from pages import PAGES, README, ROOT, anchors, blocks, links, script
from webhooks import NEXT_SECRET, ONE_TRY, SECRET, publish, subscribe, wait_dead

SETUP = Path(__file__).with_name("page_setup")
DATABASE = "shop"
ORIGIN = re.compile(r"outbox\.http\(\s*'https?://[^/']+")
DESTINATIONS_WITHOUT_NETWORK = {"handler", "notify", "pull"}


def page_id(page):
    return str(page.relative_to(ROOT))


def can_be_redirected(db, sql):
    """Whether each destination in the SQL needs no network, or has an ORIGIN to replace."""
    with db.transaction(force_rollback=True):
        db.sql("CREATE EXTENSION outbox_saga")
        kinds = db.column(
            "SELECT proname FROM pg_proc WHERE prorettype = 'outbox.destination'::regtype"
        )
    rest = ORIGIN.sub("", sql).lower()
    return not any(f"outbox.{kind}" in rest for kind in set(kinds) - DESTINATIONS_WITHOUT_NETWORK)


def normalized(output):
    """Without psql's padding, and its marks at the line breaks within a value."""
    return "".join(f"{line.rstrip('+').strip()}\n" for line in output.splitlines())


@pytest.fixture
def run_page(installation, make_server):
    """Runs a page through psql on a server of its own, and checks the output that it shows.

    The server has no slot for a worker, so nothing is sent and no name is looked up.  It gets
    some only if the page waits for their work, and all its requests can be sent to `url`.
    """

    def run(page, url):
        setup = path.read_text() if (path := SETUP / f"{page.stem}.sql").exists() else ""
        examples = script(page)
        sql = setup + examples

        settings = {"max_worker_processes": 0}
        if "CREATE EXTENSION pg_cron" in sql:
            if not list(installation.directory.glob("prefix/**/pg_cron.control")):
                pytest.skip("this PostgreSQL has no pg_cron")
            settings["shared_preload_libraries"] = "outbox_saga, pg_cron"
            settings["cron.database_name"] = DATABASE
        server = make_server(settings)
        if re.search(r"\b(outbox|saga)\.wait\(", sql) and can_be_redirected(server.admin, sql):
            setup, examples = (ORIGIN.sub(f"outbox.http('{url}", s) for s in (setup, examples))
            server.configure({"max_worker_processes": 8})
            server.restart()

        db = server.create_database(DATABASE, extension="CREATE EXTENSION outbox_saga" not in sql)
        files = server.write_file(path.name, setup), server.write_file(page.name, examples)
        options = "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", f"--set=secret={SECRET}"
        output = server.run("psql", *options, *(f"--file={f}" for f in files), dbname=db.name)
        for block in blocks(page):
            if block.mark == "output":
                assert normalized(block.text) in normalized(output), output
        return db

    return run


@pytest.fixture
def example_receiver():
    """The README's receiver: its URL, and what it prints."""
    command = [sys.executable, ROOT / "examples/receiver.py", SECRET, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], process.stdout
        finally:
            process.terminate()


@pytest.mark.parametrize("page", [p for p in PAGES if script(p) and p != README], ids=page_id)
def test_examples_run(page, run_page, receiver):
    run_page(page, receiver.url)


def test_readme_leads_to_a_signed_webhook_and_a_compensated_saga(run_page, example_receiver):
    url, printed = example_receiver
    db = run_page(README, url)
    assert re.match(r'verified: \{.*"type": ?"order.created"', printed.readline())
    assert db.column("SELECT status FROM saga.instances") == ["compensated"]
    assert db.sql("SELECT id, status FROM tour.orders ORDER BY id") == [(7, "new"), (8, "rejected")]


@pytest.mark.parametrize("secret", [NEXT_SECRET, None], ids=["another secret", "none"])
def test_example_receiver_refuses_what_its_secret_did_not_sign(db, example_receiver, secret):
    url, printed = example_receiver
    subscribe(db, url, secret=secret, retry=ONE_TRY)
    publish(db)
    wait_dead(db, 1)
    assert printed.readline() == "refused: bad signature\n"


def test_every_set_up_belongs_to_a_page():
    assert {path.stem for path in SETUP.iterdir()} <= {page.stem for page in PAGES}


@pytest.mark.parametrize(
    "page", sorted({*PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/*/*.md")}), ids=page_id
)
def test_links_resolve(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_readme_lists_every_page():
    assert {page_id(page) for page in PAGES[1:]} - set(links(README)) == set()
