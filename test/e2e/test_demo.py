"""The demo shows what it says it shows."""

import re
import subprocess
import sys

from devcluster import ROOT


def test_demo_delivers_catches_up_and_runs_both_sagas(server):
    db = server.create_database(extension=False)
    demo = subprocess.run(
        [sys.executable, ROOT / "examples/demo/demo.py"],
        env=server.client_environment(db.name),
        capture_output=True,
        text=True,
        timeout=30,
        check=False,
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr

    webhooks = re.findall(r'<- POST (\S+) \{"id": (\d+),.*"status": "(\w+)"', demo.stdout)
    assert webhooks == [
        ("orders.insert", "1", "pending"),
        ("orders.insert", "3", "pending"),
        ("orders.insert", "4", "pending"),
        ("orders.update", "4", "paid"),
        ("orders.update", "4", "shipped"),
    ]
    assert re.search(r"<- NOTIFY .*orders\.insert", demo.stdout)
    assert re.findall(r"^ +(completed|compensated)$", demo.stdout, re.MULTILINE) == [
        "completed",
        "compensated",
    ]
    assert "card declined" in demo.stdout
    assert db.sql("SELECT id, status FROM orders WHERE item = 'teapot' ORDER BY id") == [
        (5, "approved"),
        (6, "rejected"),
    ]
    assert db.one("SELECT available FROM stock") == 9
