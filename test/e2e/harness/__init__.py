"""What the end-to-end tests are written with.  The fixtures are in conftest.py."""

from .database import Connection, Database
from .receiver import Drop, Endless, Hang, Receiver, Request, Reset, Response
from .server import Server
from .waiting import wait_until

__all__ = [
    "Connection",
    "Database",
    "Drop",
    "Endless",
    "Hang",
    "Receiver",
    "Request",
    "Reset",
    "Response",
    "Server",
    "wait_until",
]
