"""saga.diagram() as the real Mermaid draws it in Chromium.  Run by "make test-diagrams"."""

import html
import json
import os
import re
import string
import subprocess
from pathlib import Path

import pytest

# Draws each diagram, and replaces the page with what can be read in the pictures.
PAGE = """<!DOCTYPE html><meta charset="utf-8"><body><script src="%s"></script><script>
async function describe(source, n) {
    const box = document.body.appendChild(document.createElement("div"));
    box.innerHTML = (await mermaid.render("diagram" + n, source)).svg;
    const all = selector => [...box.querySelectorAll(selector)];
    return {
        nodes: all(".node").map(node => node.textContent),
        groups: all(".cluster").map(group => group.textContent),
        markup: all("a, img, image, code, math, .fa").length,
        edges: all(".flowchart-link").length,
        thick: all(".flowchart-link.edge-thickness-thick").length,
    };
}
(async () => {
    const pictures = [];
    for (const [n, source] of %s.entries())
        pictures.push(await describe(source, n).catch(error => ({error: error + source})));
    document.body.innerHTML = "<output></output>";
    document.body.firstChild.textContent = JSON.stringify(pictures);
})();
</script>"""

AWKWARD = [
    string.punctuation,
    'say "hi"]',
    "a; b %% c #35; &amp;",
    "%%{init: {'theme': 'dark'}}%%",
    "<img src=x> <b>bold</b><br>",
    "end",
    " padded ",
    "«quoted»",
    "subgraph x --> y",
    "direction LR",
    "click s1 call x()",
    "style a fill:#f00;",
    "`code` **bold** _slanted_ __init__ ~~gone~~",
    "1. first",
    "- item",
    "# heading",
    "www.example.com a@example.com [a](b)",
    "$$x^2$$ $$$y$$$ fa:fa-car",
    "direction\N{NO-BREAK SPACE}TB </p> *a*",
    "back\\slash \\n",
    "заказ 注文 café_é 🍕 20°",
    "ﬂ°°60¶ß ﬂ°lt¶ß",
]


def squeezed(labels):
    """What is visible of them, since the renderer chooses where lines break."""
    return sorted(re.sub(r"[\s\N{WORD JOINER}]", "", label) for label in labels)


@pytest.fixture(params=os.environ["MERMAID"].split(), ids=lambda script: Path(script).stem)
def render(request, tmp_path):
    def render(sources):
        page = tmp_path / "page.html"
        literal = json.dumps(sources).replace("<", "\\u003c")
        page.write_text(PAGE % (Path(request.param).resolve().as_uri(), literal))
        command = [
            "chromium",
            "--headless",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path / 'profile'}",
            "--virtual-time-budget=60000",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            "--dump-dom",
            page.as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        pictures = json.loads(html.unescape(re.search("<body><output>(.*)</output>", dom)[1]))
        assert [picture["error"] for picture in pictures if "error" in picture] == []
        return pictures

    return render


@pytest.fixture(autouse=True)
def routines(db):
    db.sql("""CREATE FUNCTION work(jsonb) RETURNS void LANGUAGE sql AS '';
              CREATE FUNCTION refuse(jsonb) RETURNS void LANGUAGE plpgsql
              AS $$BEGIN RAISE 'no'; END$$""")


def test_definition_and_instance_are_drawn(db, render):
    db.sql("SELECT saga.participant('cars', outbox.pull())")
    db.sql("""SELECT saga.define('trip', ARRAY[
        saga.step('book', NULL, saga.call('work')),
        saga.parallel('reserve', saga.step('hotel', saga.call('work'), saga.call('work')),
                      saga.step('car', saga.command('cars', 'hire'), only_if => '$.car')),
        saga.step('pay', saga.call('refuse'), pivot => true),
        saga.step('rest', saga.sleep('1 hour'))])""")
    with db.transaction():
        trip = db.one("SELECT saga.start('trip')")
        assert db.one("SELECT saga.run(%s)", [trip]) == "compensated"

    plain, marked = render(db.one("SELECT saga.diagram('trip'), saga.diagram('trip', %s)", [trip]))

    assert squeezed(plain["groups"]) == squeezed(["reserve", "undo reserve"])
    assert squeezed(marked["nodes"]) == squeezed(
        [
            "trip  version 1",
            "book  done by the starting transaction  compensatable, done",
            "hotel  public.work  compensatable, done",
            'car  command cars.hire  only if $."car"  compensatable, skipped',
            "pay  public.refuse  pivot, failed",
            "rest  sleep 01:00:00  retriable",
            "completed",
            "undo hotel  public.work  compensation, done",
            "undo book  public.work  compensation, done",
            "compensated",
        ]
    )
    assert (plain["edges"], plain["thick"]) == (9, 0)
    assert (marked["edges"], marked["thick"]) == (9, 6)


def test_names_stay_text(db, render):
    for name in AWKWARD:
        db.sql(
            """SELECT saga.define(%(name)s, ARRAY[saga.parallel(%(name)s,
                   saga.step(%(name)s, saga.expect(%(name)s), saga.call('work'),
                             timeout => '1 h'))])""",
            {"name": name},
        )
    pictures = render([db.one("SELECT saga.diagram(%s)", [name]) for name in AWKWARD])

    for name, picture in zip(AWKWARD, pictures, strict=True):
        assert squeezed(picture["nodes"]) == squeezed(
            [
                f"{name}  version 1",
                f"{name}  expect {name}  compensatable",
                f"undo {name}  public.work  compensation",
                "completed",
                "compensated",
            ]
        )
        assert squeezed(picture["groups"]) == squeezed([name, f"undo {name}"])
        assert picture["markup"] == 0


def test_line_break_in_a_routine_name_stays_in_its_label(db, render):
    db.sql("""CREATE FUNCTION "a\nend\n"(jsonb) RETURNS void LANGUAGE sql AS ''""")
    db.sql("""SELECT saga.define('s', ARRAY[saga.step('only', saga.call('"a\nend\n"'))])""")
    (picture,) = render([db.one("SELECT saga.diagram('s')")])
    assert 'onlypublic."aend"compensatable' in squeezed(picture["nodes"])
