"""A database that outlives its servers."""

import contextlib
import re
from pathlib import Path

import psycopg

from devcluster import ROOT, ClusterError, Server
from harness import Connection, wait_until

from .disk import OUT_OF_SPACE, give_disk

LOGS = ROOT / "build" / "chaos"
SETTINGS = {
    # Processes die here, but the operating system does not.
    "fsync": False,
    # An asynchronous commit stays in memory, where a kill finds it, until somebody flushes.
    "wal_writer_delay": "10s",
    "max_prepared_transactions": 10,
    "max_wal_size": "64MB",
    "wal_keep_size": "256MB",
    "wal_retrieve_retry_interval": "50ms",
    "log_line_prefix": "%m [%p] %b %e: ",
    "log_checkpoints": False,
    "log_min_error_statement": "panic",
    # The ring turns many times in a run.
    "outbox_saga.log_retention": "4s",
}
PANIC_FOR_SPACE = re.compile(rf"\[(\d+)\].* PANIC: .*(?:{OUT_OF_SPACE})")
INTERNAL_ERROR = re.compile(r"^.* (?:client backend|outbox_saga \w+) XX00\d: .*$", re.MULTILINE)


def title(pid):
    """Empty once the process has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


class Node(Server):
    """A server that is used without SQL, which may hang or fail at any time."""

    def __init__(self, installation, settings, **options):
        super().__init__(installation, settings, **options)
        self.disk = give_disk(self)

    @property
    def pid(self):
        return self._postmaster.pid

    def children(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            listed = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
            return [int(pid) for pid in listed.split()]
        return []

    def takes_connections(self):
        """Starts the server if it has given up, as it does when it cannot recover."""
        try:
            if not self.running:
                self.stop()
                self.start()
            psycopg.connect(self.conninfo()).close()
        except (ClusterError, psycopg.OperationalError):
            return False
        return True

    def recover(self):
        wait_until(self.takes_connections, 120, describe=self.log_tail)

    def accidents(self):
        """Crashes and internal errors.  PostgreSQL itself panics when it cannot write its WAL."""
        log = self.log()
        excused = [f"(PID {pid})" for pid in PANIC_FOR_SPACE.findall(log)]
        crashes = [line for line in self.crashes() if not any(pid in line for pid in excused)]
        errors = INTERNAL_ERROR.findall(log)
        return crashes + [line for line in errors if not re.search(OUT_OF_SPACE, line)]


class Site:
    """A primary, perhaps with a synchronous standby."""

    def __init__(self, installation, name):
        self.installation = installation
        self.name = name
        self.accidents = []
        self.standby = None
        self.primary = Node(installation, SETTINGS)
        LOGS.mkdir(parents=True, exist_ok=True)
        (LOGS / f"{name}.log").write_text("")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for node in filter(None, (self.primary, self.standby)):
            self.retire(node)

    def start(self):
        self.primary.start()
        self.sql("CREATE EXTENSION outbox_saga")
        self.sql(Path(__file__).with_name("site.sql").read_text())

    def connect(self):
        return Connection.connect(self.primary.conninfo(), autocommit=True)

    def sql(self, query, params=None):
        with self.connect() as connection:
            return connection.sql(query, params)

    def add_standby(self):
        self.primary.configure({"synchronous_standby_names": "walreceiver"})
        self.primary.reload()
        self.standby = Node(self.installation, SETTINGS, standby_of=self.primary)
        self.standby.start()
        self.wait_for_standby()

    def wait_for_standby(self):
        query = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        wait_until(lambda: self.sql(query), 120, describe=self.standby.log_tail)

    def fail_over(self):
        """The primary must be down."""
        self.standby.recover()
        self.standby.promote()
        old, self.primary, self.standby = self.primary, self.standby, None
        self.retire(old)
        self.add_standby()

    def retire(self, node):
        try:
            node.stop("immediate")
            self.accidents += node.accidents()
            with (LOGS / f"{self.name}.log").open("a") as log:
                log.write(node.log())
        finally:
            node.disk.remove()
        node.destroy()
