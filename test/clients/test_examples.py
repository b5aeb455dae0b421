"""The programs in examples/clients, which "make test-clients" has built."""

import base64
import json
import secrets
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from psycopg.sql import SQL, Identifier

from conftest import EXAMPLES, ROOT
from devcluster.server import HOST, free_port
from harness import wait_until

PROGRAMS = {
    "python": [sys.executable, EXAMPLES / "python/tasks.py"],
    "node": ["node", EXAMPLES / "node/tasks.js"],
    "go": [ROOT / "build/clients/tasks"],
}
TITLE = 'Zoë\'s "first" task \\ ✓'


def start(site, language, *arguments, **options):
    urls = {"DATABASE_URL": site.url(language), "DIRECT_URL": site.url(language, direct=True)}
    return site.spawn([*PROGRAMS[language], *arguments], urls, **options)


def post(url, body):
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code


def check_tasks(db, create):
    """What each example does.  create() returns the saga's status, or None if it failed."""
    assert create(TITLE, 3) == "completed"
    assert create("long", 9) == "compensated"
    assert db.sql("SELECT title, cancelled FROM task ORDER BY id") == [
        (TITLE, False),
        ("long", True),
    ]
    assert db.sql("SELECT * FROM booking") == [(1, 3)]
    assert "longer than a day" in db.one("SELECT error FROM saga.instances WHERE data->>'id' = '2'")

    # An event is noted once, also when it comes again.
    for _ in range(2):
        assert db.one("SELECT outbox.wait('activity')")
        assert db.sql("SELECT * FROM activity ORDER BY 1") == [(1, TITLE), (2, "long")]
        db.sql("SELECT outbox.replay('activity', '-infinity')")
        db.sql("NOTIFY tasks")

    # A later step's refusal undoes the booking.
    db.connect(user="owner").sql("""
        CREATE FUNCTION refuse(jsonb) RETURNS void LANGUAGE plpgsql AS 'BEGIN RAISE $$no$$; END';
        SELECT saga.define('plan_task', ARRAY[
            saga.step('book', saga.command('calendar', 'book'),
                              compensation => saga.command('calendar', 'release')),
            saga.step('refuse', saga.call('refuse'))])""")
    assert create("undone", 2) == "compensated"
    assert db.sql("SELECT * FROM booking") == [(1, 3)]

    # A failure after outbox.publish() leaves neither task nor event.
    db.sql("SELECT outbox.disallow('app', 'saga')")
    assert create("lost", 1) is None
    assert db.one("SELECT last_value FROM task_id_seq") == 4
    assert db.one("SELECT count(*) FROM task") == 3
    assert db.one("SELECT count(*) FROM outbox.messages WHERE topic = 'task.created'") == 3


@pytest.mark.parametrize("language", PROGRAMS)
def test_example_publishes_consumes_and_takes_part_in_a_saga(site, language):
    def create(title, hours):
        process = start(site, language, "create", title, str(hours), stdout=subprocess.PIPE)
        status = process.communicate()[0].strip()
        return None if process.returncode else status

    site.apply_schema()
    start(site, language, "consume")
    start(site, language, "participate")
    check_tasks(site.db, create)


@pytest.mark.timeout(400)
def test_spring_example_publishes_consumes_and_takes_part_in_a_saga(site):
    db, port = site.db, free_port()
    url, secret = (
        f"http://{HOST}:{port}",
        "whsec_" + base64.b64encode(secrets.token_bytes()).decode(),
    )
    db.server.write_file("secrets/tasks_url", url)
    directory = db.server.write_file("secrets/tasks_secret", secret).parent
    setting = SQL("ALTER DATABASE {} SET outbox_saga.secrets_directory = {}")
    db.sql(setting.format(Identifier(db.name), str(directory)))
    db.sql("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
              WHERE backend_type = 'outbox_saga relay' AND datname = current_database()""")
    process = site.spawn(
        ["java", "-XX:TieredStopAtLevel=1", "-jar", EXAMPLES / "java/target/tasks.jar"],
        {
            "DATABASE_URL": site.url("java", login=False),
            "APP_PASSWORD": site.passwords["app"],
            "OWNER_PASSWORD": site.passwords["owner"],
            "TASKS_SECRET": secret,
            "SERVER_ADDRESS": HOST,
            "SERVER_PORT": str(port),
        },
    )

    def is_up_or_gone():
        with socket.socket() as probe:
            return process.poll() is not None or probe.connect_ex((HOST, port)) == 0

    def create(title, hours):
        status = post(f"{url}/tasks", {"title": title, "hours": hours})
        return None if status == 500 else status

    wait_until(is_up_or_gone, 300)
    unsigned = {"id": "1", "type": "task.created", "data": {"id": 9, "title": "x", "hours": 1}}
    assert [post(f"{url}/{path}", unsigned) for path in ("events", "commands")] == [401, 401]
    check_tasks(db, create)


def test_node_listener_catches_up_after_a_reconnect(site):
    db = site.db

    def publish(number):
        db.sql("SELECT outbox.publish('task.created', %s)", [{"id": number, "title": "t"}])
        assert db.one("SELECT outbox.wait('bell')")

    def await_activity(*numbers):
        wait_until(lambda: db.column("SELECT task_id FROM activity ORDER BY 1") == list(numbers))

    site.apply_schema()
    publish(1)
    start(site, "node", "consume")
    await_activity(1)
    publish(2)
    await_activity(1, 2)

    db.sql("ALTER ROLE app NOLOGIN")
    db.sql("""SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
              WHERE usename = 'app' AND query = 'LISTEN tasks'""")
    publish(3)
    assert db.one("SELECT count(*) FROM activity") == 2
    db.sql("ALTER ROLE app LOGIN")
    await_activity(1, 2, 3)
    publish(4)
    await_activity(1, 2, 3, 4)
