"""A receiver for when nginx will not do: its clock is finer than a millisecond, and it can lag."""

import contextlib
import re
import socketserver
import threading
import time
from collections.abc import Iterator

from common import check, wait_until

LENGTH = re.compile(rb"^content-length: *(\d+)", re.IGNORECASE | re.MULTILINE)
KEY = re.compile(rb"^idempotency-key: *(\S+)", re.IGNORECASE | re.MULTILINE)


class Stopwatch(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.delay = delay
        self.first: dict[str, float] = {}

    def arrivals(self, count: int) -> dict[str, float]:
        """When each of so many ids first came, by time.perf_counter().  Starts a new count."""
        wait_until(lambda: len(self.first) >= count, f"{count} different ids")
        first, self.first = self.first, {}
        check("different ids", len(first), count)
        return first


class Connection(socketserver.StreamRequestHandler):
    server: Stopwatch
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            while head := self.rfile.readline():
                at = time.perf_counter()
                while (line := self.rfile.readline()).strip():
                    head += line
                self.rfile.read(int(LENGTH.findall(head)[0]))
                self.server.first.setdefault(KEY.findall(head)[0].decode(), at)
                if self.server.delay:
                    time.sleep(self.server.delay)
                self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


@contextlib.contextmanager
def stopwatch(delay: float = 0) -> Iterator[Stopwatch]:
    with Stopwatch(delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
