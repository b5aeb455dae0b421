"""What is done to the servers and the receivers.  Each fault returns when it is over."""

import contextlib
import os
import re
import signal
import time
from collections import Counter

from harness import wait_until

from .disk import OUT_OF_SPACE
from .site import title

# Faults by their weight.
KILLS = {
    "kill_relay": 5,
    "kill_executor": 5,
    "kill_launcher": 1,
    "kill_backend": 2,
    "kill_postmaster": 2,
    "stop_immediately": 4,
    "fail_over": 0.6,
}
OTHERS = {"terminate_worker": 4, "fill_disk": 2, "stop_standby": 1, "stop_receiver": 2}


def schedule(random):
    """Every fault once, and then by weight, for ever."""
    weights = KILLS | OTHERS
    yield from random.sample(list(weights), len(weights))
    while True:
        yield from random.choices(list(weights), list(weights.values()))


class Faults:
    def __init__(self, near, far, receivers, random):
        self.near, self.far, self.receivers, self.random = near, far, receivers, random
        self.done = Counter()

    @property
    def kills(self):
        return sum(self.done[name] for name in KILLS)

    def inflict(self, name):
        getattr(self, name)()
        self.done[name] += 1

    def kill_relay(self):
        self._kill_child("outbox_saga relay")

    def kill_executor(self):
        self._kill_child("outbox_saga executor")

    def kill_launcher(self):
        self._kill_child("outbox_saga launcher")

    def kill_backend(self):
        self._kill_child("[local]")

    def kill_postmaster(self):
        node = self._victim()
        children = node.children()
        node.kill(node.pid)
        wait_until(
            lambda: not any(map(title, children)),
            describe=lambda: f"outlived the postmaster: {[title(pid) for pid in children]}",
        )
        node.recover()

    def stop_immediately(self):
        node = self._victim()
        node.stop("immediate")
        node.recover()

    def fail_over(self):
        """The standby is cut off first, so that the primary dies with commits that it lacks."""
        self.near.standby.stop("immediate")
        self._let_it_last()
        self.near.primary.stop("immediate")
        self.near.fail_over()

    def terminate_worker(self):
        self._signal(self._victim(), "outbox_saga ", lambda pid: os.kill(pid, signal.SIGTERM))

    def fill_disk(self):
        """Lasts until a write has failed, and a little longer."""
        node = self._victim()
        position = node.log_position()

        def has_failed():
            node.disk.fill()  # Again and again, since retention and checkpoints make room.
            return re.search(OUT_OF_SPACE, node.log(position))

        wait_until(has_failed, 120)
        self._let_it_last()
        node.disk.free()
        # A panic may have begun, which the postmaster is yet to notice.
        self._let_it_last()
        node.recover()

    def stop_standby(self):
        self.near.standby.stop("immediate")
        self._let_it_last()
        self.near.standby.recover()

    def stop_receiver(self):
        receiver = self.random.choice(self.receivers)
        receiver.down()
        self._let_it_last()
        receiver.up()

    def _victim(self):
        return self.random.choices([self.near, self.far], [2, 1])[0].primary

    def _let_it_last(self):
        time.sleep(self.random.uniform(0.2, 0.6))

    def _kill_child(self, name):
        """A process that was just leaving takes no server with it, and does not count."""
        node = self._victim()
        position = node.log_position()

        def kill():
            pid = self._signal(node, name, node.kill)
            wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
            node.takes_connections()  # By its answer, the postmaster has logged what it reaped.
            return "terminated by signal 9" in node.log(position)

        wait_until(kill, 60)
        node.recover()

    def _signal(self, node, name, send):
        choice = self.random.randrange(1000)

        def attempt():
            pids = [pid for pid in node.children() if name in title(pid)]
            with contextlib.suppress(ProcessLookupError):
                if pids:
                    send(pid := pids[choice % len(pids)])
                    return pid

        return wait_until(attempt, 60, describe=lambda: f"no {name}:\n{node.log_tail()}")
