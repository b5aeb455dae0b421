"""The examples show what they say they show."""

import re
import subprocess
import sys

from devcluster import ROOT


def run_example(server, script, dbname="postgres"):
    """Returns what it printed."""
    example = subprocess.run(
        [sys.executable, ROOT / "examples" / script],
        env=server.client_environment(dbname) | {"PYTHONPATH": str(ROOT / "examples")},
        capture_output=True,
        text=True,
        timeout=90,
        check=False,
    )
    assert example.returncode == 0, example.stdout + example.stderr
    return example.stdout


def test_demo_delivers_catches_up_and_runs_both_sagas(server):
    db = server.create_database(extension=False)
    shown = run_example(server, "demo/demo.py", db.name)

    webhooks = re.findall(r'<- POST (\S+) \{"id": (\d+),.*"status": "(\w+)"', shown)
    assert webhooks == [
        ("orders.insert", "1", "pending"),
        ("orders.insert", "3", "pending"),
        ("orders.insert", "4", "pending"),
        ("orders.update", "4", "paid"),
        ("orders.update", "4", "shipped"),
    ]
    assert re.search(r"<- NOTIFY .*orders\.insert", shown)
    assert re.findall(r"^ +(completed|compensated)$", shown, re.MULTILINE) == [
        "completed",
        "compensated",
    ]
    assert "card declined" in shown
    assert db.sql("SELECT id, status FROM orders WHERE item = 'teapot' ORDER BY id") == [
        (5, "approved"),
        (6, "rejected"),
    ]
    assert db.one("SELECT available FROM stock") == 9


def test_orchestration_leaves_four_databases_in_agreement(server):
    shown = run_example(server, "orchestration/orchestration.py")

    endings = re.findall(r"^ +(completed|compensated|stuck)$", shown, re.MULTILINE)
    assert endings == ["completed", *["compensated"] * 3, "completed", "stuck", "completed"]
    for reason in ("is blocked", "is not on the menu", "card declined", "unavailable"):
        assert reason in shown

    def rows(dbname, query):
        return dict(server.database(dbname).sql(query))

    approved = dict.fromkeys([1, 5, 6], "approved")
    rejected = dict.fromkeys([2, 3, 4], "rejected")
    assert rows("orders", "SELECT id, status FROM orders") == approved | rejected
    assert rows("kitchen", "SELECT order_id, status FROM tickets") == approved | {4: "rejected"}
    assert rows("accounting", "SELECT order_id, amount FROM authorizations") == {
        1: 12,
        5: 12,
        6: 12,
    }
