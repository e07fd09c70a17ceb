"""Capturing a project's live feeds, under `record` or `up`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from resources.core.errors import MarketdataError
from resources.postgres.database import Database
from resources.settings.model import Feed, Settings

if TYPE_CHECKING:
    from marketdata_assets.operations.capture.one_feed import Capture


class Captures:
    """Those of a project's live feeds. An edit interrupts only one whose stream it changes."""

    def __init__(self, database: Database, say: Callable[[str], None]) -> None:
        self._database, self._say, self._running = database, say, dict[str, "Capture"]()

    def keep(self, settings: Settings, names: Sequence[str] | None = None) -> None:
        """Those of these that are live, by default all. One that cannot start holds up no other."""
        wanted = names or settings.feeds
        feeds = {name: feed for name, feed in settings.feeds.items() if feed.live and name in wanted}
        going_on = {
            name for name in self._running.keys() & feeds if self._running[name].can_become(feeds[name])
        }
        self._close([name for name in self._running if name not in going_on])
        refusal = None
        for name, feed in feeds.items():
            try:
                if name not in self._running:
                    self._running[name] = self._capture(settings, feed)
                self._running[name].keep(settings, feed)
            except MarketdataError as error:
                refusal = error
        if refusal:
            raise refusal

    def _capture(self, settings: Settings, feed: Feed) -> "Capture":
        from marketdata_assets.operations.capture.one_feed import Capture  # most projects need not load it

        return Capture(settings, self._database, feed, self._say)

    def close(self) -> None:
        self._close(list(self._running))

    def _close(self, names: Sequence[str]) -> None:
        for name in names:
            self._running[name].stop_recording()
        for name in names:
            self._running.pop(name).close()
