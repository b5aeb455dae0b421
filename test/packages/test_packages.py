"""Installed outside the checkout from each kind of package, the extension does its main job.

The packages are made of the last commit.
"""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from devcluster import ROOT, VERSION, Installation
from devcluster.installation import run
from harness import Server
from webhooks import SECRET, publish, subscribe

pytestmark = pytest.mark.timeout(900)

DRIVERS = {"kafka": "librdkafka", "rabbitmq": "librabbitmq"}

SAGA = """
CREATE TABLE done (turn serial, what text);
CREATE PROCEDURE place(jsonb) LANGUAGE sql AS $$ INSERT INTO public.done (what) VALUES ('place') $$;
CREATE PROCEDURE undo(jsonb) LANGUAGE sql AS $$ INSERT INTO public.done (what) VALUES ('undo') $$;
CREATE PROCEDURE charge(jsonb) LANGUAGE plpgsql AS $$ BEGIN RAISE 'card declined'; END $$;
SELECT saga.define('checkout', ARRAY[
    saga.step('place', saga.call('place'), compensation => saga.call('undo')),
    saga.step('charge', saga.call('charge'), pivot => true)]);
"""


def assert_does_its_job(installation, receiver):
    with Server(installation, {"fsync": False}) as server:
        db = server.create_database()
        subscribe(db, receiver.url, secret=SECRET)
        publish(db, {"order": 7})
        (request,) = receiver.wait_for(1)
        assert Webhook(SECRET).verify(request.body, dict(request.headers))["data"] == {"order": 7}

        db.sql(SAGA)
        instance = db.one("SELECT saga.start('checkout', '{}')")
        assert db.one("SELECT saga.wait(%s, '60 s')", [instance]) == "compensated"
        assert db.column("SELECT what FROM done ORDER BY turn") == ["place", "undo"]

        # Each of these loads its driver, and connects to nothing.
        assert db.one("SELECT (outbox.kafka('127.0.0.1:9')).kind") == "kafka"
        url = "amqp://user:password@127.0.0.1:9"
        assert db.one("SELECT (outbox.rabbitmq(%s, 'events')).kind", [url]) == "rabbitmq"
        assert server.crashes() == []


def clone(directory):
    run(["git", "clone", "--quiet", ROOT.as_uri(), directory])
    return directory


def test_clone(tmp_path, receiver):
    with Installation(source=clone(tmp_path)) as installation:
        assert_does_its_job(installation, receiver)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    run(["make", "dist"], cwd=ROOT)
    directory = tmp_path_factory.mktemp("archive")
    with zipfile.ZipFile(ROOT / f"build/outbox_saga-{VERSION}.zip") as archive:
        archive.extractall(directory)
    (source,) = directory.iterdir()
    return source


def test_archive(unpacked, receiver):
    with Installation(source=unpacked) as installation:
        assert_does_its_job(installation, receiver)


def test_metadata_has_what_pgxn_requires(unpacked):
    meta = json.loads((unpacked / "META.json").read_text())
    for field in ("abstract", "license", "maintainer"):
        assert meta[field]
    assert meta["meta-spec"]["version"] == "1.0.0"
    assert re.fullmatch(r"\d+\.\d+\.\d+", meta["version"])
    assert unpacked.name == f"{meta['name']}-{meta['version']}"
    for field in ("file", "docfile"):
        assert (unpacked / meta["provides"]["outbox_saga"][field]).is_file()


def test_every_file_names_the_same_version(unpacked):
    meta = json.loads((unpacked / "META.json").read_text())
    assert meta["version"] == meta["provides"]["outbox_saga"]["version"] == VERSION
    assert run(["dpkg-parsechangelog", "-SVersion"], cwd=unpacked).startswith(f"{VERSION}-")
    assert re.search(r"^## (\S+)", (unpacked / "CHANGELOG.md").read_text(), re.M)[1] == VERSION


def docker_steps():
    """The Dockerfile's RUN commands: build the packages, install them, set the preload."""
    return re.findall(r"^RUN (.*)", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), re.M)


@pytest.fixture(scope="module")
def major():
    return Path(run([os.environ.get("PG_CONFIG", "pg_config"), "--bindir"])).parent.name


@pytest.fixture(scope="module")
def debs(tmp_path_factory, major):
    """The directory that "make deb" fills, when the Dockerfile's first stage runs it."""
    context = clone(tmp_path_factory.mktemp("context"))
    for pattern in (context / ".dockerignore").read_text().split():
        for path in context.glob(pattern):
            shutil.rmtree(path)
    build, _, _ = docker_steps()
    run(["sh", "-c", build], cwd=context, env=os.environ | {"PG_MAJOR": major})
    return context / "build/deb"


class Unpacked(Installation):
    """Its source is a directory of Debian packages."""

    def install(self, source):
        for package in source.glob("*.deb"):
            run(["dpkg-deb", "--extract", package, self.prefix])


def test_debian_packages(debs, receiver):
    with Unpacked(source=debs) as installation:
        assert_does_its_job(installation, receiver)


def test_debian_package_has_the_files_that_its_manual_has_users_run(debs, major):
    with Unpacked(source=debs) as installation:
        manual = installation.prefix / f"usr/share/doc/postgresql-{major}-outbox-saga"
        for name in ("examples/receiver.py", "monitoring/alerts.yml", "monitoring/dashboard.json"):
            assert (manual / name).read_bytes() == (ROOT / name).read_bytes()


@pytest.mark.parametrize(("driver", "library"), DRIVERS.items())
def test_only_a_drivers_package_depends_on_its_library(debs, major, driver, library):
    def depends(suffix):
        (package,) = debs.glob(f"postgresql-{major}-outbox-saga{suffix}_*.deb")
        return run(["dpkg-deb", "--field", package, "Depends"])

    assert library in depends(f"-{driver}")
    assert library not in depends("")
    assert f"postgresql-{major}" in depends("").split(", ")


def test_image_can_install_the_packages(debs):
    _, install, _ = docker_steps()
    arguments = re.search(r"apt-get (install [^&]*)", install)[1].replace("/deb/", "./")
    plan = run(["sh", "-c", f"apt-get --simulate {arguments}"], cwd=debs)
    assert len(re.findall(r"^Inst postgresql-\d+-outbox-saga", plan, re.M)) == 1 + len(DRIVERS)


def test_image_preloads_the_library_in_a_new_cluster(debs, major):
    _, _, preload = docker_steps()
    with Unpacked(source=debs) as installation:
        # It is a link to the system's file, which must stay as it is.
        sample = installation.prefix / f"usr/share/postgresql/{major}/postgresql.conf.sample"
        original = sample.readlink()
        sample.unlink()
        shutil.copy(original, sample)
        assert preload.endswith('>>"/usr/share/postgresql/$PG_MAJOR/postgresql.conf.sample"')
        command = preload.replace("/usr/", f"{installation.prefix}/usr/")
        run(["sh", "-c", command], env={"PG_MAJOR": major})

        setting = ("-D", installation.empty_cluster, "-C", "shared_preload_libraries")
        assert installation.run("postgres", *setting) == "outbox_saga"
