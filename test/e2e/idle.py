"""A server on which there is much to wait for and nothing to do."""

import os
from pathlib import Path

import peers
from harness import wait_until
from harness.delivery import publish, settle, subscribe
from participants import Orders

# Neither autovacuum nor the snapshots that are logged for standbys shall write WAL.
SETTINGS = {"autovacuum": False, "wal_level": "minimal", "max_wal_senders": 0}


def make_idle(server, receiver):
    """Each kind of subscription has had a message, and a saga waits for each kind of thing."""
    db, far = server.create_database(), server.create_database()
    receiver.answer = 202
    subscribe(db, receiver)
    peers.subscribe(db, far.conninfo(), name="postgres")
    db.sql("""
        CREATE FUNCTION nothing(outbox.message) RETURNS void LANGUAGE sql AS '';
        SELECT outbox.subscribe('handler', '*', outbox.handler('nothing')),
               outbox.subscribe('notify', '*', outbox.notify('c')),
               outbox.subscribe('pull', '*', outbox.pull()),
               saga.define('sleep', ARRAY[saga.step('a', saga.sleep('1 hour'))]),
               saga.define('expect', ARRAY[saga.step('a', saga.expect('go'), timeout => '1 hour')])
    """)
    Orders(db).declare(receiver, timeout="1 hour")
    publish(db, "k")
    db.sql("""SELECT saga.start('s'), saga.start('sleep', locks => '{l}'), saga.start('expect'),
                     saga.start('expect', locks => '{l}'),
                     outbox.publish('later', '{}', deliver_at => now() + '1 hour')""")
    receiver.wait_for(2)
    for name in ("hook", "postgres", "handler", "notify", "kitchen"):
        settle(db, name)
    wait_until(lambda: db.column("SELECT held FROM saga.locks ORDER BY 1") == [False, True])
    return db


def written(server):
    """The end of the WAL, and the next XID."""
    return server.admin.one("SELECT pg_current_wal_insert_lsn()::text, age('3'::xid)")


def cpu_seconds(server):
    """Of our workers, and of all the server's processes that have ended."""

    def times(pid):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    postmaster = (server.data / "postmaster.pid").read_text().split()[0]
    ours = "SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'outbox_saga%'"
    return sum(map(times, [postmaster, *server.admin.column(ours)]))
