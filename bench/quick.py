"""Times the extension beside hand-written baselines, for docs/performance.md."""

import argparse

import append
import relay
import sagas
from devcluster import Installation, Server

SUITES = {"append": append.run, "relay": relay.run, "sagas": sagas.run}

# Durability is left at its defaults.
SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "8GB"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    with Installation() as installation, Server(installation, SETTINGS) as server:
        print(server.psql("SELECT version()").strip())
        for name in arguments.only or SUITES:
            SUITES[name](server, arguments.rounds)


if __name__ == "__main__":
    main()
