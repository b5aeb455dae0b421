"""Short ways to subscribe, to publish numbered messages, and to see what became of them.

A numbered message has the payload {"key": ..., "n": ...}, and is known by the pair (key, n).
"""

from .waiting import wait_until

QUICK = "outbox.backoff('10 ms', '40 ms')"
IMPATIENT = "outbox.backoff('10 ms', '40 ms', give_up_after => '100 ms')"
NO_RETRY = "outbox.backoff('10 ms', '40 ms', give_up_after => '0')"
SLOW = "outbox.backoff('1 hour', '1 hour')"


def subscribe(db, receiver, name="hook", *, topics="*", retry=QUICK, http=None, more=None):
    """`http` and `more` are further arguments of outbox.http() and outbox.subscribe(), in SQL."""
    destination = ", ".join(filter(None, ["%s", http]))
    arguments = ", ".join(filter(None, [f"outbox.http({destination})", f"retry => {retry}", more]))
    db.sql(f"SELECT outbox.subscribe(%s, %s, {arguments})", [name, topics, receiver.url])


def publish(db, key, n=1, topic="event"):
    return db.one("SELECT outbox.publish(%s, %s, %s)", [topic, {"key": key, "n": n}, key])


def publish_many(db, count, key, *, first=1, topic="event", padding=0):
    """Publishes in one transaction.  `key` is an SQL expression of the number n."""
    db.sql(
        f"""SELECT count(outbox.publish(%s, jsonb_build_object(
                       'key', {key}, 'n', n, 'padding', repeat('x', %s)), {key}))
            FROM generate_series(%s::int, %s::int) n""",
        [topic, padding, first, first + count - 1],
    )


def carried(*requests):
    """The (key, n) of each message in these requests, batches included."""
    bodies = [r.json if isinstance(r.json, list) else [r.json] for r in requests]
    return [(event["data"]["key"], event["data"]["n"]) for body in bodies for event in body]


def accepted(receiver):
    return carried(*receiver.accepted)


def numbers(messages, key):
    return [n for k, n in messages if k == key]


def for_keys(prefix, answer):
    """Answers a request so if it carries a key with this prefix, and otherwise with 200."""
    return lambda request: answer if any(k.startswith(prefix) for k, _ in carried(request)) else 200


def settle(db, name="hook"):
    assert db.one("SELECT outbox.wait(%s, '60 s')", [name]), status(db, name)


def status(db, name="hook"):
    (row,) = db.dicts("SELECT * FROM outbox.status WHERE name = %s", [name])
    return row


def await_status(db, name="hook", **expected):
    wait_until(
        lambda: expected.items() <= status(db, name).items(), describe=lambda: status(db, name)
    )
    return status(db, name)


def failures(db, name="hook"):
    """(key, n, state) of each message in outbox.failures."""
    return db.sql(
        """SELECT key, (payload -> 'n')::int, state FROM outbox.failures
           WHERE subscription = %s ORDER BY seq""",
        [name],
    )


def relay_pid(db):
    query = """SELECT pid FROM pg_stat_activity
               WHERE datname = current_database() AND backend_type LIKE '%relay%'"""
    return wait_until(lambda: db.column(query))[0]


def round_trip(db):
    """Returns once the relay has had its chance to send all that is committed so far."""
    db.sql("SELECT outbox.subscribe('round trip', 'round.trip', outbox.notify('round_trip'))")
    for n in (1, 2):
        publish(db, "round trip", n, topic="round.trip")
        settle(db, "round trip")
