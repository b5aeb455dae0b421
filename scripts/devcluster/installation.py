"""A private copy of a PostgreSQL installation, with the extension built and added.

PostgreSQL finds share/ and lib/ relative to its own executable.  So a copy of the executable in
a tree of the same shape, filled up with links to the original, is an installation that
"make install DESTDIR=..." can write to.
"""

import fcntl
import os
import pwd
import re
import secrets
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
EXTENSION = "outbox_saga"
VERSION = re.findall(r"default_version = '(.*)'", (ROOT / f"{EXTENSION}.control").read_text())[0]
SUPERUSER = "postgres"

# These follow links to find themselves, and through that the server.
RELOCATED_PROGRAMS = ("postgres", "initdb", "pg_ctl", "pg_upgrade")


class ClusterError(Exception):
    """The extension could not be built, or a server did not do as it was told."""


def run(command: Sequence[str | Path], **options: Any) -> str:
    """Returns a command's output, or raises with all that it printed."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    except OSError as error:
        raise ClusterError(f"could not run {command[0]}: {error.strerror}") from None
    if done.returncode != 0:
        raise ClusterError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout).rstrip("\n")


def forget_libpq_environment() -> None:
    """Drops PGSERVICE, PGHOSTADDR and the like, which could lead a client to a real server."""
    for name in list(os.environ):
        if name.startswith("PG") and not name.startswith("PG_"):
            del os.environ[name]


def link_missing(source: Path, target: Path) -> None:
    """Links into target what it lacks of source, except an installed copy of the extension."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        link = target / entry.name
        if link.is_dir() and not link.is_symlink():
            link_missing(entry, link)
        elif not os.path.lexists(link) and not entry.name.startswith(EXTENSION):
            link.symlink_to(entry)


class Installation:
    """A temporary directory for the programs and their servers, which close() ends."""

    def __init__(self, pg_config: str | None = None, *, source: Path = ROOT) -> None:
        forget_libpq_environment()
        self.pg_config = pg_config or os.environ.get("PG_CONFIG", "pg_config")
        self.password = secrets.token_hex(16)
        # PostgreSQL refuses to run as root, and "postgres" could write to real clusters.
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self.directory = Path(tempfile.mkdtemp(prefix=f"{EXTENSION}-", dir=self._parent()))
        self.prefix = self.directory / "prefix"
        self._janitor = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("janitor.py"), self.directory],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self.bindir = self._relocated(self._original("bindir"))
            self.install(source)
            self._link_postgresql()
            self.hand_over(self.directory)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._janitor.communicate()

    @property
    def as_server(self) -> dict[str, Any]:
        """Options for subprocess that run a program as the servers' account.

        The environment is bare, so that the caller's locale and proxy do not change results.
        """
        options: dict[str, Any] = {
            "cwd": self.directory,
            "env": {"PATH": f"{self.bindir}:{os.defpath}", "TZ": "UTC"},
        }
        if self._account:
            options.update(user=self._account.pw_uid, group=self._account.pw_gid, extra_groups=[])
        return options

    def run(self, program: str, *arguments: str | Path) -> str:
        """Runs one of PostgreSQL's programs as the servers' account."""
        return run([self.bindir / program, *arguments], **self.as_server)

    def install(self, source: Path) -> None:
        """Builds the extension in a source tree, and installs it over any earlier version."""
        # A calling make's job server does not reach this far.
        environment = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MAKELEVEL")}
        command = ["make", "-s", f"-j{os.cpu_count() or 1}", f"PG_CONFIG={self.pg_config}"]
        destdir = f"DESTDIR={self.prefix}"
        (source / "build").mkdir(exist_ok=True)
        with (source / "build" / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            make = subprocess.run(
                [*command, "install", destdir], cwd=source, env=environment, check=False
            )
        if make.returncode != 0:
            raise ClusterError("could not build the extension")

    def hand_over(self, path: Path) -> None:
        """Gives a file or a tree to the servers' account."""
        if self._account:
            owner = f"{self._account.pw_uid}:{self._account.pw_gid}"
            run(["chown", "-R", "-h", "-P", owner, path])

    def make_directory(self, prefix: str) -> Path:
        """Makes a private directory that servers can write to."""
        path = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.directory))
        self.hand_over(path)
        return path

    @cached_property
    def empty_cluster(self) -> Path:
        """A data directory to copy, which is much quicker than another initdb."""
        directory = self.make_directory("initdb")
        (directory / "password").write_text(self.password)
        self.hand_over(directory)
        self.run(
            "initdb",
            f"--pgdata={directory / 'data'}",
            f"--username={SUPERUSER}",
            f"--pwfile={directory / 'password'}",
            # The socket is in a private directory, whereas any local user can reach the port.
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )
        return directory / "data"

    def _parent(self) -> Path:
        parent = Path(tempfile.gettempdir())
        reachable = all(path.stat().st_mode & stat.S_IXOTH for path in (parent, *parent.parents))
        return parent if reachable or not self._account else Path("/tmp")

    def _original(self, name: str) -> Path:
        return Path(run([self.pg_config, f"--{name}"]))

    def _relocated(self, path: Path) -> Path:
        return self.prefix / path.relative_to("/")

    def _link_postgresql(self) -> None:
        """Comes after "make install", which therefore cannot write through a link."""
        self.bindir.mkdir(parents=True, exist_ok=True)
        bindir, sharedir = self._original("bindir"), self._original("sharedir")
        if not (bindir / "postgres").exists():
            raise ClusterError(f"there is no PostgreSQL server in {bindir}; set PG_CONFIG")
        for program in RELOCATED_PROGRAMS:
            shutil.copy(bindir / program, self.bindir)
        pkglibdir = self._original("pkglibdir")
        if (bindir.parent / "conda-meta").is_dir():
            self._rewrite_paths(self.bindir / "postgres", sharedir, pkglibdir)
        for directory in (bindir, sharedir, pkglibdir):
            link_missing(directory, self._relocated(directory))
        # For builds that find their shared libraries in $ORIGIN/../lib.
        libdir = self._original("libdir")
        if libdir.parent == bindir.parent:
            link_missing(libdir, self._relocated(libdir))
        self._borrow_pgtap(self._relocated(sharedir) / "extension")

    def _rewrite_paths(self, program: Path, *paths: Path) -> None:
        """conda's builds do not look beside themselves.  They are moved as conda moves them:
        by overwriting each built-in path, which is padded with zeros for the purpose."""
        image = program.read_bytes()
        for path in paths:
            new = bytes(self._relocated(path)) + b"\0"
            image = image.replace(bytes(path).ljust(len(new), b"\0"), new)
        program.write_bytes(image)

    @staticmethod
    def _borrow_pgtap(extensions: Path) -> None:
        """pgTAP is plain SQL, so the distribution's copy serves any other build as well."""
        packaged = sorted(Path("/usr/share/postgresql").glob("*/extension/pgtap.control"))
        if packaged and not (extensions / "pgtap.control").exists():
            for file in packaged[-1].parent.glob("pgtap*"):
                (extensions / file.name).symlink_to(file)
