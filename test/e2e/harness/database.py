"""A database of a test's own, and connections with short ways to query."""

import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import JsonbDumper

from .waiting import wait_until


class Queries:
    """Shorthands over cursor().  Parameters are psycopg's, and a dict is sent as jsonb."""

    def sql(self, query, params=None):
        """Returns the rows as tuples, or [] for a statement that has none."""
        cursor = self.cursor().execute(query, params)
        return cursor.fetchall() if cursor.description else []

    def one(self, query, params=None):
        """Returns the only row: its value if it has one column, or else a tuple."""
        rows = self.sql(query, params)
        assert len(rows) == 1, f"expected one row, got {rows!r} from: {query}"
        return rows[0][0] if len(rows[0]) == 1 else rows[0]

    def column(self, query, params=None):
        """Returns the first column as a list."""
        return [row[0] for row in self.sql(query, params)]

    def dicts(self, query, params=None):
        """Returns the rows as dicts."""
        return self.cursor(row_factory=dict_row).execute(query, params).fetchall()


class Connection(Queries, psycopg.Connection):
    """A psycopg connection with the shorthands."""

    @property
    def pid(self):
        return self.info.backend_pid


class Database(Queries):
    """Queries go through `conn`, a superuser's autocommit connection."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self._connections = []
        self._conn = None

    @property
    def conn(self):
        """Opened on first use, and again after the server was restarted."""
        if self._conn is None or self._conn.closed:
            self._conn = self.connect()
        return self._conn

    def cursor(self, **options):
        return self.conn.cursor(**options)

    def transaction(self, **options):
        """`with db.transaction():` runs its block as one transaction on `conn`."""
        return self.conn.transaction(**options)

    def conninfo(self, *, tcp=False):
        return self.server.conninfo(self.name, tcp=tcp)

    def connect(self, *, autocommit=True, **parameters):
        """Opens another connection, closed with the test.  Takes libpq's user=, options=, ..."""
        parameters.setdefault("client_encoding", "UTF8")
        connection = Connection.connect(self.conninfo(), autocommit=autocommit, **parameters)
        connection.adapters.register_dumper(dict, JsonbDumper)
        self._connections.append(connection)
        return connection

    def wait_until_blocked(self, connection):
        """Waits until a connection, which another thread is using, queues for a lock."""
        pid = connection.pid
        wait_until(lambda: self.one("SELECT pg_blocking_pids(%s)", [pid]))

    def disconnect(self):
        """Closes every connection."""
        while self._connections:
            self._connections.pop().close()
