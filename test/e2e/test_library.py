"""The library shares the server's process with others, and so keeps its names to itself."""

import subprocess

from pages import ROOT


def test_only_entry_points_are_exported(installation):
    listing = subprocess.check_output(
        ["nm", "-gP", "--defined-only", "-D", ROOT / "outbox_saga.so"], text=True
    )
    names = {line.split()[0] for line in listing.splitlines()}
    ours = ("outbox_", "inbox_", "saga_", "pg_finfo_")
    assert {name for name in names if not name.startswith(ours)} == {"_PG_init", "Pg_magic_func"}
