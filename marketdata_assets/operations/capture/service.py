"""Capturing a project's live feeds, under `record` or `up`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from resources.core.errors import MarketdataError
from resources.postgres.database import Database
from resources.settings.model import Settings

if TYPE_CHECKING:
    from marketdata_assets.operations.capture.one_feed import Capture


class Captures:
    """Those of a project's live feeds. One whose settings stay the same is never interrupted."""

    def __init__(self, database: Database, say: Callable[[str], None]) -> None:
        self._database, self._say, self._running = database, say, dict[str, "Capture"]()

    def keep(self, settings: Settings, names: Sequence[str] | None = None) -> None:
        """Those of these that are live, by default all. One that cannot start holds up no other."""
        feeds = [feed for feed in settings.select(names) if feed.live]
        self._close([name for name, capture in self._running.items() if capture.feed not in feeds])
        refusal = None
        for feed in feeds:
            from marketdata_assets.operations.capture.one_feed import (
                Capture,
            )  # most projects need not load it

            try:
                if feed.name not in self._running:
                    self._running[feed.name] = Capture(settings, self._database, feed, self._say)
                self._running[feed.name].poll()
            except MarketdataError as error:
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
