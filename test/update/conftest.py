"""The fixtures of the end-to-end tests."""

from e2e.conftest import make_receiver, receiver

__all__ = ["make_receiver", "receiver"]
