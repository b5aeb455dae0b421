"""A connection that shows what it runs."""

import sys
import time

import psycopg

import screen

PATIENCE = 20  # seconds


class Session:
    def __init__(self, dbname: str | None = None) -> None:
        self.db = psycopg.connect(dbname=dbname, autocommit=True)

    def sql(self, statement: str) -> psycopg.Cursor:
        screen.statement(statement)
        return self.db.execute(statement)

    def query(self, statement: str) -> None:
        cursor = self.sql(statement)
        screen.table([column.name for column in cursor.description or []], cursor.fetchall())

    def wait_for(self, condition: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.db.execute(condition).fetchone() != (True,):
            if time.monotonic() > deadline:
                sys.exit(f"gave up waiting for: {condition}")
            time.sleep(0.05)
