"""Capturing the live feeds, under `record` or `up`: for each a recorder's process, and threads that load."""

import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO, cast

import psycopg
from filelock import FileLock, Timeout

from marketdata_assets.ingest.live.segments import recording_folder
from marketdata_assets.loader import connected_loader
from marketdata_assets.operations.capture.loading import LiveLoader
from marketdata_assets.operations.capture.upkeep import Upkeep
from resources.core.errors import MarketdataError, UsageError
from resources.postgres.database import Database
from resources.providers.registry import open_provider
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.ledger import now_ns

_RESTART_SECONDS = 2  # at the soonest, so that one which cannot start does not spin
_STOP_SECONDS = 8


class RecordingAlreadyError(UsageError):
    """Another process captures this feed."""


class Capture:
    """Of one feed, from when it is made until it is closed. Call `poll` every so often."""

    def __init__(
        self, settings: Settings, database: Database, feed: Feed, say: Callable[[str], None]
    ) -> None:
        self.feed, self._settings, self._database = feed, settings, database
        self._say = lambda text: say(f"{feed.name}: {text}")
        self._stopping, self._held = threading.Event(), ExitStack()
        try:
            lock = FileLock(recording_folder(settings.home, feed.name) / "loader.lock", thread_local=False)
            self._held.enter_context(lock.acquire(timeout=0))
        except Timeout:
            raise RecordingAlreadyError(
                f"{feed.name} is being recorded already, by `marketdata up` or `marketdata record`."
            ) from None
        self._start_recorder()
        provider = open_provider(settings, database, feed, now_ns, shares_limits=False)
        stream = self._held.enter_context(closing(provider)).stream()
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
            self._loading.join()
            with connected_loader(self._settings, self._database, self.feed) as loader:
                self._upkeep.review(loader, 0)
                record_store(loader.connection, self.feed).tidy(now_ns())


class Captures:
    """Those of a project's live feeds. One whose settings stay the same is never interrupted."""

    def __init__(self, database: Database, say: Callable[[str], None]) -> None:
        self._database, self._say, self._running = database, say, dict[str, Capture]()

    def keep(self, settings: Settings, names: Sequence[str] | None = None) -> None:
        """Those of these that are live, by default all. One that another process has is refused last."""
        feeds = [feed for feed in settings.select(names) if feed.live]
        self._close([name for name, capture in self._running.items() if capture.feed not in feeds])
        refusal = None
        for feed in feeds:
            try:
                if feed.name not in self._running:
                    self._running[feed.name] = Capture(settings, self._database, feed, self._say)
                self._running[feed.name].poll()
            except RecordingAlreadyError as error:
                refusal = error
        if refusal:
            raise refusal

    def close(self) -> None:
        self._close(list(self._running))

    def _close(self, names: Sequence[str]) -> None:
        for name in names:
            self._running[name].stop_recording()
        for name in names:
            self._running.pop(name).close()
