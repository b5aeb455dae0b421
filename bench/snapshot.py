"""Our rates before and after five minutes of traffic under a snapshot that holds back vacuum."""

import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait

import consumers
import relay
import sagas
from common import Bench, Case, Row, Rows, Trial, fresh_database, progress

SECONDS = 300
# Small transactions leave the most dead rows behind.
TRICKLE = 8
# The seconds that the last burst may take.
GRACE = 30

CASES = {
    "HTTP, one POST each": relay.ONE_POST[0],
    relay.BATCHES: relay.IN_BATCHES,
    consumers.NOTIFY: consumers.CONNECTED[0],
    consumers.PULL: consumers.CONNECTED[1],
    "handler": consumers.HANDLERS[0],
    "writers and relay together": relay.SUSTAINED[0],
    "six local steps": sagas.LOCAL[0],
    "six steps over HTTP": sagas.OVER_HTTP[0],
}


def rate(bench: Bench, case: Case, trial: Trial) -> float:
    """A case's first figure is its rate."""
    trial(bench.scaled(case.size * case.warm_up))
    runs = [trial(bench.scaled(case.size / 2)) for _ in range(bench.rounds)]
    return statistics.median(next(iter(figures.values())) for figures in runs)


def age(trial: Trial, until: float) -> int:
    bursts = 0
    while time.monotonic() < until:
        trial(TRICKLE)
        bursts += 1
    return bursts


def run(bench: Bench) -> Rows:
    """Each case has a database and a snapshot of its own.  They age together."""
    cases = {name: case for name, case in CASES.items() if bench.takes(name, case.role)}
    rows = {}
    with bench.attempt("the whole part", 0), contextlib.ExitStack() as stack:
        trials, before = {}, {}
        for n, (name, case) in enumerate(cases.items()):
            with bench.attempt(f"{name}, before"):
                db = stack.enter_context(fresh_database(bench.server, f"bench_{n}"))
                trial = stack.enter_context(case.open(db))
                before[name] = rate(bench, case, trial)
                progress(name, {"a second before": before[name]})
                holder = stack.enter_context(db.session())
                holder.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
                trials[name] = trial

        until = time.monotonic() + SECONDS * bench.scale
        threads = ThreadPoolExecutor(len(CASES))
        ageing = {name: threads.submit(age, trial, until) for name, trial in trials.items()}
        wait(ageing.values(), SECONDS * bench.scale + GRACE)
        threads.shutdown(wait=False)
        bench.server.psql("CHECKPOINT")

        for name, trial in trials.items():
            with bench.attempt(f"{name}, under the snapshot"):
                bursts = ageing[name].result(timeout=0)
                after = rate(bench, cases[name], trial)
                figures = {
                    "a second before": before[name],
                    "a second after": after,
                    "% kept": 100 * after / before[name],
                    f"bursts of {TRICKLE} between": bursts,
                }
                rows[name] = Row("ours", [figures])
                progress(name, figures)
    return rows
