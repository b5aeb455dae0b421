"""The subscriptions and sagas, and the clients that keep them busy."""

import contextlib
import itertools
import json
import re
import threading
from random import Random

import psycopg

from .disk import OUT_OF_SPACE
from .receivers import TIMEOUT, Participant, Webhook, token_of

# Topics, by how often they are written.
NEAR_TOPICS = {"rare": 2, "left": 44, "right": 44, "captured.insert": 10}
FAR_TOPICS = {"far": 1}
SINKS = {
    "single": ["rare"],
    "batched": list(NEAR_TOPICS),
    "handler": ["rare", "left", "captured.insert"],
    "pull": ["rare", "right", "captured.insert"],
    "forwarder": ["rare"],
    "far handler": ["rare", "right", "captured.insert"],
    "far batched": list(FAR_TOPICS),
}
KEYS = 200
ROUTES = ["local", "wire", "web"]
# Lost connections and shutdowns.
EXPECTED_STATES = ("08", "57P")


class Workload:
    def __init__(self, near, far, seed):
        self.near, self.far, self.seed = near, far, seed
        self.webhooks = {
            "single": Webhook(self._random("single"), 0.02),
            "batched": Webhook(self._random("batched"), 0.03),
            "far batched": Webhook(self._random("far batched"), 0.03),
        }
        self.participant = Participant(self._random("participant"), 0.1, far)
        self.receivers = [*self.webhooks.values(), self.participant]
        self.forwarded = []
        self.errors = []
        self.committed = 0  # as far as the writers know
        self.quota = 0  # Past it, they only trickle.
        # A synchronous commit would flush the others, or wait for the standby and hold them back.
        self.reckless = False
        self._tokens = itertools.count(0, 1000)
        self._writing, self._consuming = Clients(self.errors), Clients(self.errors)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._writing.abandon()
        self._consuming.abandon()
        for receiver in self.receivers:
            receiver.close()

    def start(self):
        self._declare()
        for n in range(3):
            self._writing.add(self.near, self._write, self._random(n), f"near {n}", NEAR_TOPICS)
        self._writing.add(self.far, self._write, self._random("far"), "far", FAR_TOPICS)
        self._writing.add(self.near, self._transfer, self._random("transfers"))
        for n in range(2):
            self._consuming.add(self.near, self._consume, self._random(f"consumer {n}"))
        self._consuming.add(self.near, self._forward)

    def stop_writing(self):
        self._writing.stop()

    def stop_consuming(self):
        self._consuming.stop()

    def _random(self, name):
        return Random(f"{self.seed} {name}")

    def _declare(self):
        def subscribe(site, sink, destination, *params):
            query = f"SELECT outbox.subscribe(%s, %s, {destination}, retry => quickly())"
            site.sql(query, [sink.replace(" ", "_"), ",".join(SINKS[sink]), *params])

        near, far = self.near, self.far
        http = f"outbox.http(%s, batch_size => %s, concurrency => 8, timeout => '{TIMEOUT} s')"
        postgres = "outbox.postgres(%s)"
        near.sql("SELECT outbox.capture('captured', key => '{key}')")
        subscribe(near, "single", http, self.webhooks["single"].url, 1)
        subscribe(near, "batched", http, self.webhooks["batched"].url, 500)
        subscribe(near, "handler", "outbox.handler('handle')")
        subscribe(near, "pull", "outbox.pull()")
        subscribe(near, "forwarder", "outbox.pull()")
        subscribe(near, "far handler", postgres, far.primary.conninfo())
        subscribe(far, "far handler", "outbox.handler('handle')")
        subscribe(far, "far batched", http, self.webhooks["far batched"].url, 50)

        participant = "SELECT saga.participant(%s, {}, retry => quickly())"
        near.sql(participant.format(postgres), ["wire", far.primary.conninfo()])
        near.sql(participant.format(http), ["web", self.participant.url, 1])
        for via, routine in itertools.product(["wire", "web"], ["credit", "recall", "receipt"]):
            far.sql("SELECT saga.serve(%s, %s)", [f"{via}.{routine}", routine])
        for via in ROUTES:
            near.sql("SELECT define_transfer(%s)", [via])

    def _write(self, connection, random, name, topics):
        if connection.sql("SELECT 1 FROM pg_prepared_xacts WHERE gid = %s", [name]):
            connection.sql(f"{random.choice(['COMMIT', 'ROLLBACK'])} PREPARED '{name}'")
        while True:
            hurry = topics is NEAR_TOPICS and self.committed < self.quota
            count = 0
            self._begin(connection, random)
            for key in sorted(random.sample(range(KEYS), random.randint(1, 4))):
                size = random.choice([1, 5, 30, 150] if hurry else [1, 2])
                chosen = random.choices(list(topics), list(topics.values()), k=size)
                stream = f"{name.split()[0]}-{key}"
                with connection.transaction(force_rollback=(undo := random.random() < 0.1)):
                    connection.sql("SELECT write(%s, %s, %s)", [stream, next(self._tokens), chosen])
                count += 0 if undo else size
            ending = random.choices(["COMMIT", "ROLLBACK"], [9, 1])[0]
            if random.random() < 0.05 and not self.reckless:
                connection.sql(f"PREPARE TRANSACTION '{name}'")
                connection.sql(f"{ending} PREPARED '{name}'")
            else:
                connection.sql(ending)
            self.committed += count if ending == "COMMIT" else 0
            # The inbox flushes often, so only a busy writer has unflushed commits beside it.
            busy = self.reckless and topics is FAR_TOPICS
            yield 0 if hurry else 0.002 if busy else 0.05

    def _transfer(self, connection, random):
        while True:
            data = {
                "id": next(self._tokens),
                "from": random.randrange(50),
                "to": random.randrange(50),
                "amount": random.randint(1, 100),
                "refused_at": random.choices([None, "debit", "credit", "confirm"], [7, 1, 1, 1])[0],
            }
            locks = [f"account {data['from']}"] if random.random() < 0.3 else None
            self._begin(connection, random)
            connection.sql("INSERT INTO transfer VALUES (%s)", [data["id"]])
            saga = connection.one(
                "SELECT saga.start(%s, %s::jsonb, locks => %s)",
                [random.choice(ROUTES), json.dumps(data), locks],
            )
            ending = random.choices(["COMMIT", "ROLLBACK"], [9, 1])[0]
            connection.sql(ending)
            yield 0.05
            if ending == "COMMIT" and random.random() < 0.1:
                connection.sql("SELECT saga.cancel(%s, 'a change of mind')", [saga])

    def _consume(self, connection, random):
        while True:
            self._begin(connection, random)
            connection.sql("SELECT consume(%s)", [random.random() < 0.05])
            connection.sql(random.choices(["COMMIT", "ROLLBACK"], [9, 1])[0])
            yield 0.02

    def _forward(self, connection):
        """Keeps its record outside the database, so a crash cannot take it back."""
        while True:
            rows = connection.sql("SELECT payload, id FROM outbox.poll('forwarder', 500, '200 ms')")
            self.forwarded.extend((token_of(payload), str(id)) for payload, id in rows)
            connection.sql("SELECT outbox.ack('forwarder', %s::uuid[])", [[id for _, id in rows]])
            yield 0.02

    def _begin(self, connection, random):
        synchronous = random.random() < 0.5 and not self.reckless
        connection.sql(f"BEGIN; SET LOCAL synchronous_commit = {synchronous}")


class Clients:
    """Threads that connect again after a fault.  A job yields how long to pause."""

    def __init__(self, errors):
        self._errors = errors
        self._stopped = threading.Event()
        self._abandoned = threading.Event()
        self._threads = []

    def add(self, site, job, *arguments):
        self._threads.append(
            threading.Thread(target=self._run, args=(site, job, arguments), daemon=True)
        )
        self._threads[-1].start()

    def stop(self):
        """Each goes on to its next pause, so none leaves a prepared transaction behind."""
        self._stopped.set()
        for thread in self._threads:
            thread.join(60)
            if thread.is_alive():
                self._errors.append("a client hangs")

    def abandon(self):
        self._stopped.set()
        self._abandoned.set()

    def _run(self, site, job, arguments):
        while not self._abandoned.wait(0.05):
            try:
                with contextlib.closing(site.connect()) as connection:
                    for pause in job(connection, *arguments):
                        if self._stopped.wait(pause):
                            return
            except Exception as error:
                if not is_expected(error):
                    self._errors.append(f"{job.__name__}: {error!r}")


def is_expected(error):
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(EXPECTED_STATES) or re.search(OUT_OF_SPACE, str(error))
