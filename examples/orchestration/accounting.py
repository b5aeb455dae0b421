"""The accounting service: a participant that speaks HTTP, and answers 402 for a decline."""

import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg


def execute(command: str) -> tuple[HTTPStatus, object]:
    """A command that comes again gets the same answer, and no card is charged twice."""
    with psycopg.connect(dbname="accounting") as db:  # It commits before we answer.
        [(reply,)] = db.execute("SELECT saga.execute(%s)", [command]).fetchall()
    return HTTPStatus.OK if reply["ok"] else HTTPStatus.PAYMENT_REQUIRED, reply["data"]


class Handler(BaseHTTPRequestHandler):
    server: "Accounting"

    def do_POST(self) -> None:
        status, data = execute(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if self.server.loses_answers:
            return
        body = b"" if data is None else json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass


class Accounting(HTTPServer):
    """With `loses_answers`, it does its work and then hangs up."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.loses_answers = False
        threading.Thread(target=self.serve_forever, daemon=True).start()
