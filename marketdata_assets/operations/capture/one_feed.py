"""Capturing one live feed: a recorder's process, and threads that load, repair and tidy."""

import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import IO, cast

import psycopg

from marketdata_assets.ingest.live.reading import start_afresh_if_changed
from marketdata_assets.ingest.live.segments import recording_folder
from marketdata_assets.loader import connected_loader
from marketdata_assets.operations.capture.holders import sole_loader
from marketdata_assets.operations.capture.loading import LiveLoader
from marketdata_assets.operations.capture.upkeep import Upkeep
from resources.core.errors import MarketdataError, ProviderError
from resources.core.redaction import redacted
from resources.postgres.database import Database
from resources.providers.registry import open_provider
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.ledger import now_ns

_RESTART_SECONDS = 2  # at the soonest, so that one which cannot start does not spin
_STOP_SECONDS, _LAST_LOAD_SECONDS = 8, 60


class Capture:
    """Of one feed, from when it is made until it is closed. Call `poll` every so often."""

    def __init__(
        self, settings: Settings, database: Database, feed: Feed, say: Callable[[str], None]
    ) -> None:
        self.feed, self._settings, self._database = feed, settings, database
        self._say = lambda text: say(f"{feed.name}: {text}")
        self._stopping = threading.Event()
        with ExitStack() as held:
            held.enter_context(sole_loader(settings.home, feed.name))
            provider = open_provider(settings, database, feed, now_ns, shares_limits=False)
            try:
                stream = held.enter_context(closing(provider)).stream()
            except Exception as error:
                raise ProviderError(redacted(f"{feed.name} has no stream: {error!r}")) from error
            start_afresh_if_changed(recording_folder(settings.home, feed.name), feed)
            self._held = held.pop_all()
        self._start_recorder()
        self._upkeep = Upkeep(settings, database, feed, self._say)
        self._loading = self._in_thread(LiveLoader(settings, database, stream, self._say).run)
        self._in_thread(self._upkeep.keep_repairing)
        self._in_thread(self._upkeep.keep_tidying)

    def _in_thread(self, work: Callable[[threading.Event], None]) -> threading.Thread:
        thread = threading.Thread(target=work, args=[self._stopping], daemon=True)
        thread.start()
        return thread

    def _start_recorder(self) -> None:
        command = [sys.executable, "-P", "-m", "marketdata_assets.operations.capture.recorder"]
        self._recorder, self._started_at = subprocess.Popen(command, stdin=subprocess.PIPE), time.monotonic()
        with suppress(OSError):  # it has died, which `poll` finds
            for part in (str(self._settings.folder), (self._settings, self.feed)):
                pickle.dump(part, self._to_recorder)
            self._to_recorder.flush()

    @property
    def _to_recorder(self) -> IO[bytes]:
        return cast(IO[bytes], self._recorder.stdin)

    def poll(self) -> None:
        if self._recorder.poll() is not None and time.monotonic() > self._started_at + _RESTART_SECONDS:
            self._say("The recorder died, and is started again.")
            self.stop_recording()
            self._start_recorder()

    def stop_recording(self) -> None:
        with suppress(OSError):
            self._to_recorder.close()

    def close(self) -> None:
        """What cannot be stored now waits in its segments for the next start."""
        self.stop_recording()
        with suppress(subprocess.TimeoutExpired):
            self._recorder.wait(_STOP_SECONDS)
        self._recorder.kill()
        self._recorder.wait()
        self._stopping.set()
        with self._held, suppress(MarketdataError, psycopg.Error, OSError):
            self._loading.join(_LAST_LOAD_SECONDS)
            with connected_loader(self._settings, self._database, self.feed) as loader:
                self._upkeep.review(loader, 0)
                record_store(loader.connection, self.feed).tidy(now_ns())
