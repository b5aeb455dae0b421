"""An nginx on loopback that answers 204, and logs the id of what arrives and when."""

import contextlib
import http.client
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from common import check, wait_until
from devcluster import Server, free_port
from machine import NGINX_PATH

# nginx reads a body only to pass it on, so a batch goes by way of a proxy, which drops it.
CONFIGURATION = """
daemon off;
master_process off;
pid {directory}/pid;
events {{ worker_connections 8192; }}
worker_rlimit_nofile 16384;
http {{
    log_format single '$msec "id":"$http_idempotency_key"';
    log_format batch escape=none '$msec $request_body';
    access_log off;
    keepalive_requests 100000000;
    keepalive_timeout 1h;
    client_max_body_size 0;
    client_body_buffer_size 2m;
    client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
    uwsgi_temp_path {directory}; scgi_temp_path {directory};
    upstream self {{ server 127.0.0.1:{port}; keepalive 64; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        {tls}
        location = / {{
            access_log {directory}/log single buffer=1m flush=10ms;
            return 204;
        }}
        location = /batch {{
            access_log {directory}/log batch buffer=1m flush=10ms;
            proxy_pass http://self/drop;
            proxy_http_version 1.1;
            proxy_pass_request_body off;
            proxy_set_header Content-Length "";
            proxy_set_header Connection "";
        }}
        location = /drop {{ return 204; }}
        location = /status {{ stub_status; }}
    }}
}}
"""

TLS = """listen 127.0.0.1:{port} ssl;
        ssl_certificate {directory}/cert.pem; ssl_certificate_key {directory}/key.pem;"""

ID = re.compile(rb'"id": ?"([^"]+)"')


@dataclass
class Nginx:
    port: int
    tls_port: int
    directory: Path
    not_counted: int = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/"

    def requests(self) -> int:
        """How many it has had since the last arrivals().  This is cheap to ask."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/status")
            total = int(connection.getresponse().read().splitlines()[2].split()[2])
        self.not_counted += 1
        return total - self.not_counted

    def wait_for(self, requests: int) -> None:
        wait_until(lambda: self.requests() >= requests, f"{requests} requests", pause=0.02)

    def arrivals(self, count: int) -> list[float]:
        """When each of so many different ids first came, by time.time().  Starts a new count."""
        first: dict[bytes, float] = {}
        with (self.directory / "log").open("r+b") as log:
            rest = b""

            def all_there() -> bool:
                nonlocal rest
                *lines, rest = (rest + log.read()).split(b"\n")
                for line in lines:
                    at = float(line[: line.index(b" ")])
                    for message in ID.findall(line):
                        first.setdefault(message, at)
                return len(first) >= count

            wait_until(all_there, f"{count} different ids")
            log.truncate(0)
        check("different ids", len(first), count)
        since = self.requests()
        self.not_counted += since
        return list(first.values())


def make_certificate(server: Server, directory: Path) -> None:
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=directory, check=True, capture_output=True)
    server.installation.hand_over(directory)


@contextlib.contextmanager
def nginx(server: Server, tls: bool = False) -> Iterator[Nginx]:
    directory = server.installation.make_directory("nginx")
    receiver = Nginx(free_port(), free_port(), directory)
    if tls:
        make_certificate(server, directory)
    listen = TLS.format(port=receiver.tls_port, directory=directory) if tls else ""
    configuration = directory / "nginx.conf"
    configuration.write_text(
        CONFIGURATION.format(directory=directory, port=receiver.port, tls=listen)
    )
    server.installation.hand_over(directory)
    program = shutil.which("nginx", path=NGINX_PATH) or "nginx"
    command = [program, "-e", "stderr", "-c", str(configuration)]
    with subprocess.Popen(command, **server.installation.as_server) as process:
        try:
            wait_until(lambda: process.poll() or (directory / "pid").exists(), "nginx")
            yield receiver
        finally:
            process.kill()
    shutil.rmtree(directory)
