"""The main results as an SVG of bar charts, for a light or a dark page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import append
from common import OURS, Role, Rows, number
from relay import BATCHES
from targets import NO_POST, POST

WIDTH = 920
MARGIN = 28
GUTTER = 40
LABEL = 158
VALUE = 62
LINE = 24
HEADING = 50
PANEL = (WIDTH - 2 * MARGIN - GUTTER) // 2

STYLE = """
text { font: 12.5px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #424a53 }
.card { fill: #fff; stroke: #d8dee4 } .axis { stroke: #d8dee4 }
.title { font-size: 15px; font-weight: 600; fill: #1f2328 } .note { font-size: 12px; fill: #6e7781 }
rect.ours { fill: #1f6feb } rect.product { fill: #8c959f } rect.baseline { fill: #ccd3da }
text.ours { font-weight: 700; fill: #1158c7 }
@media (prefers-color-scheme: dark) {
  text { fill: #c9d1d9 } .card { fill: #0d1117; stroke: #30363d } .axis { stroke: #30363d }
  .title { fill: #f0f6fc } .note { fill: #8b949e }
  rect.ours { fill: #4493f8 } rect.product { fill: #768390 } rect.baseline { fill: #3d444d }
  text.ours { fill: #6cb6ff }
}
"""

SHORT_NAMES = {
    append.PUBLISH.name: OURS,
    append.CAPTURE.name: OURS,
    append.PLAIN_INSERT.name: "plain insert",
    append.PLAIN_TRIGGER.name: "PL/pgSQL trigger",
    append.PGQ_INSERT.name: "PgQ",
    append.PGQ_TRIGGER.name: "PgQ",
    "hand-written poller, 2 processes": "poller, 2 processes",
    "`SKIP LOCKED` loop, one session": "SKIP LOCKED loop",
    "`SKIP LOCKED` loop, a session for each executor": "SKIP LOCKED loops",
}

Bar = tuple[str, Role, float]


@dataclass
class Panel:
    title: str
    part: str
    figure: str
    unit: str
    leave_out: Sequence[str] = ()

    @property
    def is_rate(self) -> bool:
        return self.figure.endswith("/s")

    def bars(self, rows: Rows) -> list[Bar]:
        """The best comes first."""
        bars = [
            (SHORT_NAMES.get(name, name), row.role, row.median[self.figure])
            for name, row in rows.items()
            if name not in self.leave_out
        ]
        return sorted(bars, key=lambda bar: bar[2], reverse=self.is_rate)


CALLS = [method.name for method in append.METHODS if method.then]
TRIGGERS = [method.name for method in append.METHODS if not method.then]
NO_CALLS = [*TRIGGERS, append.IDLE_CALL.name]

PANELS = [
    Panel(POST, "relay", "messages/s", "messages a second", [BATCHES, *NO_POST]),
    Panel("Commit to arrival", "latency", "p50 ms", "median milliseconds"),
    Panel("Writers and relay together", "sustained", "messages/s", "messages a second"),
    Panel("Handled in the database", "handler", "messages/s", "messages a second"),
    Panel("Publishing a message", "append", "µs a transaction", "µs added to a write", NO_CALLS),
    Panel("Capturing a row", "append", "µs a transaction", "µs added to a write", CALLS),
    Panel("A saga of six local steps", "saga-local", "sagas/s", "sagas a second"),
    Panel("A saga of six steps over HTTP", "saga-http", "sagas/s", "sagas a second"),
]


def text(x: float, y: float, style: str, content: str, anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, style: str, radius: int = 3) -> str:
    size = f'width="{width:.1f}" height="{height}" rx="{radius}"'
    return f'<rect x="{x}" y="{y}" {size} class="{style}"/>'


def draw_panel(x: int, y: int, panel: Panel, bars: list[Bar]) -> list[str]:
    """Bars start at zero, and the scale is linear."""
    note = f"{panel.unit}; {'more' if panel.is_rate else 'less'} is better"
    shapes = [text(x, y + 16, "title", panel.title), text(x, y + 34, "note", note)]
    longest = max(abs(value) for _, _, value in bars) or 1
    left, top = x + LABEL - 24, y + HEADING - 3
    for n, (name, role, value) in enumerate(bars):
        width = max(2, (x + PANEL - VALUE - left) * value / longest)
        line = top + n * LINE
        shapes += [
            text(left - 10, line + 16, role, name, "end"),
            box(left, line + 3, width, 17, role),
            text(left + width + 7, line + 16, role, number(value)),
        ]
    return [*shapes, f'<path d="M{left} {top}v{len(bars) * LINE}" class="axis"/>']


def draw(parts: Mapping[str, Rows], hardware: str) -> str:
    panels = [(panel, bars) for panel in PANELS if (bars := panel.bars(parts.get(panel.part, {})))]
    shapes, y = [], MARGIN - 4
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, (panel, bars) in enumerate(pair):
            shapes += draw_panel(MARGIN + column * (PANEL + GUTTER), y, panel, bars)
        y += HEADING + LINE * max(len(bars) for _, bars in pair) + 18

    shapes.append(f'<path d="M{MARGIN} {y}H{WIDTH - MARGIN}" class="axis"/>')
    legend = {"ours": OURS, "product": "other products", "baseline": "written by hand"}
    for n, (role, name) in enumerate(legend.items()):
        x = MARGIN + 122 * n
        shapes += [box(x, y + 15, 11, 11, role), text(x + 17, y + 25, "note", name)]
    shapes.append(text(WIDTH - MARGIN, y + 25, "note", hardware, "end"))

    height = y + 44
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{OURS} beside its peers</title><style>{STYLE}</style>",
            box(0.5, 0.5, WIDTH - 1, height - 1, "card", 10),
            *shapes,
            "</svg>\n",
        ]
    )
