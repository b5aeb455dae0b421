"""The fixtures of the end-to-end tests."""

from e2e.conftest import installation, make_receiver, make_server, receiver

__all__ = ["installation", "make_receiver", "make_server", "receiver"]
