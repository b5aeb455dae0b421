"""What a database has of the extension, in a form that compares with another's."""

import difflib
import re

# With --binary-upgrade, pg_dump spells out each member of an extension, with its comment, its
# dropped columns, and which of its privileges are the extension's own and so are never dumped.
ENTRY = re.compile(r"^-- Name: (.*)\n--\n", re.M)
ACCIDENTAL = re.compile(
    r"^(--|\\unrestrict|$)|relfrozenxid|WHERE oid = '\d+'"
    r"|binary_upgrade_(set_next|set_missing_value|create_empty_extension)"
)

DUMPED = """
SELECT rel::regclass::text, condition
FROM pg_extension, unnest(extconfig, extcondition) AS dumped (rel, condition)
WHERE extname = 'outbox_saga' ORDER BY 1
"""


def privileges(lines):
    """The order in which roles got their grants means nothing."""
    marked, initial = [], False
    for line in lines:
        if "set_record_init_privs" in line:
            initial = "true" in line
        else:
            marked.append(f"initially {line}" if initial else line)
    return sorted(marked)


def objects(db):
    """Maps each object outside the schema "public" to the lines that define it."""
    dump = db.server.run("pg_dump", "--binary-upgrade", "--schema-only", dbname=db.name)
    _, *parts = ENTRY.split(dump)
    found = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if "; Schema: public;" not in name and "Type: SEQUENCE SET" not in name:
            lines = [line for line in text.splitlines() if not ACCIDENTAL.search(line)]
            found.setdefault(name, []).extend(privileges(lines) if "Type: ACL" in name else lines)
    for name, condition in db.sql(DUMPED):
        found[f"{name}; registered for dumps"] = [repr(condition)]
    return found


def differences(fresh, updated):
    """Maps the name of each object that differs to a diff."""
    return {
        name: "\n".join(difflib.ndiff(fresh.get(name, []), updated.get(name, [])))
        for name in fresh | updated
        if fresh.get(name) != updated.get(name)
    }


def contents(db):
    """The rows of each table and sequence that is dumped."""
    query = "SELECT to_jsonb(r) FROM (SELECT * FROM {}) r"
    return {name: db.column(query.format(name)) for name, _ in db.sql(DUMPED)}


def assert_rows_kept(before, after):
    """Columns may come and go, but those that stay have kept their values."""
    for name, old in before.items():
        new = after[name]
        columns = [column for column in (old and old[0]) if new and column in new[0]]

        def values(rows, columns=columns):
            return sorted(repr([row[column] for column in columns]) for row in rows)

        assert values(new) == values(old), name
