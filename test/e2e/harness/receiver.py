"""An HTTP/1.1 endpoint on loopback that records requests and answers as it is told.

receiver.answer = 503
receiver.answer = Response(429, headers={"Retry-After": "1"})
receiver.answer = lambda request: 500 if request.json["data"] == "poison" else 200
receiver.answer_next(Reset(), 500)      # these two, then `answer` again
receiver.answer = hang = Hang()         # ... and later hang.release()
"""

import contextlib
import itertools
import json
import socket
import struct
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler

from devcluster import free_port

from .waiting import wait_until

HOST = "127.0.0.1"


@dataclass
class Request:
    method: str
    path: str  # as sent, with the query
    headers: Message = field(repr=False)  # looked up in any letter case
    body: bytes
    connection: int  # the same for requests that shared a socket
    time: float  # time.monotonic() at arrival
    client_cert: dict | None = field(repr=False)
    status: int | None = None  # until answered, and for good if never

    @cached_property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """A body that is neither bytes nor str is sent as JSON."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


class Drop:
    """Closes the connection without an answer."""


class Reset:
    """Resets the connection (TCP RST) without an answer."""


@dataclass
class Endless:
    """Sends a body until the client hangs up."""

    status: int = 200


class Hang:
    """Holds every request that gets it until release(), and then answers with `then`."""

    def __init__(self, then=200):
        self.then = then
        self.released = threading.Event()

    def release(self):
        self.released.set()


class Handler(BaseHTTPRequestHandler):
    """Serves one connection, in its own thread; `server` is the Receiver."""

    protocol_version = "HTTP/1.1"

    def __init__(self, connection, number, receiver):
        self.number = number
        super().__init__(connection, (HOST, 0), receiver)

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        cert = self.connection.getpeercert() if self.server.tls else None
        # self.path has had leading slashes merged.
        path = self.requestline.split()[1]
        request = Request(
            self.command, path, self.headers, body, self.number, time.monotonic(), cert
        )
        with self.server.serving(request) as planned:
            answer = self._resolve(planned, request)
        self._send(answer, request)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _resolve(self, answer, request):
        while callable(answer) or isinstance(answer, Hang):
            if callable(answer):
                answer = answer(request)
            elif answer.released.wait(0.1):
                answer = answer.then
            elif not self.server.is_open(self.number):
                answer = Drop()
        return Response(answer) if isinstance(answer, int) else answer

    def _send(self, answer, request):
        match answer:
            case Response(status, body, headers):
                if not isinstance(body, bytes | str):
                    body = json.dumps(body)
                    headers = {"Content-Type": "application/json", **headers}
                body = body.encode() if isinstance(body, str) else body
                self._send_head(request, status, {"Content-Length": len(body), **headers})
                self.wfile.write(body)
            case Endless(status):
                self._send_head(request, status, {"Connection": "close"})
                while True:
                    self.wfile.write(b"x" * 65536)
            case Reset():
                linger = struct.pack("ii", 1, 0)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self.close_connection = True
            case Drop():
                self.close_connection = True
            case _:
                raise TypeError(f"a receiver cannot answer with {answer!r}")

    def _send_head(self, request, status, headers):
        # Recorded first, so that it is there by the time the sender knows.
        request.status = status
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


class Receiver:
    """`answer` is a status, Response, Hang, Drop, Reset, Endless, or a function of the Request."""

    def __init__(self, tls=None, context=None):
        self.tls = tls
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.answer = 200
        self.in_flight = 0
        self.max_in_flight = 0
        self.errors = []
        self._context = context
        self._lock = threading.Lock()
        self._requests = []
        self._next_answers = deque()
        self._numbers = itertools.count(1)
        self._connections = {}
        self._acceptor = None
        self._listener = self._bind()
        self.up()

    @property
    def requests(self):
        """Every request so far, in order of arrival."""
        with self._lock:
            return list(self._requests)

    @property
    def accepted(self):
        """The requests that were answered with 2xx."""
        return [r for r in self.requests if r.status and 200 <= r.status < 300]

    def wait_for(self, count, timeout=30):
        """Waits until at least so many requests have arrived, and returns all of them."""
        wait_until(lambda: len(self._requests) >= count, timeout, describe=self._summary)
        return self.requests

    def wait_for_accepted(self, count, timeout=30):
        """The same for those that were answered with 2xx."""
        wait_until(lambda: len(self.accepted) >= count, timeout, describe=self._summary)
        return self.accepted

    def answer_next(self, *answers):
        """Queues answers for one request each, ahead of `answer`."""
        self._next_answers.extend(answers)

    def up(self):
        """Takes connections, on the same port as before."""
        self._listener.listen(1024)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def down(self):
        """Cuts every connection and refuses new ones."""
        if not self._acceptor:
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._acceptor = None
        self._listener.close()
        self._listener = self._bind()
        with self._lock:
            while self._connections:
                _, connection = self._connections.popitem()
                with contextlib.suppress(OSError):
                    # The plain socket's method, since TLS state belongs to the serving thread.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self):
        self.down()
        self._listener.close()

    def is_open(self, number):
        return number in self._connections

    @contextlib.contextmanager
    def serving(self, request):
        """Records a request and yields its answer; it is in flight until that is settled."""
        with self._lock:
            self._requests.append(request)
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
            answer = self._next_answers.popleft() if self._next_answers else self.answer
        try:
            yield answer
        finally:
            with self._lock:
                self.in_flight -= 1

    def _summary(self):
        requests = self.requests
        return f"{len(requests)} requests, the last: {[(r.path, r.status) for r in requests[-5:]]}"

    def _bind(self):
        """A socket that is bound but does not listen refuses connections, yet keeps the port."""
        listener = socket.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((HOST, self.port))
        return listener

    def _accept(self):
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._context:
                    connection = self._context.wrap_socket(
                        connection, server_side=True, do_handshake_on_connect=False
                    )
                number = next(self._numbers)
                with self._lock:
                    self._connections[number] = connection
                threading.Thread(target=self._serve, args=(connection, number), daemon=True).start()

    def _serve(self, connection, number):
        try:
            Handler(connection, number, self)
        except OSError:
            pass  # The client hung up, or refused the handshake.
        except Exception as error:
            self.errors.append(error)
        finally:
            with self._lock:
                self._connections.pop(number, None)
                connection.close()
