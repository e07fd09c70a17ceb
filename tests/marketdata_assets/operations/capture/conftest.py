import asyncio
import subprocess
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import tomlkit

from marketdata_assets.ingest.live import connections
from marketdata_assets.ingest.live.recorder import Recorder
from marketdata_assets.ingest.live.segments import recording_folder
from marketdata_assets.loader import connected_loader
from marketdata_assets.operations.capture.loading import LiveLoader
from marketdata_assets.operations.capture.upkeep import Upkeep
from resources.providers.registry import open_provider
from resources.store.ledger import now_ns
from tests.project import COMMAND
from tests.resources.providers.fake_streams import FakeStreams, until


@pytest.fixture
def venue(project):
    """`venue.feeds(name={…})` writes live feeds of it."""

    def feeds(**tables):
        usual = {"provider": "binance", "market": "spot", "symbols": list(fake.symbols), "live": True}
        usual |= {
            "start": datetime.now(UTC).date() - timedelta(1),
            "base_url": fake.url,
            "stream_url": fake.stream_url,
        }
        tables = {
            name: {k: v for k, v in (usual | own).items() if v is not None} for name, own in tables.items()
        }
        project.configure(tomlkit.dumps({"feeds": tables, "storage": {"min_free": "1MB"}}))

    with closing(FakeStreams("BTCUSDT", "ETHUSDT")) as fake:
        fake.feeds = feeds
        yield fake


@contextmanager
def recording(project, *arguments, **environment):
    """The real command. What it said is in `record.log`."""
    with (project.folder / "record.log").open("ab") as log:
        options = {"cwd": project.folder, "env": project.environment(**environment), "stderr": log}
        with subprocess.Popen([COMMAND, "record", *arguments], **options) as process:
            try:
                yield process
            finally:
                process.terminate()
    assert "Traceback" not in (said := (project.folder / "record.log").read_text()), said


class Desk:
    """One feed's recorder in a thread, and its loader and upkeep, which the test calls by hand."""

    def __init__(self, project, name, **stream_settings):
        self.project, self.said, settings = project, [], project.settings
        self.feed, self._stopping = settings.feed(name), threading.Event()
        self.folder = recording_folder(settings.home, name)
        self._provider = open_provider(settings, project.database, self.feed, now_ns, shares_limits=False)
        vars(stream := self._provider.stream()).update(stream_settings)
        recorder = Recorder(stream, self.folder, self.said.append)
        self._thread = threading.Thread(target=asyncio.run, args=[recorder.run(self._stopping.is_set)])
        self._thread.start()
        self.loader = LiveLoader(settings, project.database, self._provider.stream(), self.said.append)
        self._upkeep = Upkeep(settings, project.database, self.feed, self.said.append)

    def load_until(self, count):
        """Until so many records were ever stored."""
        query = "SELECT coalesce(sum(inserted), 0) FROM marketdata.ledger WHERE feed = %s"
        until(lambda: not self.loader.load() and self.project.value(query, self.feed.name) >= count)

    def repair(self):
        with connected_loader(self.project.settings, self.project.database, self.feed) as loader:
            self._upkeep.repair(loader)

    def tidy(self):
        with connected_loader(self.project.settings, self.project.database, self.feed) as loader:
            self._upkeep.tidy(loader)
            self._upkeep.review(loader, 0)

    def stop_recording(self):
        self._stopping.set()
        self._thread.join()

    def stop(self):
        """What it wrote is loaded."""
        self.stop_recording()
        self.loader.run(self._stopping)

    def close(self):
        self.stop()
        self._provider.close()


@pytest.fixture
def desk(project, monkeypatch):
    monkeypatch.setattr(connections, "OVERLAP_SECONDS", 0.3)
    made = []
    yield lambda name, **settings: made.append(Desk(project, name, **settings)) or made[-1]
    for each in made:
        each.close()
