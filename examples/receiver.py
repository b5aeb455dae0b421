"""Prints the webhooks that come to 127.0.0.1, if they are signed as Standard Webhooks.

It needs only Python.  In a service of your own, use a Standard Webhooks library or inbox.verify().
"""

import argparse
import base64
import contextlib
import hmac
import time
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer

TOLERANCE = 300


def is_signed(key: bytes, headers: Message, body: bytes) -> bool:
    timestamp = headers.get("webhook-timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - int(timestamp)) > TOLERANCE:
        return False
    content = f"{headers.get('webhook-id')}.{timestamp}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, content, "sha256"))
    signatures = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(expected, signature) for signature in signatures)


def secret(text: str) -> bytes:
    if not (key := base64.b64decode(text.removeprefix("whsec_"), validate=True)):
        raise ValueError
    return key


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("secret", type=secret, help="whsec_ and a key in base64")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            signed = is_signed(arguments.secret, self.headers, body)
            print(f"verified: {body.decode()}" if signed else "refused: bad signature", flush=True)
            self.send_response(204 if signed else 401)
            self.end_headers()

        def log_message(self, *arguments: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", arguments.port), Handler) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
