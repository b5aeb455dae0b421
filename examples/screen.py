"""How the demo looks in a terminal."""

import os
import sys
import textwrap
from collections.abc import Sequence

BOLD, GREEN, CYAN = 1, 32, 36


def show(text: str, style: int | None = None, indent: int = 3) -> None:
    text = textwrap.indent(textwrap.dedent(text).strip("\n").rstrip(), " " * indent)
    if style and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\033[{style}m{text}\033[0m"
    print(text, flush=True)


def heading(text: str) -> None:
    print()
    show(text, BOLD, indent=0)


def say(text: str) -> None:
    print()
    show(text)
    print()


def statement(sql: str) -> None:
    show(sql, CYAN, indent=5)


def result(text: str) -> None:
    show(text, GREEN, indent=7)


def table(names: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [names, *(["" if value is None else str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        result("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)))
