"""The pages of the manual: their code blocks, links and headings."""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]

FENCE = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*) -->\n+)? *```(?P<language>\w*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    mark: str  # the comment before it, if any
    language: str
    line: int
    text: str


def blocks(page):
    text = page.read_text()
    return [
        Block(
            m["mark"] or "", m["language"], text.count("\n", 0, m.start("text")), dedent(m["text"])
        )
        for m in FENCE.finditer(text)
    ]


def script(page):
    """The SQL that is to be run, with each line at its number in the page."""
    text = ""
    for block in blocks(page):
        if block.language.lower() == "sql" and not re.fullmatch(r"not run: .+", block.mark):
            text += "\n" * (block.line - text.count("\n")) + block.text
    return text


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    """The targets of the links and images that stay within the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
