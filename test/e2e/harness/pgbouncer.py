"""PgBouncer in transaction mode, in front of one database."""

import contextlib
import os
import shutil
import socket
import subprocess

from devcluster.server import HOST, free_port

from .waiting import wait_until


@contextlib.contextmanager
def pgbouncer(db, pool_size, passwords=None):
    """Yields the parameters for db.connect() that lead through the pooler.

    With passwords, by role, it serves those roles, also over TCP; or else the superuser.
    """
    server, port = db.server, free_port()
    target, access = db.conninfo(), "auth_type = any"
    if passwords:
        users = "".join(f'"{role}" "{password}"\n' for role, password in passwords.items())
        target = f"host={server.directory} port={server.port}"
        access = f"""listen_addr = {HOST}
auth_type = scram-sha-256
auth_file = {server.write_file("pgbouncer.users", users)}"""
    configuration = server.write_file(
        "pgbouncer.ini",
        f"""
[databases]
{db.name} = {target}
[pgbouncer]
listen_port = {port}
unix_socket_dir = {server.directory}
{access}
pool_mode = transaction
; No session state outlives a transaction, even by luck.
server_reset_query_always = 1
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
