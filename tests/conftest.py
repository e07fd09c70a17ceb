"""Real PostgreSQL for every test: one private server for each test process, and a fresh database per test."""

import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import tomllib
import uuid
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import settings
from psycopg.conninfo import conninfo_to_dict

from marketdata_assets.cli import main
from marketdata_assets.onboarding.add.command import add_feeds
from resources.postgres.database import Database
from resources.readers.options import ReadRequest
from tests.project import Project, clear_environment
from tests.s3 import server as s3_server

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"

clear_environment()
# Under `make test &` it is ignored, and the servers that tests start would inherit that and not stop.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize="SOAK_SEED" not in os.environ, deadline=None, database=None)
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


@pytest.fixture
def save(tmp_path):
    """Writes a file that has long been at rest."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        os.utime(path, (1e9, 1e9))
        return path

    return write


@pytest.fixture
def add(project, monkeypatch):
    """Gives the feeds' tables as `add` leaves them, and keeps what it printed as `add.printed`."""
    monkeypatch.chdir(project.folder)

    def run(*paths, name=None, symbol=None):
        run.printed = add_feeds(list(map(str, paths)), ReadRequest(), {}, name=name, symbol=symbol)
        return tomllib.loads(project.file.read_text())["feeds"]

    return run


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
def swift():
    if s3_server.ABSENT:
        pytest.skip(s3_server.ABSENT)
    with s3_server.swift() as server:
        yield server


@pytest.fixture(scope="session")
def moto():
    """A stand-in for what Swift lacks: Amazon's conditional writes."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield s3_server.Server(None, server.get_host_and_port()[1])
    server.stop()


@pytest.fixture
def s3(request, monkeypatch):
    """A client of the S3 server on loopback, which the environment points at. It is Swift, unless told."""
    from resources.core.s3 import BoundedS3

    for name, value in request.getfixturevalue(getattr(request, "param", "swift")).variables.items():
        monkeypatch.setenv(name, value)
    BoundedS3.clear_instance_cache()
    return BoundedS3(use_listings_cache=False)


@pytest.fixture(scope="session")
def yfinance_on_loopback(tmp_path_factory):
    """yfinance has hosts of its own for cookies and consent. A request for any of them fails unsent."""
    import yfinance
    from curl_cffi.requests import Session

    send = Session.request

    def guarded(session, method, url, *arguments, **options):
        if not url.startswith("http://127.0.0.1:"):
            pytest.fail(f"yfinance asked for {url}")
        return send(session, method, url, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "request", guarded)
        yfinance.set_tz_cache_location(
            str(tmp_path_factory.mktemp("yfinance"))
        )  # which holds its cookies too
        yield
