"""Random failures, outages, commands and crashes, against a model of what delivery promises.

A seed fixes the script, though not the timing.  DELIVERY_SEEDS=100 runs more of them.
"""

import contextlib
import os
import random
import threading
import time
from collections import Counter, defaultdict

import pytest
from psycopg.errors import UndefinedObject

from harness import Drop, Reset, wait_until
from harness.delivery import carried, failures, publish, relay_pid, settle, status, subscribe

STEPS = 60
KEYS = [*"abcdefghijkl", None]
FAULTS = [400, 429, 500, 502, 503, Drop(), Reset()]
RETRY = "outbox.backoff('2 ms', '20 ms', give_up_after => '40 ms')"

# The relay gives up on a request a second after a command, and may then send its key again.
PRESUMED_ABANDONED = 0.5


class Endpoint:
    """The receiver's answers, and the checks that can be made as a request arrives."""

    def __init__(self, receiver, seed):
        self.receiver = receiver
        self.random = random.Random(seed)
        self.lock = threading.Lock()
        self.committed = {}  # (key, n): id
        self.poison = {}  # (key, n): answer
        self.discarded = set()
        self.accepted = Counter()
        self.fault_rate = 0
        self.relay_is_dying = False
        self.under_way = []
        self.violations = []

    def __call__(self, request):
        messages = carried(request)
        with self.lock:
            self.check_identity(request, messages)
            self.check_order(messages)
            self.check_alone(request, messages)
            self.under_way.append(request)
            latency = self.random.choice([0, 0, 0.001, 0.005])
        time.sleep(latency)
        with self.lock:
            self.under_way.remove(request)
            for message in messages:
                if message in self.poison:
                    return self.poison[message]
            if self.random.random() < self.fault_rate:
                return self.random.choice(FAULTS)
            self.accepted.update(messages)
            return 200

    def check_identity(self, request, messages):
        events = request.json if isinstance(request.json, list) else [request.json]
        for event, message in zip(events, messages, strict=True):
            if self.committed.get(message) != event["id"]:
                self.violations.append(f"{message} was not committed with id {event['id']}")

    def check_order(self, messages):
        for i, (key, n) in enumerate(messages):
            for earlier in [(key, m) for m in range(1, n) if key]:
                if not (
                    earlier in self.accepted or earlier in self.discarded or earlier in messages[:i]
                ):
                    self.violations.append(f"{(key, n)} overtook {earlier}")

    def check_alone(self, request, messages):
        keys = {key for key, _ in messages if key}
        for other in self.under_way:
            if (
                keys & {key for key, _ in carried(other)}
                and not self.relay_is_dying
                and request.time - other.time < PRESUMED_ABANDONED
                and all(self.receiver.is_open(r.connection) for r in (request, other))
            ):
                self.violations.append(f"{messages} came while {carried(other)} was under way")


class Run:
    def __init__(self, db, receiver, seed):
        self.db = db
        self.receiver = receiver
        self.random = random.Random(seed)
        self.endpoint = receiver.answer = Endpoint(receiver, seed)
        self.last = defaultdict(int)
        self.commits = []  # (a time just before, its messages)
        self.owed = {}  # message: how often it had been accepted when it came to be owed
        self.is_down = False
        self.reconfigure()

    def call(self, function, *arguments):
        return self.db.one(f"SELECT outbox.{function}", arguments)

    def publish(self):
        began, messages = self.db.one("SELECT clock_timestamp()"), []
        with self.db.transaction():
            for key in self.random.choices(KEYS, k=self.random.choice([1, 5, 30])):
                self.last[key] += 1
                messages.append(message := (key, self.last[key]))
                self.endpoint.committed[message] = str(publish(self.db, *message))
                self.owed[message] = 0
                if self.random.random() < 0.02:
                    self.endpoint.poison[message] = self.random.choice([500, 502, Reset()])
        self.commits.append((began, messages))

    def roll_back(self):
        with self.db.transaction(force_rollback=True):
            publish(self.db, "rolled back")
            self.call("discard_before('hook', 'infinity')")

    def reconfigure(self):
        batch_size, concurrency = self.random.choice([1, 1, 3, 50]), self.random.choice([1, 4, 32])
        options = f"batch_size => {batch_size}, concurrency => {concurrency}"
        subscribe(self.db, self.receiver, retry=RETRY, http=options)

    def change_weather(self):
        self.endpoint.fault_rate = self.random.choice([0, 0.1, 0.5, 1])
        self.set_down(self.random.random() < 0.2)

    def set_down(self, down):
        if down != self.is_down:
            (self.receiver.down if down else self.receiver.up)()
        self.is_down = down

    def pause_or_resume(self):
        if self.random.random() < 0.4:
            self.call(self.random.choice(["pause('hook')", "pause_all()"]))
        else:
            self.call("resume('hook'), outbox.resume_all()")

    def redeliver(self):
        self.call("redeliver('hook')")

    def give_up(self, messages):
        self.endpoint.discarded.update(messages)
        for message in messages:
            self.owed.pop(message, None)

    def discard(self):
        if candidates := self.outstanding():
            message = candidates[int(self.random.random() ** 3 * len(candidates))]
            self.give_up([message])
            with contextlib.suppress(UndefinedObject):  # It has been delivered meanwhile.
                self.call("discard('hook', %s)", self.endpoint.committed[message])

    def discard_before(self):
        cut = self.random.randrange(len(self.commits) // 2 + 1)
        self.give_up([message for _, messages in self.commits[:cut] for message in messages])
        self.call("discard_before('hook', %s)", self.commits[cut][0])

    def replay(self):
        again = self.commits[-self.random.randint(1, 3) :]
        for _, messages in again:
            self.owed.update({message: self.endpoint.accepted[message] for message in messages})
        self.call("replay('hook', %s)", again[0][0])

    @contextlib.contextmanager
    def killing_the_relay(self):
        """Afterwards, no request of the old relay has an open connection."""
        self.endpoint.relay_is_dying = True
        yield
        was_down = self.is_down
        self.set_down(True)
        self.endpoint.relay_is_dying = False
        self.set_down(was_down)

    def terminate(self):
        with self.killing_the_relay():
            self.db.sql("SELECT pg_terminate_backend(%s, 30000)", [relay_pid(self.db)])

    def crash(self):
        with self.killing_the_relay():
            self.db.server.crash()

    def outstanding(self):
        return [m for m, before in self.owed.items() if self.endpoint.accepted[m] <= before]

    def calm_down(self):
        """With only poison failing, all is delivered but what visibly waits for a good reason."""
        self.endpoint.fault_rate = 0
        self.set_down(False)
        self.call("resume('hook'), outbox.resume_all()")

        def unexplained():
            heads, explained = {}, set()
            for key, n, state in failures(self.db):
                head, head_state = heads.setdefault(key or n, ((key, n), state))
                if head_state == "dead" or head in self.endpoint.poison:
                    explained.add((key, n))
            return [message for message in self.outstanding() if message not in explained]

        wait_until(lambda: not unexplained(), describe=lambda: (unexplained(), status(self.db)))

    def step(self):
        weights = {
            self.publish: 12,
            self.change_weather: 5,
            self.reconfigure: 2,
            self.pause_or_resume: 2,
            self.redeliver: 2,
            self.discard: 3,
            self.discard_before: 0.5,
            self.replay: 1,
            self.roll_back: 1,
            self.terminate: 1,
            self.crash: 0.5,
            self.calm_down: 2,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        print(action.__name__)
        action()

        # Not a wait for anything: it varies how far the relay gets before the next step.
        time.sleep(self.random.choice([0, 0.002, 0.01, 0.04]))
        assert self.endpoint.violations == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("DELIVERY_SEEDS", "3"))))
def test_order_holds_and_nothing_is_lost(make_server, receiver, seed):
    run = Run(make_server().create_database(), receiver, seed)
    run.publish()
    for _ in range(STEPS):
        run.step()
    run.calm_down()

    run.endpoint.poison = {}
    wait_until(
        lambda: run.db.one("SELECT outbox.redeliver('hook') = 0 AND outbox.wait('hook', '0')")
    )
    settle(run.db)
    assert (run.outstanding(), run.endpoint.violations, failures(run.db)) == ([], [], [])
    assert len(run.endpoint.accepted) > STEPS
