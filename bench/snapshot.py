"""Our rates after five minutes of traffic under a snapshot that holds back vacuum.

The machine's speed drifts by more than is to be measured.  So an aged database is not compared
with itself five minutes earlier, but with a fresh one, in runs that take turns.
"""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor, wait

import consumers
import relay
import sagas
from common import CASE_LIMIT, Bench, Case, Figures, Row, Rows, Trial, fresh_database, progress

SECONDS = 300
# Small transactions leave the most dead rows behind.
TRICKLE = 8
# The seconds that the last burst may take.
GRACE = 30
# How often the two databases take their turns, whatever the number of rounds.
PAIRS = 7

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


def rate(trial: Trial, size: int) -> float:
    """A case's first figure is its rate."""
    return next(iter(trial(size).values()))


def compare(bench: Bench, case: Case, aged: Trial) -> list[Figures]:
    runs = []
    with fresh_database(bench.server) as db, case.open(db) as fresh:
        for trial in (aged, fresh):
            trial(bench.scaled(case.size * case.warm_up))
        for n in range(PAIRS):
            order = (aged, fresh) if n % 2 else (fresh, aged)
            rates = {trial: rate(trial, bench.scaled(case.size / 2)) for trial in order}
            runs.append(
                {
                    "a second, fresh": rates[fresh],
                    "a second, aged": rates[aged],
                    "% kept": 100 * rates[aged] / rates[fresh],
                }
            )
    return runs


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
        trials = {}
        for n, (name, case) in enumerate(cases.items()):
            with bench.attempt(f"{name}, before"):
                db = stack.enter_context(fresh_database(bench.server, f"bench_{n}"))
                trial = stack.enter_context(case.open(db))
                holder = stack.enter_context(db.session())
                holder.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
                trials[name] = trial

        until = time.monotonic() + SECONDS * bench.scale
        threads = ThreadPoolExecutor(len(CASES))
        ageing = {name: threads.submit(age, trial, until) for name, trial in trials.items()}
        wait(ageing.values(), SECONDS * bench.scale + GRACE)
        threads.shutdown(wait=False)

        for name, trial in trials.items():
            with bench.attempt(f"{name}, under the snapshot", PAIRS * CASE_LIMIT):
                bursts = {f"bursts of {TRICKLE}": float(ageing[name].result(timeout=0))}
                runs = compare(bench, cases[name], trial)
                rows[name] = Row("ours", [figures | bursts for figures in runs])
                progress(name, rows[name].median)
    return rows
