"""PgBouncer in transaction mode, in front of one database."""

import contextlib
import os
import shutil
import socket
import subprocess

from devcluster.server import free_port

from .waiting import wait_until


@contextlib.contextmanager
def pgbouncer(db, pool_size):
    """Yields the parameters for db.connect() that lead through the pooler."""
    server, port = db.server, free_port()
    configuration = server.write_file(
        "pgbouncer.ini",
        f"""
[databases]
{db.name} = {db.conninfo()}
[pgbouncer]
listen_port = {port}
unix_socket_dir = {server.directory}
auth_type = any
pool_mode = transaction
default_pool_size = {pool_size}
""",
    )

    def is_listening():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(f"{server.directory}/.s.PGSQL.{port}") == 0

    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "pgbouncer is not installed"
    with subprocess.Popen([program, configuration], **server.installation.as_server) as process:
        try:
            wait_until(is_listening)
            yield {"port": port, "prepare_threshold": None}
        finally:
            process.kill()
