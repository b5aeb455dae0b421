"""A throw-away server that knows its test's databases."""

import itertools

import psycopg
from psycopg.sql import SQL, Identifier

import devcluster

from .database import Database
from .waiting import wait_until

_numbers = itertools.count(1)


class Server(devcluster.Server):
    """See devcluster.Server for log(), configure(), restart(), promote(), run(), write_file()."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._databases = []
        self.admin = self.database("postgres")

    def database(self, name):
        """Returns a handle on a database that exists, such as a standby's copy of one."""
        self._databases.append(Database(self, name))
        return self._databases[-1]

    def create_database(self, name=None, *, extension=True, encoding="UTF8", template="template0"):
        """Makes a database, by default with the extension in it."""
        name = name or f"test_{next(_numbers)}"
        create = SQL("CREATE DATABASE {} TEMPLATE {} ENCODING {}")
        self.admin.sql(create.format(Identifier(name), Identifier(template), encoding))
        database = self.database(name)
        if extension:
            database.sql("CREATE EXTENSION IF NOT EXISTS outbox_saga")
        return database

    def stop(self, mode="fast"):
        """Stops the server; each Database connects anew when it is next used."""
        super().stop(mode)
        self._disconnect()

    def crash(self):
        """Stops the server without a checkpoint, and starts it again."""
        self.restart("immediate")

    def kill_backend(self, pid):
        """Sends SIGKILL to a backend or worker, and waits until the server has recovered."""
        position = self.log_position()
        self.kill(pid)
        self.wait_for_log("database system is ready to accept", since=position)
        self._disconnect()

    def wait_for_log(self, text, *, since=0, timeout=30):
        wait_until(lambda: text in self.log(since), timeout, describe=lambda: f"no {text!r}")

    def wait_for_replay(self, primary):
        """Waits until this standby has replayed all that the primary has flushed."""
        lsn = primary.admin.one("SELECT pg_current_wal_flush_lsn()::text")
        wait_until(lambda: self.admin.one("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [lsn]))

    def reset(self):
        """Drops the prepared transactions, databases and roles that a test left behind."""
        self._disconnect()
        for gid, name in self.admin.sql("SELECT gid, database FROM pg_prepared_xacts"):
            with psycopg.connect(self.conninfo(name), autocommit=True) as connection:
                connection.execute(SQL("ROLLBACK PREPARED {}").format(gid))
        # 16384 is the first OID that initdb leaves to users.
        for name in self.admin.column("SELECT datname FROM pg_database WHERE oid >= 16384"):
            self.admin.sql(SQL("ALTER DATABASE {} IS_TEMPLATE false").format(Identifier(name)))
            self.admin.sql(SQL("DROP DATABASE {} (FORCE)").format(Identifier(name)))
        for name in self.admin.column("SELECT rolname FROM pg_roles WHERE oid >= 16384"):
            self.admin.sql(SQL("DROP OWNED BY {0}; DROP ROLE {0}").format(Identifier(name)))
        self._databases = [self.admin]

    def _disconnect(self):
        for database in self._databases:
            database.disconnect()
