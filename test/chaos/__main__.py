"""Runs a workload while servers are killed, and checks the guarantees."""

import argparse
import logging
import secrets
import sys

from devcluster import Installation

from .checker import figures, violations
from .run import run

parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--messages", type=int, default=1_000_000)
arguments = parser.parse_args()

logging.getLogger("psycopg").setLevel(logging.ERROR)  # It warns of lost connections.
print(f"seed {arguments.seed}", flush=True)
with Installation() as installation:
    evidence = run(installation, arguments.seed, arguments.kills, arguments.messages)
print(*figures(evidence), sep="\n")
if found := violations(evidence):
    for kind, cases in found.items():
        print(f"VIOLATION, {kind}: {len(cases)}", *cases[:10], sep="\n    ")
    sys.exit(f"The servers' logs are in build/chaos.  The seed was {arguments.seed}.")
print("No violation.")
