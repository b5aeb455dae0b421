"""Source trees of other versions: those that were released, and a next one that is made up."""

import re
import shutil

from devcluster import ROOT, VERSION
from devcluster.installation import run

NEXT = f"{VERSION}.next"

RELEASES = dict(
    line.split()
    for line in (ROOT / "updates/releases").read_text().splitlines()
    if line.strip() and not line.startswith("#")
)

# What the next version adds to the install script.
ADDITIONS = """
ALTER TABLE saga.served ADD first int DEFAULT 1, ADD second int;
CREATE TABLE outbox.remark (id int PRIMARY KEY, remark text);
CREATE INDEX remark_text ON outbox.remark (remark);
SELECT pg_catalog.pg_extension_config_dump('outbox.remark', '');
CREATE FUNCTION outbox.remarks() RETURNS bigint LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS 'SELECT count(*) FROM outbox.remark';
COMMENT ON FUNCTION outbox.remarks IS 'Counts remarks.';
"""
REVOCATIONS = """
REVOKE ALL ON outbox.remark FROM PUBLIC;
REVOKE ALL ON FUNCTION outbox.remarks FROM PUBLIC;
"""


def released(version, directory):
    archive = directory / "source.tar"
    run(["git", "archive", f"--output={archive}", RELEASES[version]], cwd=ROOT)
    run(["tar", "-xf", archive], cwd=directory)
    return directory


def replaced(text, old, new):
    assert text.count(old) == 1, old
    return text.replace(old, new)


def edit(path, old, new):
    path.write_text(replaced(path.read_text(), old, new))


def made_up(directory):
    """A copy of the checkout with its object files, so that little has to be compiled."""
    for name in ("src", "scripts", "updates"):
        shutil.copytree(ROOT / name, directory / name)
    (directory / "build").mkdir()
    for name in ("Makefile", "outbox_saga.control", "build/pg_config.out"):
        shutil.copy2(ROOT / name, directory / name)
    for name in ("test", ".ci"):
        (directory / name).mkdir()

    edit(directory / "outbox_saga.control", f"'{VERSION}'", f"'{NEXT}'")
    (directory / "src/admin/remarks.sql").write_text(ADDITIONS)
    abilities = directory / "src/admin/allow.sql"
    edit(abilities, "('monitor', '{", "('monitor', '{outbox.remarks, ")

    def definition(name):
        return re.search(rf"FUNCTION {name}\(.*?^\$\$;\n", abilities.read_text(), re.M | re.S)[0]

    # A routine that is dropped and made again loses its grants.
    comment = re.search(r"COMMENT ON FUNCTION outbox.disallow .*?';\n", abilities.read_text(), re.S)
    (directory / f"updates/outbox_saga--{VERSION}--{NEXT}.sql").write_text(
        f"{ADDITIONS}{REVOCATIONS}CREATE OR REPLACE {definition('outbox._ability_objects')}"
        f"DROP FUNCTION outbox.disallow; CREATE {definition('outbox.disallow')}{comment[0]}"
        "REVOKE ALL ON FUNCTION outbox.disallow FROM PUBLIC;\n"
    )
    return directory
