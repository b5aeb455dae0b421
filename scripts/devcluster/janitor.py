"""Stops the servers in a directory and removes it, once standard input ends.

This is a process of its own, so that it also cleans up after an owner that was killed.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

STOP_TIMEOUT = 15


def stop(pid_file: Path) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        pid = int(pid_file.read_text().partition("\n")[0])
        # initdb's single-user backends store their PID negated.
        os.kill(abs(pid), signal.SIGQUIT)
        deadline = time.monotonic() + STOP_TIMEOUT
        while pid_file.exists() and time.monotonic() < deadline:
            time.sleep(0.02)


def main(directory: Path) -> None:
    sys.stdin.read()
    try:
        for pid_file in directory.glob("*/data/postmaster.pid"):
            stop(pid_file)
    finally:
        shutil.rmtree(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
