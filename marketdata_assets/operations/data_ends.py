"""Where the feeds with `end = "data"` now end, for `up` to end their partitions there."""

from datetime import date

from resources.calendars.calendar import feed_calendar
from resources.core.times import HOUR
from resources.coverage.gaps import with_data_end
from resources.postgres.database import Database
from resources.settings.model import Settings
from resources.store.file_index import read_index_state
from resources.store.ledger import latest_commit, now_ns, read_coverage


class DataEnds:
    """It reads their ledgers only when something may have moved them."""

    def __init__(self) -> None:
        self._basis: object = None
        self._ends: dict[str, date] = {}

    def read(self, settings: Settings, database: Database) -> dict[str, date]:
        """A feed whose files have not been read has no end yet."""
        if not (feeds := [feed for feed in settings.feeds.values() if feed.ends_with_data]):
            return {}
        with database.connect() as connection:
            feeds, now = [feed for feed in feeds if read_index_state(connection, feed.name)], now_ns()
            if (basis := (feeds, latest_commit(connection), now // HOUR)) != self._basis:
                ended = (
                    with_data_end(f, feed_calendar(f), read_coverage(connection, f.name), now) for f in feeds
                )
                self._basis, self._ends = basis, {feed.name: feed.data_end or feed.start for feed in ended}
        return self._ends
