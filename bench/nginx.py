"""An nginx on loopback that answers 204 and counts its requests."""

import contextlib
import os
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass

from devcluster import Server, free_port

CONFIGURATION = """
daemon off;
master_process off;
pid {directory}/nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    keepalive_requests 100000000;
    client_max_body_size 0;
    client_body_temp_path {directory}; proxy_temp_path {directory}; fastcgi_temp_path {directory};
    uwsgi_temp_path {directory}; scgi_temp_path {directory};
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{ return 204; }}
        location = /status {{ stub_status; }}
    }}
}}
"""


@dataclass
class Nginx:
    url: str
    asked: int = 0

    def requests(self) -> int:
        """How many it has had, other than for this count."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}status") as answer:
            self.asked += 1
            return int(answer.read().splitlines()[2].split()[2]) - self.asked


@contextlib.contextmanager
def nginx(server: Server) -> Iterator[Nginx]:
    port = free_port()
    text = CONFIGURATION.format(directory=server.directory, port=port)
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or "nginx"
    command = [program, "-e", "stderr", "-c", str(server.write_file("nginx.conf", text))]
    with subprocess.Popen(command, **server.installation.as_server) as process:
        try:
            while process.poll() is None and not (server.directory / "nginx.pid").exists():
                time.sleep(0.01)
            yield Nginx(f"http://127.0.0.1:{port}/")
        finally:
            process.terminate()
