"""Runs the check of model.h on the real state machine, and on copies with a fault each."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from faults import FAULTS

HERE = Path(__file__).parent
SRC = HERE.parents[1] / "src"
TRANSITION = SRC / "saga" / "transition.c"
SOURCES = sorted(HERE.glob("*.c"))

# The options of main.c.
SEARCHES = ["-x -w 2", "-x 3", "-w 3", "4"]


def count_definitions(most_steps, kinds):
    """Worked out apart from main.c, so that a definition which it leaves out is missed."""

    def grouped(steps, choices):
        return choices**steps * 2 ** max(steps - 1, 0)

    def compensatable(steps):
        return sum(kinds**n * grouped(steps - n, kinds * (kinds + 1)) for n in range(steps + 1))

    def with_pivot(steps):
        return sum(compensatable(n) * kinds * grouped(steps - n - 1, kinds) for n in range(steps))

    return sum(compensatable(steps) + with_pivot(steps) for steps in range(1, most_steps + 1))


def cc(directory, *arguments):
    compiler = shlex.split(os.environ.get("CC") or "cc")
    subprocess.run([*compiler, f"-I{SRC}", *arguments], cwd=directory, check=True)


@pytest.fixture(scope="module", autouse=True)
def searches(tmp_path_factory):
    """They all start at once, and go on while the faults are tried."""
    directory = tmp_path_factory.mktemp("real")
    cc(directory, "-O2", "-flto", *SOURCES, TRANSITION, "-o", "check")
    running = {
        options: subprocess.Popen(
            [directory / "check", *options.split()], stdout=subprocess.PIPE, text=True
        )
        for options in SEARCHES
    }
    yield running
    for process in running.values():
        with process:
            process.kill()


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    directory = tmp_path_factory.mktemp("objects")
    cc(directory, "-c", *SOURCES)
    return list(directory.glob("*.o"))


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_fault_is_caught(fault, objects, tmp_path):
    right = r"\s+".join(map(re.escape, fault.right.split()))
    source, places = re.subn(right, fault.wrong, TRANSITION.read_text())
    assert places == 1, "transition.c has changed; make this fault fit it again"
    (tmp_path / "faulty.c").write_text(source)
    cc(tmp_path, *objects, "faulty.c", "-o", "check")

    result = subprocess.run(
        [tmp_path / "check", "-x", "-w", "2"], capture_output=True, text=True, check=False
    )
    assert result.stdout.startswith(f"violation: {fault.violation}\n"), result.stdout
    assert result.returncode == 1


@pytest.mark.parametrize("options", SEARCHES)
def test_every_saga_ends_well_or_says_why_not(options, searches, capsys):
    report, _ = searches[options].communicate()
    assert searches[options].returncode == 0, report
    definitions = count_definitions(int(options[-1]), kinds=4 if "-w" in options else 2)
    assert report.startswith(f"{definitions} definitions,")
    with capsys.disabled():
        print(f"\ncheck {options}: {report.strip()} ", end="")
