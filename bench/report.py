"""The results as data, as tables in the marked places of the page, and as a chart."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import chart
from common import Row, Rows, number
from devcluster import ROOT
from parts import PARTS
from targets import TARGETS
from wide import EXCESS, TOLERATED

PAGE = ROOT / "docs/performance.md"
PLACE = re.compile(r"(<!-- bench: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
NOT_MEASURED = "Not measured."


@dataclass
class Result:
    about: dict[str, str]
    rows: Rows
    failures: list[str]


Results = dict[str, Result]


def load(directory: Path) -> Results:
    path = directory / "performance.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {
        part: Result(
            result["about"],
            {name: Row(**row) for name, row in result["rows"].items()},
            result.get("failures", []),
        )
        for part, result in stored.items()
    }


def markdown(head: Sequence[str], alignment: str, lines: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, rule, *lines])


def table(part: str, result: Result) -> str:
    """Our rows are in bold; where all are ours, those that grow faster than their job."""
    columns = list(dict.fromkeys(name for row in result.rows.values() for name in row.median))
    mixed = any(row.role != "ours" for row in result.rows.values())
    lines = []
    for name, row in result.rows.items():
        figures = row.median
        bold = row.role == "ours" if mixed else figures.get(EXCESS, 0) > TOLERATED
        cells = [name, *(number(figures[c]) if c in figures else "" for c in columns)]
        lines.append([f"**{cell}**" if bold and cell else cell for cell in cells])
    text = markdown([PARTS[part].title, *columns], "l" + "r" * len(columns), lines)
    return f"{text}\n\n**Failed:** {'; '.join(result.failures)}." if result.failures else text


def targets(results: Results) -> str:
    lines = []
    for target in TARGETS:
        with contextlib.suppress(LookupError, ZeroDivisionError):
            rows = results[target.part].rows
            aim = f"≥ {target.at_least:.2g}" if target.at_least else f"≤ {target.at_most:.2g}"
            verdict = "met" if target.met(rows) else "**missed**"
            if results[target.part].failures:
                verdict += ", in a part with failures"
            lines.append([target.work, target.against, aim, number(target.measure(rows)), verdict])
    head = ["Work", "As a multiple of", "Target", "Measured", ""]
    return markdown(head, "llrrl", lines) if lines else ""


def machine(results: Results) -> str:
    """Says each thing once, with the parts that it holds for if they differ."""
    lines = []
    for topic in dict.fromkeys(topic for result in results.values() for topic in result.about):
        parts = defaultdict(list)
        for part, result in results.items():
            parts[result.about[topic]].append(part)
        said = [v if len(parts) == 1 else f"{v} ({', '.join(p)})" for v, p in parts.items()]
        lines.append(f"- {topic.capitalize()}: {'; '.join(said)}")
    return "\n".join(lines)


def save(directory: Path, results: Results) -> None:
    results = {part: results[part] for part in PARTS if part in results}
    directory.mkdir(parents=True, exist_ok=True)
    texts = {}

    if results:
        data = {part: asdict(result) for part, result in results.items()}
        rounded = json.loads(json.dumps(data), parse_float=lambda text: float(f"{float(text):.5g}"))
        text = json.dumps(rounded, indent=1, ensure_ascii=False)
        (directory / "performance.json").write_text(f"{text}\n", encoding="utf-8")
        hardware = next(iter(results.values())).about["hardware"]
        drawing = chart.draw({part: result.rows for part, result in results.items()}, hardware)
        (directory / "performance.svg").write_text(drawing, encoding="utf-8")
        texts["chart"] = "![The tables below, as bars](performance.svg)"

    texts |= {part: table(part, result) for part, result in results.items()}
    texts |= {"targets": targets(results), "machine": machine(results)}
    page = PAGE.read_text(encoding="utf-8")
    page = PLACE.sub(lambda m: f"{m[1]}{texts.get(m[2]) or NOT_MEASURED}\n{m[3]}", page)
    (directory / PAGE.name).write_text(page, encoding="utf-8")
