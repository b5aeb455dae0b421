"""The machine and the programs that a run was made with.  Linux only."""

import datetime
import json
import os
import platform
import re
import subprocess
from pathlib import Path

from devcluster import ROOT, Server

PEERS = ROOT / "build/peers"
NODE = PEERS / "node"
NGINX_PATH = f"{os.environ['PATH']}:/usr/sbin"


def busy_seconds() -> float:
    """The processor time that the whole machine has used."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def says(*command: str | Path) -> str:
    environment = {**os.environ, "PATH": NGINX_PATH}
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=ROOT, check=False
    )
    return (done.stdout or done.stderr).strip()


def version(text: str) -> str:
    return str(re.findall(r"\d+(?:\.\d+)+", text)[0])


def describe(server: Server, quick: bool) -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = models[0] if models else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {
        "PostgreSQL": version(server.psql("SHOW server_version")),
        "libcurl": version(says(os.environ.get("CURL_CONFIG") or "curl-config", "--version")),
        "nginx": version(says("nginx", "-v")),
        "Node.js": version(says(NODE, "--version")),
        **json.loads((ROOT / "bench/node/package.json").read_text())["dependencies"],
    }
    if not quick:
        pgq = "SELECT default_version FROM pg_available_extensions WHERE name = 'pgq'"
        versions["PgQ"] = server.psql(pgq).strip()
        versions["Debezium"] = version(next(PEERS.glob("jars/debezium-api-*")).name)
        jars = Path(says(ROOT / "scripts/install-kafka"))
        versions["Kafka"] = version(next(jars.glob("kafka-server-[0-9]*")).name)
        versions["librdkafka"] = says("pkg-config", "--modversion", "rdkafka")
        versions["Java"] = says("java", "--version").split()[1]
    return {
        "date": datetime.date.today().isoformat(),
        "commit": says("git", "describe", "--always") if (ROOT / ".git").exists() else "unknown",
        "hardware": f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GB",
        "system": f"{platform.system()} {platform.release()}",
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
