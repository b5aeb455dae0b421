"""Throw-away PostgreSQL servers that have this checkout's extension installed.

    with Installation() as installation, Server(installation) as server:
        print(server.psql("SELECT version()"))

Only the standard library is used, so that any Python 3.10 or later can run this.
"""

from .installation import ROOT, VERSION, ClusterError, Installation, forget_libpq_environment
from .server import Server, Settings, free_port

__all__ = [
    "ROOT",
    "VERSION",
    "ClusterError",
    "Installation",
    "Server",
    "Settings",
    "forget_libpq_environment",
    "free_port",
]
