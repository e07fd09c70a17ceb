"""`up`'s watch on the database and the daemon, which cannot report their own outages.

Nothing here can report that the machine has died, so an outside monitor gets a heartbeat while all is well.
"""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path

from marketdata_assets.operations.liveness import UP_DIED, sensors_are_ticking, stalled_sensors, up_has_died
from marketdata_assets.operations.webhook import HEARTBEAT_VARIABLE, WEBHOOK_VARIABLE, call, post
from resources.core.errors import MarketdataError
from resources.core.home import private_folder
from resources.core.threads import in_background
from resources.postgres.database import Database
from resources.settings.model import Settings

Warn = Callable[[str], None]
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_BEATS, _SECONDS_TO_ANSWER = 5, 60, 20
# What is started again within this time, as after a crash, is no outage.
_SECONDS_TO_RECOVER = 30
_NO_DATABASE = {"database": "the database does not answer"}


def tell_outages(settings_file: Path, home: Path, found: Mapping[str, str], warn: Warn) -> bool:
    """Each once, and that all have cleared when none is found. Whether the webhook is now up to date.

    What was told is in a file, since the database may be what is down, and `up` may be restarting in a loop.
    """
    if not os.environ.get(WEBHOOK_VARIABLE):
        return True
    record, told = home / "dagster" / "outages.json", {}
    with suppress(OSError, ValueError):
        told = json.loads(record.read_text())
    new = [text for key, text in found.items() if key not in told]
    if not (lines := new if found else [f"cleared, {text}" for text in told.values()]):
        return True
    if post([f"{settings_file}: {line}" for line in lines], warn):
        return False
    private_folder(home, "dagster")
    record.write_text(json.dumps({**found, **told} if found else {}))
    return True


def tell_if_up_has_died(settings: Settings, warn: Warn) -> None:
    """For the sensors, which may outlive it."""
    if up_has_died(settings.home):
        tell_outages(settings.file, settings.home, {"up": UP_DIED}, warn)


class Watch:
    """`project` gives the latest settings, and the database by its URL, so that looking starts no server."""

    def __init__(self, project: Callable[[], tuple[Settings, Database]], warn: Warn, *, died: bool) -> None:
        self._project, self._warn, self._said = project, warn, set[str]()
        self._untold = {"up": UP_DIED} if died else {}
        self._since: dict[str, float] = {}
        self._next_beat = 0.0

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(_SECONDS_BETWEEN_LOOKS):
            self.look(time.monotonic(), stopping)

    def look(self, now: float, stopping: threading.Event) -> None:
        settings, database = self._project()
        answer = in_background(lambda: _examine(settings, database))
        answered = wait([answer], _SECONDS_TO_ANSWER).done and not answer.exception()
        ticking, found = answer.result() if answered else (False, _NO_DATABASE)
        if stopping.is_set():
            return
        self._since = {key: self._since.get(key, now) for key in found}
        lasting = {key: text for key, text in found.items() if now - self._since[key] >= _SECONDS_TO_RECOVER}
        for text in lasting.values():
            self._say_once(f"Nothing loads: {text}.")
        with suppress(OSError, MarketdataError):  # a full disk must not end the watch
            outages = self._untold | lasting
            if (outages or ticking) and tell_outages(settings.file, settings.home, outages, self._say_once):
                self._untold = {}
        if ticking and now >= self._next_beat:
            self._next_beat = now + _SECONDS_BETWEEN_BEATS
            self._said.clear()
            if os.environ.get(HEARTBEAT_VARIABLE):
                call("GET", HEARTBEAT_VARIABLE, self._say_once)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._warn(text)


def _examine(settings: Settings, database: Database) -> tuple[bool, dict[str, str]]:
    """Whether all is known to be well, and what is known not to be. While Dagster starts, it is neither."""
    with database.connect(migrated=False) as connection:
        if stalled := stalled_sensors(connection, settings):
            return False, {"daemon": stalled}
        return not settings.feeds or sensors_are_ticking(connection, settings.home), {}
