"""One throw-away server: a data directory, a port, a log and the postmaster."""

import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from .installation import EXTENSION, SUPERUSER, ClusterError, Installation, run

Settings = Mapping[str, str | int | float | bool | Path]
AnyServer = TypeVar("AnyServer", bound="Server")

HOST = "127.0.0.1"
TIMEOUT = 60
# Below the ephemeral ports, one of which a client could take while its server is down.
PORTS = range(15000, 32000)
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
CRASH = re.compile(
    r"^.*\(PID (\d+)\) (?:was terminated by signal|exited with exit code (?![01]$)).*$",
    re.MULTILINE,
)


def quote(value: object) -> str:
    """Quotes for postgresql.conf and for connection strings, which have the same rules."""
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


def free_port() -> int:
    """Returns a loopback port that nothing is bound to just now."""
    for _ in range(100):
        port = secrets.choice(PORTS)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise ClusterError(f"could not find a free port on {HOST}")


class Server:
    """A stock server that preloads the extension.  "with" starts it, and then destroys it.

    With standby_of, it is a streaming standby made from a base backup of that server.
    """

    def __init__(
        self,
        installation: Installation,
        settings: Settings | None = None,
        *,
        standby_of: "Server | None" = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.installation = installation
        self.directory = installation.make_directory("server")
        self.data = self.directory / "data"
        self.port = free_port()
        self._environment = dict(environment or {})
        self._log = self.directory / "log"
        self._log.touch()
        self._postmaster: subprocess.Popen[bytes] | None = None
        self._killed: set[int] = set()

        if standby_of:
            installation.run(
                "pg_basebackup",
                f"--dbname={standby_of.conninfo()}",
                f"--pgdata={self.data}",
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
            )
        else:
            shutil.copytree(installation.empty_cluster, self.data)
            installation.hand_over(self.data)
            self.configure({"shared_preload_libraries": EXTENSION})
        self.configure(
            {
                "listen_addresses": HOST,
                "port": self.port,
                "unix_socket_directories": self.directory,
                **(settings or {}),
            }
        )

    def __enter__(self: AnyServer) -> AnyServer:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def conninfo(self, dbname: str = "postgres", *, tcp: bool = False) -> str:
        """The superuser's connection string: by the socket, or by TCP with its password."""
        parameters = {
            "host": self.directory,
            "port": self.port,
            "user": SUPERUSER,
            "dbname": dbname,
        }
        if tcp:
            parameters.update(host=HOST, password=self.installation.password)
        return " ".join(f"{name}={quote(value)}" for name, value in parameters.items())

    def client_environment(self, dbname: str = "postgres") -> dict[str, str]:
        """This process's environment, changed so that psql and the like reach this server."""
        return {
            **os.environ,
            "PGHOST": str(self.directory),
            "PGPORT": str(self.port),
            "PGUSER": SUPERUSER,
            "PGPASSWORD": self.installation.password,
            "PGDATABASE": dbname,
            "PATH": f"{self.installation.bindir}:{os.environ['PATH']}",
        }

    def run(self, program: str, *arguments: str | Path, dbname: str = "postgres") -> str:
        """Runs a client such as pg_dump or pgbench against this server; returns its output."""
        command = [self.installation.bindir / program, *arguments]
        return run(command, env=self.client_environment(dbname))

    def psql(self, sql: str, dbname: str = "postgres") -> str:
        return self.run("psql", "-XAtq", "-c", sql, dbname=dbname)

    def configure(self, settings: Settings) -> None:
        """Adds to postgresql.conf.  It takes effect at the next reload or start."""
        with (self.data / "postgresql.conf").open("a") as file:
            for name, value in settings.items():
                file.write(f"{name} = {quote(value)}\n")

    def write_file(self, name: str, content: str | bytes) -> Path:
        """Makes a file that the server can read, which one in the checkout may not be."""
        path = self.directory / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o600)
        self.installation.hand_over(self.directory / "files")
        return path

    @property
    def running(self) -> bool:
        return self._postmaster is not None and self._postmaster.poll() is None

    def start(self) -> None:
        """Returns once the server takes connections."""
        options = self.installation.as_server
        options["env"].update(self._environment)
        with self._log.open("ab") as log:
            self._postmaster = subprocess.Popen(
                [self.installation.bindir / "postgres", "-D", self.data],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C at a psql prompt is not meant for the server.
                start_new_session=True,
                **options,
            )
        deadline = time.monotonic() + TIMEOUT
        while not self._ready():
            if not self.running or time.monotonic() > deadline:
                self.stop("immediate")
                raise ClusterError(f"the server did not start:\n{self.log_tail()}")
            time.sleep(0.01)

    def stop(self, mode: str = "fast") -> None:
        """Takes pg_ctl's modes.  After "immediate", the next start is a crash recovery."""
        if not self._postmaster:
            return
        self._note_unasked_end()
        self._postmaster.send_signal(STOP_SIGNALS[mode])
        try:
            self._postmaster.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise ClusterError(f"the server did not stop:\n{self.log_tail()}") from None
        self._postmaster = None
        # Left by a postmaster that was killed; its PID may come to be somebody else's.
        (self.data / "postmaster.pid").unlink(missing_ok=True)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def reload(self) -> None:
        self.installation.run("pg_ctl", "reload", "-D", self.data)

    def promote(self) -> None:
        self.installation.run("pg_ctl", "promote", "--wait", "-D", self.data)

    def kill(self, pid: int) -> None:
        """Sends SIGKILL to one of the server's processes, which crashes() will then excuse."""
        self._killed.add(pid)
        os.kill(pid, signal.SIGKILL)

    def destroy(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory)

    def log(self, since: int = 0) -> str:
        """The server's log, from an earlier log_position() on."""
        with self._log.open("rb") as file:
            file.seek(since)
            return file.read().decode(errors="replace")

    def log_position(self) -> int:
        return self._log.stat().st_size

    def log_tail(self, since: int = 0, lines: int = 40) -> str:
        return "\n".join(self.log(since).splitlines()[-lines:])

    def crashes(self, since: int = 0) -> list[str]:
        """Describes each process that crashed other than by kill()."""
        self._note_unasked_end()
        return [m[0] for m in CRASH.finditer(self.log(since)) if int(m[1]) not in self._killed]

    def _note_unasked_end(self) -> None:
        """A postmaster cannot log its own crash, so do it in the words it has for a child's."""
        if self._postmaster and (status := self._postmaster.poll()) is not None and status < 0:
            line = f"postmaster (PID {self._postmaster.pid}) was terminated by signal {-status}\n"
            if line not in self.log():
                with self._log.open("a") as log:
                    log.write(line)

    def _ready(self) -> bool:
        """Reads the status line of postmaster.pid, as pg_ctl does."""
        try:
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return self.running and len(lines) > 7 and lines[7].strip() in ("ready", "standby")
