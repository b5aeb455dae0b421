"""docs/reference.md has all that is public, as the catalog has it, and nothing else."""

import itertools
import re

import pytest

from pages import PAGES, ROOT

ABILITIES = ["publish", "consume", "saga", "monitor"]
OURS = "ANY ('{outbox, inbox, saga}'::regnamespace[])"
ROUTINES = """
    SELECT pronamespace::regnamespace || '.' || proname AS name, oid, proargnames AS arguments,
           format('(%s) %s', pg_get_function_arguments(oid), pg_get_function_result(oid)) AS shape
    FROM pg_proc"""
RELATIONS = """
    SELECT oid::regclass::text AS name, oid,
           ARRAY(SELECT attname || ' ' || atttypid::regtype FROM pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum) AS columns
    FROM pg_class c"""

numbers = itertools.count()


def rows(heading):
    """The cells, without their links and backquotes, of each table with this first heading."""
    text = (ROOT / "docs/reference.md").read_text()
    text = re.sub(r"\[(`[^`]+`)\]\([^)]+\)", r"\1", text).replace("`", "")
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in "".join(tables).splitlines()]


def declared(db, signature):
    """Has the server parse a signature of the reference's."""
    name, arguments, result = re.fullmatch(r"([\w.]+)(\(.*?\))(?: → (.+))?", signature).groups()
    kind, returns = ("FUNCTION", f"RETURNS {result}") if result else ("PROCEDURE", "")
    copy = f"copy_{next(numbers)}"
    db.sql(f"CREATE {kind} {copy}{arguments} {returns} LANGUAGE plpgsql AS 'BEGIN END'")
    return db.dicts(f"{ROUTINES} WHERE proname = '{copy}'")[0] | {"name": name}


def describes(documented, actual):
    """For "anycompatible", the reference gives the type that is meant."""
    shape = re.sub(r"anycompatible(array)?", r"[\\w\\[\\]]+", re.escape(actual["shape"]))
    return documented["name"] == actual["name"] and re.fullmatch(shape, documented["shape"])


@pytest.fixture
def routines(db):
    return db.dicts(f"{ROUTINES} WHERE pronamespace = {OURS} AND proname !~ '^_'")


def test_every_routine_is_there_with_all_its_arguments(db, routines):
    def calls(routines):
        return {(routine["name"], *(routine["arguments"] or [])) for routine in routines}

    assert calls(declared(db, row[0]) for row in rows("Routine")) == calls(routines)


def test_types_and_defaults_are_those_of_an_overload(db, routines):
    documented = [declared(db, row[0]) for row in rows("Routine")]
    assert [d for d in documented if not any(describes(d, actual) for actual in routines)] == []


@pytest.mark.parametrize(("heading", "kind"), [("View", "v"), ("Type", "c")])
def test_every_view_and_type_is_there_with_all_its_columns(db, heading, kind):
    def columns(text):
        copy = f"copy_{next(numbers)}"
        db.sql(f"CREATE TYPE {copy} AS ({text})")
        return db.dicts(f"{RELATIONS} WHERE relname = '{copy}'")[0]["columns"]

    public = f"relnamespace = {OURS} AND relkind = '{kind}' AND relname !~ '^_'"
    actual = {row["name"]: row["columns"] for row in db.dicts(f"{RELATIONS} WHERE {public}")}
    assert {row[0]: columns(row[1]) for row in rows(heading)} == actual


def test_no_other_kind_of_type_is_public(db):
    others = f"typnamespace = {OURS} AND typrelid = 0 AND typcategory <> 'A' AND typname !~ '^_'"
    assert db.column(f"SELECT typname FROM pg_type WHERE {others}") == []


def test_abilities_are_those_that_give_the_privilege(db, routines):
    for ability in ABILITIES:
        db.sql(f"CREATE ROLE {ability}; SELECT outbox.allow('{ability}', '{ability}')")

    def holders(check, target):
        query = f"SELECT role FROM unnest(%s::text[]) role WHERE {check}"
        return ", ".join(db.column(query, [ABILITIES, target])) or "admin"

    oids = {routine["name"]: routine["oid"] for routine in routines}
    for signature, _, abilities in rows("Routine"):
        oid = oids[signature.partition("(")[0]]
        assert abilities == holders("has_function_privilege(role, %s::oid, 'EXECUTE')", oid), (
            signature
        )
    for name, _, _, abilities in rows("View"):
        whole = holders("has_table_privilege(role, %s::text, 'SELECT')", name)
        in_part = """has_any_column_privilege(role, view, 'SELECT')
                     AND NOT has_table_privilege(role, view, 'SELECT')"""
        partial = holders(f"(SELECT {in_part} FROM CAST(%s AS text) view)", name)
        assert abilities == (whole if partial == "admin" else f"{whole}; {partial} in part"), name


def test_every_setting_is_there_with_its_default(db):
    actual = db.sql("""
        SELECT name, coalesce(nullif(current_setting(name), ''), 'none'),
               CASE context WHEN 'sighup' THEN 'reload' WHEN 'user' THEN 'anyone' ELSE context END
        FROM pg_settings WHERE starts_with(name, 'outbox_saga.')""")
    assert sorted(tuple(row[:3]) for row in rows("Setting")) == sorted(actual)


def test_no_page_names_a_routine_or_setting_that_does_not_exist(db):
    known = {row["name"] for row in db.dicts(f"{ROUTINES} WHERE pronamespace = {OURS}")}
    known |= set(db.column("SELECT name FROM pg_settings"))
    known |= {f"outbox_saga.{suffix}" for suffix in ("c", "control", "git", "so", "sql")}
    names = re.compile(r"(?<![\w.])(?:(?:outbox|inbox|saga)\.\w+(?=\()|outbox_saga\.[a-z]\w*)")
    mentions = {(page.name, name) for page in PAGES for name in names.findall(page.read_text())}
    assert {(page, name) for page, name in mentions if name not in known} == set()


def test_every_public_object_has_a_comment(db):
    members = db.sql(r"""
        SELECT o.identity, obj_description(d.objid, d.classid::regclass::name)
        FROM pg_depend d
        JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'outbox_saga'
        CROSS JOIN pg_identify_object(d.classid, d.objid, 0) o
        WHERE d.deptype = 'e' AND o.identity !~ '^\w+\._|\[\]$'
          AND o.type IN ('schema', 'function', 'procedure', 'view', 'type')
          AND NOT EXISTS (SELECT FROM pg_class c WHERE c.reltype = d.objid AND c.relkind <> 'c')""")
    assert len(members) > len(rows("Routine"))
    assert [name for name, comment in members if not comment] == []
