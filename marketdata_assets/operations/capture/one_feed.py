"""Capturing one live feed: a recorder's process, and threads that load, repair and tidy."""

import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import IO, cast

import psycopg
from filelock import FileLock, Timeout

from marketdata_assets.ingest.live.reading import start_afresh_if_changed
from marketdata_assets.ingest.live.segments import recording_folder, segments_in
from marketdata_assets.loader import connected_loader
from marketdata_assets.operations.capture.holders import sole_loader
from marketdata_assets.operations.capture.loading import LiveLoader
from marketdata_assets.operations.capture.upkeep import Upkeep
from resources.core.errors import MarketdataError, ProviderError, UsageError
from resources.core.redaction import redacted
from resources.postgres.database import Database
from resources.providers.registry import open_provider
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.ledger import now_ns

_RESTART_SECONDS = 2  # at the soonest, so that one which cannot start does not spin
_STOP_SECONDS, _LAST_LOAD_SECONDS = 8, 60


class _Storing:
    """The threads that work under one version of the settings."""

    def __init__(
        self, settings: Settings, database: Database, feed: Feed, say: Callable[[str], None]
    ) -> None:
        self._provider = open_provider(settings, database, feed, now_ns, shares_limits=False)
        try:
            stream = self._provider.stream()
        except Exception as error:
            self._provider.close()
            raise ProviderError(redacted(f"{feed.name} has no stream: {error!r}")) from error
        self._connect = partial(connected_loader, settings, database, feed)
        self._loader = LiveLoader(settings, database, stream, say)
        self._upkeep = Upkeep(settings, database, feed, say)
        self._stopping = threading.Event()
        chores = self._loader.run, self._upkeep.keep_repairing, self._upkeep.keep_tidying
        self._threads = [threading.Thread(target=each, args=[self._stopping], daemon=True) for each in chores]
        for thread in self._threads:
            thread.start()

    def close(self, *, recorder_goes_on: bool) -> None:
        """What cannot be stored now waits in its segments."""
        self._loader.is_handing_over = recorder_goes_on
        self._stopping.set()
        self._threads[0].join(_LAST_LOAD_SECONDS)
        self._provider.close()
        if not recorder_goes_on:
            with suppress(MarketdataError, psycopg.Error, OSError), self._connect() as loader:
                self._upkeep.review(loader, 0)
                record_store(loader.connection, loader.feed).tidy(now_ns())


def store_leftovers(settings: Settings, database: Database, feed: Feed, say: Callable[[str], None]) -> None:
    """What a recorder that was killed had written. It is still reported as down."""
    if not segments_in(folder := recording_folder(settings.home, feed.name)):
        return
    with ExitStack() as held:
        try:
            held.enter_context(sole_loader(settings.home, feed.name))
            held.enter_context(FileLock(folder / "recorder.lock", timeout=0))
        except (UsageError, Timeout):  # it is being recorded
            return
        start_afresh_if_changed(folder, feed)
        provider = held.enter_context(
            closing(open_provider(settings, database, feed, now_ns, shares_limits=False))
        )
        loader, stopping = LiveLoader(settings, database, provider.stream(), say), threading.Event()
        loader.reports = False
        stopping.set()
        loader.run(stopping)


class Capture:
    """Of one feed, from when it is made until it is closed. Call `keep` every so often."""

    def __init__(
        self, settings: Settings, database: Database, feed: Feed, say: Callable[[str], None]
    ) -> None:
        self._feed, self._settings, self._database = feed, settings, database
        self._say = lambda text: say(f"{feed.name}: {text}")
        with ExitStack() as held:
            held.enter_context(sole_loader(settings.home, feed.name))
            start_afresh_if_changed(recording_folder(settings.home, feed.name), feed)
            self._storing = _Storing(settings, database, feed, self._say)
            self._held = held.pop_all()
        self._start_recorder()

    def can_become(self, feed: Feed) -> bool:
        """With its connections open, so that an edit loses no message."""
        keys = {"provider", *feed.meaning, *(type(feed).model_fields.keys() - Feed.model_fields)} - {"store"}
        return feed.live and feed.model_dump(include=keys) == self._feed.model_dump(include=keys)

    def keep(self, settings: Settings, feed: Feed) -> None:
        if settings != self._settings:
            self._storing.close(recorder_goes_on=True)
            self._storing = _Storing(settings, self._database, feed, self._say)
            self._feed, self._settings = feed, settings
            self._tell_recorder((settings, feed))
        if self._recorder.poll() is not None and time.monotonic() > self._started_at + _RESTART_SECONDS:
            self._say("The recorder died, and is started again.")
            self.stop_recording()
            self._start_recorder()

    def _start_recorder(self) -> None:
        command = [sys.executable, "-P", "-m", "marketdata_assets.operations.capture.recorder"]
        self._recorder, self._started_at = subprocess.Popen(command, stdin=subprocess.PIPE), time.monotonic()
        self._to_recorder = cast(IO[bytes], self._recorder.stdin)
        self._tell_recorder(str(self._settings.folder))
        self._tell_recorder((self._settings, self._feed))

    def _tell_recorder(self, value: object) -> None:
        with suppress(OSError):  # it has died, which `keep` finds
            pickle.dump(value, self._to_recorder)
            self._to_recorder.flush()

    def stop_recording(self) -> None:
        with suppress(OSError):
            self._to_recorder.close()

    def close(self) -> None:
        self.stop_recording()
        with suppress(subprocess.TimeoutExpired):
            self._recorder.wait(_STOP_SECONDS)
        self._recorder.kill()
        self._recorder.wait()
        with self._held:
            self._storing.close(recorder_goes_on=False)
