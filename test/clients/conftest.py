"""A database with two ordinary roles, reached directly or through PgBouncer."""

import contextlib
import dataclasses
import os
import secrets
import subprocess
from pathlib import Path

import pytest
from e2e.conftest import *  # noqa: F403
from psycopg.sql import SQL

from devcluster.server import HOST
from harness import Database
from harness.pgbouncer import pgbouncer

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/clients"

# What docs/clients.md says to add for a PgBouncer that keeps no prepared statements.
POOLED = {"java": "&prepareThreshold=0", "go": "&default_query_exec_mode=exec"}


@dataclasses.dataclass
class Site:
    db: Database
    port: int
    passwords: dict
    processes: contextlib.ExitStack

    def url(self, language, *, direct=False, login=True):
        port = self.db.server.port if direct else self.port
        url = f"postgresql://{HOST}:{port}/{self.db.name}?sslmode=disable"
        if login:
            url += f"&user=app&password={self.passwords['app']}"
        if port != self.db.server.port:
            url += POOLED.get(language, "")
        return "jdbc:" + url if language == "java" else url

    def spawn(self, command, environment, **options):
        """Starts a program, which ends with the test at the latest."""
        process = subprocess.Popen(command, env=os.environ | environment, text=True, **options)
        self.processes.enter_context(process)
        self.processes.callback(process.kill)
        return process

    def apply_schema(self):
        self.db.connect(user="owner").sql((EXAMPLES / "schema.sql").read_text())


@pytest.fixture(params=["direct", "pgbouncer"])
def site(request, db):
    passwords = {role: secrets.token_hex() for role in ("owner", "app")}
    for role, password in passwords.items():
        db.sql(SQL(f"CREATE ROLE {role} LOGIN PASSWORD {{}}").format(password))
    db.sql("""GRANT CREATE ON SCHEMA public TO owner;
              SELECT outbox.allow('owner', 'admin');
              SELECT outbox.allow('app', 'publish', 'consume', 'saga')""")
    with contextlib.ExitStack() as stack:
        port = db.server.port
        if request.param == "pgbouncer":
            port = stack.enter_context(pgbouncer(db, 5, passwords))["port"]
        yield Site(db, port, passwords, stack)
