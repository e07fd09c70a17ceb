"""Real PostgreSQL for every test: one private server for each test process, and a fresh database per test."""

import json
import shlex
import shutil
import signal
import sys
import tempfile
import uuid
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import settings
from psycopg.conninfo import conninfo_to_dict

from marketdata_assets.cli import main
from resources.postgres.database import Database
from tests.project import Project, clear_environment

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"

clear_environment()
# Under `make test &` it is ignored, and the servers that tests start would inherit that and not stop.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    if not (SAMPLES / "manifest.json").exists():
        pytest.skip(f"the real vendor files are not in {SAMPLES}")
    return SAMPLES


@pytest.fixture(scope="session")
def manifest(samples):
    return {entry["path"]: entry for entry in json.loads((samples / "manifest.json").read_text())}


@pytest.fixture(scope="session")
def server():
    """An administrator's connection to a server that has the database `migrated`, to be cloned."""
    home = Path(tempfile.mkdtemp(prefix="marketdata-tests-", dir="/tmp"))
    private = Database(home)
    try:
        with private.connect(migrated=False) as admin:
            admin.execute("ALTER SYSTEM SET fsync = off")
            admin.execute("SELECT pg_reload_conf()")
            admin.execute("CREATE DATABASE migrated")
            Database(home, private.url().replace("/postgres?", "/migrated?")).open().close()
            yield admin, private.url()
    finally:
        private.server.stop()
        shutil.rmtree(home)


@pytest.fixture(scope="session")
def new_database(server):
    """Makes a database, empty or migrated, and gives its URL."""
    admin, url = server

    def make(template="migrated"):
        name = f"test_{uuid.uuid4().hex}"
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return url.replace("/postgres?", f"/{name}?")

    return make


@pytest.fixture
def project(tmp_path, server, new_database, monkeypatch):
    """An empty project folder with a database of its own, which the environment points at."""
    made = Project(tmp_path, new_database())
    for name, value in made.variables.items():
        monkeypatch.setenv(name, value)
    yield made
    server[0].execute(f"DROP DATABASE {conninfo_to_dict(made.database.url())['dbname']} WITH (FORCE)")


Done = namedtuple("Done", "out err")


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line, in this process."""

    def command(line, expect=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["marketdata", *shlex.split(line.removeprefix("marketdata "))])
        with pytest.raises(SystemExit) as exit:
            main()
        done = Done(*capsys.readouterr())
        assert exit.value.code == expect, done
        return done

    return command


@pytest.fixture(scope="session")
def s3():
    """An S3 server on loopback, which the environment points at. With keys given, nothing looks for others."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield s3fs.S3FileSystem(use_listings_cache=False)
    server.stop()
