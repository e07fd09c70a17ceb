"""`dim_instrument`: a version of each instrument for every change of its attributes (SCD2)."""

from collections.abc import Iterator

from psycopg.types.json import Jsonb

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import hull
from resources.core.times import FOREVER
from resources.coverage.gap_rules import listed_time
from resources.coverage.state import Coverage
from resources.futures.contracts import recorded
from resources.postgres.locks import Connection, lock
from resources.postgres.statements import statement
from resources.settings.model import Feed
from resources.store.backlog import mark_seen, seen_until
from resources.store.feeds import stored_feeds
from resources.store.instruments import OBSERVED_INSTRUMENTS, instruments_changed_since
from resources.store.ledger import latest_commit, read_coverage

DIM_INSTRUMENT = "dim_instrument"
_ALL_FEEDS = ""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"


def merge_instruments(connection: Connection) -> tuple[int, int]:
    """The versions inserted and updated."""
    with connection.transaction():
        lock(connection, "schema", shared=True)
        lock(connection, "merge", DIM_INSTRUMENT)
        mark_seen(connection, DIM_INSTRUMENT, _ALL_FEEDS, latest_commit(connection))
        query = statement(__file__, "instruments").format(observed=OBSERVED_INSTRUMENTS)
        [(inserted, updated)] = connection.execute(query, {"number": _NUMBER}).fetchall()
        connection.execute(statement(__file__, "listings"), [Jsonb(list(_listings(connection)))])
        return inserted, updated


def _listings(connection: Connection) -> Iterator[dict[str, str | None]]:
    """The first and last day of each feed's symbols, where anything says that they have one."""
    priced: set[tuple[str, str]] = set()  # for these, a feed of actions knows less
    for feed in sorted(stored_feeds(connection).values(), key=lambda feed: feed.kind.spec.adjusts_prices):
        for symbol, state in read_coverage(connection, feed.name).items():
            if feed.kind.spec.adjusts_prices and (feed.venue, symbol) in priced:
                continue
            priced.add((feed.venue, symbol))
            place = {"venue": feed.venue, "symbol": symbol}
            if contracts := list(recorded(symbol, state)):
                yield place | contracts[-1].terms
            if _has_a_listing(feed, state) and (listed := listed_time(feed, feed_calendar(feed), state)):
                calendar, (start, end) = feed_calendar(feed), hull(listed)
                yield place | {
                    "instrument": state.instrument_at(end - 1, symbol),
                    "listed_from": None if start == -FOREVER else str(calendar.day_of(start)),
                    "listed_to": None if end == FOREVER else str(calendar.day_of(end - 1)),
                }


def _has_a_listing(feed: Feed, state: Coverage) -> bool:
    return any((state.unlisted, state.instruments, state.delisted, state.not_listed, feed.listed == "data"))


def instruments_are_behind(connection: Connection) -> bool:
    return instruments_changed_since(connection, seen_until(connection, DIM_INSTRUMENT, _ALL_FEEDS))
