"""What the tests of the log and of the workers have in common."""

import os
import signal

from harness import wait_until

# Seconds.  Well under the relay's own poll, so only a wake-up gets a message there in time.
AT_ONCE = 5


def subscribe(db, receiver, name="hook"):
    db.sql(
        "SELECT outbox.subscribe(%s, '*', outbox.http(%s), retry => outbox.backoff('20ms', '1s'))",
        [name, receiver.url],
    )


def publish(connection, topic, key="k", delay=None):
    return connection.one(
        "SELECT outbox.publish(%s, '{\"a\": 1}', %s, deliver_at => now() + %s::interval)",
        [topic, key, delay],
    )


def prepare(db, name, topic=None):
    """Leaves a prepared transaction, which has published if there is a topic."""
    db.sql("BEGIN")
    if topic:
        publish(db, topic)
    db.sql(f"PREPARE TRANSACTION '{name}'")


def arrived(receiver, count=0):
    """The topics that the receiver has got, once there are so many."""
    return [request.json["type"] for request in receiver.wait_for(count, AT_ONCE)]


def readable(db, after=0):
    return db.column("SELECT topic FROM outbox.read(%s, 1000000)", [after])


def retained(db):
    return db.column("SELECT topic FROM outbox.messages")


def head(db):
    return db.one("SELECT outbox._head()")


def let_relay_work(db, delay="100 ms"):
    """Returns when the relay has been at work after the delay: it releases a message, "tick"."""
    before = head(db)
    with db.transaction():
        db.sql("SET LOCAL synchronous_commit = local")
        publish(db, "tick", delay=delay)
    wait_until(lambda: head(db) > before)


def workers(db, kind):
    """The PIDs of the launcher, or of this database's relays or executors."""
    return db.server.admin.column(
        "SELECT pid FROM pg_stat_activity"
        " WHERE backend_type = 'outbox_saga ' || %s AND coalesce(datname = %s, %s)",
        [kind, db.name, kind == "launcher"],
    )


def terminate(db, kind):
    """Waits for such a worker, ends it, and waits until it has gone."""
    pid = wait_until(lambda: workers(db, kind))[0]
    db.server.admin.sql("SELECT pg_terminate_backend(%s)", [pid])
    wait_until(lambda: pid not in workers(db, kind))


class WalWriterStopped:
    """Nothing flushes an asynchronous commit by itself; the block ends in a crash."""

    def __init__(self, server):
        self.server = server
        self.pid = wait_until(
            lambda: server.admin.column(
                "SELECT pid FROM pg_stat_activity WHERE wait_event ILIKE 'WalWriterMain'"
            )
        )[0]

    def __enter__(self):
        os.kill(self.pid, signal.SIGSTOP)

    def __exit__(self, *exception):
        self.server.kill_backend(self.pid)
