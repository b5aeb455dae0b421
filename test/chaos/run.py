"""One run: the faults, a calm in which everything must settle, and the evidence."""

import contextlib
import time
from random import Random

import psycopg

from harness import wait_until

from .checker import Evidence
from .faults import KILLS, OTHERS, Faults, schedule
from .site import Site
from .workload import SINKS, Workload

PATIENCE = 120
UNSETTLED = """
    SELECT name, concat_ws(', ', state, backlog, last_error) FROM outbox.status
    WHERE backlog > 0 OR failing > 0 OR dead > 0
    UNION ALL
    SELECT name, concat_ws(', ', id, status, step, error) FROM saga.instances
    WHERE status NOT IN ('completed', 'compensated')"""


def run(installation, seed, kills, messages):
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        near, far = sites = [stack.enter_context(Site(installation, n)) for n in ("near", "far")]
        near.start()
        far.start()
        near.add_standby()
        money = sum(balance for (balance,) in both(sites, "SELECT balance FROM account"))
        workload = stack.enter_context(Workload(near, far, seed))
        workload.start()
        faults = Faults(near, far, workload.receivers, Random(f"{seed} faults"))

        def state():
            return [*workload.errors[:5], *both(sites, UNSETTLED)[:20]]

        for name in schedule(Random(seed)):
            if faults.kills >= kills and len(faults.done) == len(KILLS | OTHERS):
                break
            workload.reckless = faults.random.random() < 0.5 or name == "fail_over"
            advance(workload, messages * min(faults.kills + 1, kills) // kills, state)
            time.sleep(faults.random.uniform(0, 0.5))
            faults.inflict(name)
            print(
                f"{time.monotonic() - started:6.1f} s {faults.kills:4} kills "
                f"{workload.committed:9,} messages  {name}",
                flush=True,
            )

        # Some of the commits that the writers have counted were lost.
        while (count := sum(n for (n,) in both(sites, "SELECT count(*) FROM written"))) < messages:
            advance(workload, workload.committed + messages - count, state)
        workload.stop_writing()
        calm = time.monotonic()
        with contextlib.suppress(AssertionError):  # The checker will say what is missing.
            wait_until(lambda: not near.sql(UNSETTLED) and not far.sql(UNSETTLED), PATIENCE)
        calm = time.monotonic() - calm
        workload.stop_consuming()
        evidence = gather(workload, money)
        evidence.faults = dict(faults.done)
        [(evidence.segments,)] = near.sql("SELECT coalesce(max(generation), 0) FROM outbox.segment")
        evidence.disk = near.primary.disk.name
    evidence.accidents += near.accidents + far.accidents
    evidence.seconds, evidence.calm = time.monotonic() - started, calm
    return evidence


def advance(workload, quota, state):
    """Keeps the faults from outrunning the writers, and the writers from outrunning delivery."""
    webhook = workload.webhooks["batched"]
    before, workload.quota = len(webhook.taken), quota

    # The writers' count is no measure of the backlog: it includes commits that a crash took back.
    def has_advanced():
        if workload.committed < quota or len(webhook.taken) <= before:
            return False
        query = "SELECT 1 FROM outbox.status WHERE name = 'batched' AND backlog < 30000"
        with contextlib.suppress(psycopg.OperationalError):  # A full disk may yet restart it.
            return workload.near.sql(query)

    wait_until(has_advanced, PATIENCE, describe=state)


def both(sites, query):
    return [row for site in sites for row in site.sql(query)]


def gather(workload, money):
    near, far = sites = workload.near, workload.far
    effects = "SELECT token, id::text FROM effect WHERE sink = %s ORDER BY n"
    sagas = "SELECT (data -> 'id')::bigint, status FROM saga.instances"
    return Evidence(
        written=both(sites, "SELECT token, topic, key FROM written ORDER BY key, n"),
        topics=SINKS,
        deliveries={name: webhook.taken for name, webhook in workload.webhooks.items()}
        | {"forwarder": workload.forwarded},
        declined={name: webhook.declined for name, webhook in workload.webhooks.items()},
        effects={
            "handler": near.sql(effects, ["handler"]),
            "pull": near.sql(effects, ["pull"]),
            "far handler": far.sql(effects, ["handler"]),
        },
        transfers=[id for (id,) in near.sql("SELECT id FROM transfer")],
        sagas=near.sql(sagas),
        legs=both(sites, "SELECT transfer, name FROM leg"),
        money=money,
        balances=[balance for (balance,) in both(sites, "SELECT balance FROM account")],
        accidents=[
            *workload.errors,
            *(repr(error) for receiver in workload.receivers for error in receiver.errors),
            *(f"{name} is unsettled: {how}" for name, how in both(sites, UNSETTLED)),
        ],
    )
