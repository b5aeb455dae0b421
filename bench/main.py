"""Times the extension beside its peers, and rewrites the figures of docs/performance.md.

A run that is quick, scaled or narrowed to some cases is a trial, and writes to build/bench instead.
"""

import argparse
import sys
import time
import traceback

import machine
import report
from common import Bench, Rows
from devcluster import ROOT, Installation, Server
from parts import PARTS

# Durability is left at its defaults.  The old snapshot's databases all have workers at once.
SETTINGS = {
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "checkpoint_timeout": "30min",
    "logical_decoding_work_mem": "1GB",
    "max_worker_processes": "32",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=PARTS, nargs="+", action="extend", help="the parts to run and replace")
    add("--case", action="append", default=[], help="only the cases with this in their name")
    add("--rounds", type=int, default=3, help="how many runs a median is taken of")
    add("--scale", type=float, default=1, help="multiplies every size and duration")
    add("--quick", action="store_true", help="no products, and no long part unless it is named")
    add("--report", action="store_true", help="run nothing, and write the page from its data")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be positive")
    return arguments


def run_part(name: str, installation: Installation, arguments: argparse.Namespace) -> report.Result:
    part = PARTS[name]
    with Server(installation, {**SETTINGS, **part.settings}) as server:
        about = machine.describe(server, arguments.quick) | {"rounds": str(arguments.rounds)}
        bench = Bench(server, arguments.rounds, arguments.scale, arguments.quick, arguments.case)
        rows: Rows = {}
        with bench.attempt("the whole part", part.limit):
            rows = part.run(bench)
        return report.Result(about, rows, bench.failures + server.crashes())


def main() -> None:
    arguments = parse_arguments()
    trial = arguments.quick or arguments.case or arguments.scale != 1
    directory = ROOT / ("build/bench" if trial else "docs")
    if arguments.report:
        report.save(directory, report.load(directory))
        return

    usual = [name for name, part in PARTS.items() if not (arguments.quick and part.long)]
    names = arguments.only or usual
    fresh: report.Results = {}
    with Installation() as installation:
        for name in names:
            print(f"{name}:", file=sys.stderr)
            start = time.monotonic()
            try:
                fresh[name] = run_part(name, installation, arguments)
                report.save(directory, report.load(directory) | fresh)
                print(f"\n{report.table(name, fresh[name])}\n", flush=True)
            except Exception:
                traceback.print_exc()
            print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    print(report.targets(fresh))
    print(f"\nWritten to {directory.relative_to(ROOT)}/performance.md, .json and .svg")
    if failed := [name for name in names if name not in fresh or fresh[name].failures]:
        sys.exit(f"There were failures in: {' '.join(failed)}")


if __name__ == "__main__":
    main()
