"""Usage: tasks.py create TITLE HOURS | consume | participate.  It connects to DATABASE_URL."""

import os
import sys
from typing import Any

import psycopg
from psycopg.types.json import Jsonb


def create(conn: psycopg.Connection, title: str, hours: int) -> None:
    """Commits a task, its event and its saga together, and prints how the saga ends."""
    with conn.transaction():
        insert = "INSERT INTO task (title, hours) VALUES (%s, %s) RETURNING id"
        [(task_id,)] = conn.execute(insert, [title, hours])
        task = Jsonb({"id": task_id, "title": title, "hours": hours})
        conn.execute("SELECT outbox.publish('task.created', %s, key => %s)", [task, str(task_id)])
        [(saga,)] = conn.execute("SELECT saga.start('plan_task', %s)", [task])
    [(status,)] = conn.execute("SELECT saga.wait(%s)", [saga])
    print(status)


def consume(conn: psycopg.Connection) -> None:
    """Notes a batch of events, in the transaction that acknowledges them."""
    poll = "SELECT id, payload FROM outbox.poll('activity', wait => '10 s')"
    with conn.transaction():
        events = conn.execute(poll).fetchall()
        for event_id, task in events:
            [(new,)] = conn.execute("SELECT inbox.once(%s, 'activity')", [event_id])
            if new:  # It is not, after outbox.replay().
                conn.execute("INSERT INTO activity VALUES (%(id)s, %(title)s)", task)
        conn.execute("SELECT outbox.ack('activity', %s)", [[event_id for event_id, _ in events]])


def participate(conn: psycopg.Connection) -> None:
    """Answers a saga's command.  The barrier holds back one that is repeated or late."""
    poll = "SELECT to_jsonb(m) FROM outbox.poll('calendar', max => 1, wait => '10 s') m"
    with conn.transaction():
        for (command,) in conn.execute(poll):
            [(run, reply)] = conn.execute("SELECT * FROM saga.admit(%s)", [Jsonb(command)])
            if run:
                ok, data = carry_out(conn, command["topic"], command["payload"])
                record = "SELECT saga.record(%s, %s, %s)"
                [(reply,)] = conn.execute(record, [Jsonb(command), ok, Jsonb(data)])
            token = command["attributes"]["sagatoken"]
            conn.execute(
                "SELECT saga.reply(%s, %s, %s)", [token, reply["ok"], Jsonb(reply["data"])]
            )


def carry_out(conn: psycopg.Connection, topic: str, task: dict[str, Any]) -> tuple[bool, object]:
    if topic == "calendar.release":
        conn.execute("DELETE FROM booking WHERE task_id = %(id)s", task)
    elif task["hours"] > 8:
        return False, {"error": "longer than a day"}
    else:
        conn.execute("INSERT INTO booking VALUES (%(id)s, %(hours)s)", task)
    return True, {}


def main() -> None:
    # PgBouncer before 1.21 cannot keep prepared statements.
    url = os.environ["DATABASE_URL"]
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as conn:
        match sys.argv[1:]:
            case ["create", title, hours]:
                create(conn, title, int(hours))
            case ["consume"]:
                while True:
                    consume(conn)
            case ["participate"]:
                while True:
                    participate(conn)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
