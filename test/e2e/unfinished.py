"""A database with every kind of unfinished work, for tests that move it somewhere else."""

from harness import wait_until
from harness.delivery import (
    NO_RETRY,
    QUICK,
    accepted,
    await_status,
    numbers,
    publish,
    publish_many,
    settle,
    subscribe,
)
from participants import Kitchen

BACKLOG = 200
EVENT = {"specversion": "1.0", "source": "/far", "id": "e1", "type": "far.event", "data": {}}

# Handlers and steps fail until "gate" has a row.
SCHEMA = f"""
CREATE TABLE gate ();
CREATE TABLE done (what text, turn serial);
CREATE PROCEDURE handle(m outbox.message) LANGUAGE sql AS
    $$ SELECT 1 / count(*) FROM public.gate; INSERT INTO public.done VALUES (m.payload ->> 'n') $$;
CREATE FUNCTION finish(data jsonb) RETURNS void LANGUAGE sql AS
    $$ SELECT 1 / count(*) FROM public.gate; INSERT INTO public.done VALUES (data ->> 'name') $$;

CREATE TABLE stock (key text PRIMARY KEY);
SELECT outbox.capture('stock');
SELECT outbox.subscribe('handler', 'handled', outbox.handler('handle'), retry => {QUICK}),
       outbox.subscribe('pull', 'pulled, stock.*, far.*', outbox.pull()),
       outbox.subscribe('bell', '*', outbox.notify('bell'));
"""

SAGAS = {
    "local": "NULL",
    "command": "saga.command('kitchen', 'cook')",
    "signal": "saga.expect('go')",
    "timer": "saga.sleep('3 s')",
    "long timer": "saga.sleep('1 day')",
}


class Unfinished:
    """Nothing gets through until open(), but the workers keep trying."""

    def __init__(self, db, make_receiver):
        self.poisoned, self.down, self.service = (make_receiver() for _ in range(3))
        self.token = None
        self.cooked = False
        self.kitchen = Kitchen(db)
        db.sql(SCHEMA)
        self._leave_messages(db)
        self._leave_sagas(db)
        assert db.one("SELECT inbox.receive(%s), inbox.once('x')", [EVENT]) == (1, True)

        # Last, so that they are still to fall due when the database is moved.
        self._start(db, "timer", "timer")
        begun = "SELECT updated_at > started_at FROM saga.instances WHERE key = 'timer'"
        wait_until(lambda: db.one(begun))
        for delay in ("3 s", "1 day"):
            db.sql(
                "SELECT outbox.publish('job', %s, deliver_at => now() + %s::interval)",
                [{"key": delay, "n": 1}, delay],
            )

    def _leave_messages(self, db):
        self.poisoned.answer = 500
        subscribe(db, self.poisoned, "dead", topics="poison", retry=NO_RETRY)
        publish_many(db, 2, "'dead'", topic="poison")
        await_status(db, "dead", dead=1)

        subscribe(db, self.down, topics="job")
        publish(db, "early", topic="job")
        settle(db)
        self.down.answer = 503
        publish_many(db, BACKLOG, "mod(n, 2)::text", topic="job")
        publish_many(db, 20, "'k'", topic="handled")
        publish_many(db, 3, "n::text", topic="pulled")
        wait_until(lambda: len(db.sql("SELECT id FROM outbox.poll('pull')")) == 3)
        db.sql("SELECT outbox.ack('pull', array_agg(id)) FROM outbox.poll('pull') WHERE key = '2'")

    def _leave_sagas(self, db):
        self.service.answer = self._cook_and_lose_the_answer
        db.sql(
            f"SELECT saga.participant('kitchen', outbox.http(%s), retry => {QUICK})",
            [self.service.url],
        )
        last = f"saga.step('last', saga.call('finish'), retry => {QUICK})"
        for name, action in SAGAS.items():
            first = f"saga.step('first', {action}, timeout => '2 days'), " * (action != "NULL")
            db.sql(f"SELECT saga.define(%s, ARRAY[{first}{last}])", [name])

        self._start(db, "local", "failing")
        self._start(db, "long timer", "asleep")
        self._start(db, "command", "replies later")
        wait_until(lambda: self.token)
        settle(db, "kitchen")
        self._start(db, "command", "in flight")
        wait_until(self.kitchen.tickets)
        self._start(db, "signal", "holder", ["order:7"])
        self._start(db, "local", "queued", ["order:7"])
        wait_until(lambda: db.column("SELECT key FROM saga.locks WHERE held") == ["holder"])

    def _cook_and_lose_the_answer(self, request):
        if request.json["data"]["name"] == "replies later":
            self.token = request.json["sagatoken"]
            return 202
        if not self.cooked:
            self.cooked = True
            self.kitchen.answer(request)
        return 503

    @staticmethod
    def _start(db, name, key, locks=None):
        db.sql("SELECT saga.start(%s, %s, %s, %s)", [name, {"name": key}, key, locks])

    def requests(self):
        return sum(len(each.requests) for each in (self.poisoned, self.down, self.service))

    def open(self, db):
        """From now on the endpoints accept, and the kitchen is the one in this database."""
        self.kitchen.db = db
        self.poisoned.answer = self.down.answer = 200
        self.service.answer = self.kitchen.answer

    def assert_finishes(self, db):
        """First what needs no push, so that nothing but the workers' own start sets it going."""
        self.down.wait_for_accepted(BACKLOG + 2)
        db.sql("INSERT INTO gate DEFAULT VALUES")
        self._assert_completed(db, "failing", "in flight", "timer")
        assert self.kitchen.tickets() == ["cooking"]
        settle(db, "handler")
        settle(db)
        messages = accepted(self.down)
        assert numbers(messages, "1") == list(range(1, BACKLOG + 1, 2))
        assert numbers(messages, "0") == list(range(2, BACKLOG + 1, 2))
        assert numbers(messages, "early") == numbers(messages, "3 s") == [1]
        assert db.column("SELECT outbox.cancel(id) FROM outbox.delayed") == [True]

        assert accepted(self.poisoned) == []
        db.sql("SELECT outbox.redeliver('dead')")
        settle(db, "dead")
        assert accepted(self.poisoned) == [("dead", 1), ("dead", 2)]

        assert self._statuses(db, "queued", "replies later") == ["queued", "running"]
        assert db.one("SELECT saga.reply(%s, true)", [self.token])
        self._assert_completed(db, "replies later")
        assert db.one("SELECT saga.signal(saga.find('signal', 'holder'), 'go')")
        self._assert_completed(db, "holder", "queued")
        assert self._statuses(db, "asleep") == ["running"]

        done = db.column("SELECT what FROM done ORDER BY turn")
        assert [what for what in done if what.isdigit()] == [str(n) for n in range(1, 21)]
        steps = [what for what in done if not what.isdigit()]
        assert sorted(steps[:3]) == ["failing", "in flight", "timer"]
        assert steps[3:] == ["replies later", "holder", "queued"]

        assert db.one("SELECT inbox.receive(%s), inbox.once('x')", [EVENT]) == (0, False)
        db.sql("INSERT INTO stock VALUES ('nails')")
        settle(db, "bell")
        pulled = db.sql("SELECT topic, payload -> 'n' FROM outbox.poll('pull')")
        assert pulled == [("pulled", 1), ("pulled", 3), ("far.event", None), ("stock.insert", None)]

        # These draw from sequences, which must have come along.
        db.sql("SELECT outbox.subscribe('new', '*', outbox.pull())")
        db.sql("SELECT saga.define('new', ARRAY[saga.step('a', saga.call('finish'))])")

    @staticmethod
    def _statuses(db, *keys):
        return [db.one("SELECT status FROM saga.instances WHERE key = %s", [key]) for key in keys]

    def _assert_completed(self, db, *keys):
        wait_until(
            lambda: set(self._statuses(db, *keys)) == {"completed"},
            describe=lambda: db.sql("SELECT key, status, step, error FROM saga.instances"),
        )
