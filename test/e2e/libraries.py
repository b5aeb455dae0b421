"""Small libraries in C that a test puts into its server."""

from pathlib import Path

from devcluster import ROOT
from devcluster.installation import run


def build_library(installation, name):
    library = installation.make_directory(name) / f"{name}.so"
    headers = run([installation.pg_config, "--includedir-server"])
    source = Path(__file__).with_name(f"{name}.c")
    includes = ["-I", headers, "-idirafter", ROOT / "scripts/include"]
    run(["cc", "-shared", "-fPIC", *includes, "-o", library, source, "-ldl"])
    installation.hand_over(library.parent)
    return library
