"""Reading a feed's state from the ledger. Nothing here looks at the records themselves."""

from collections.abc import Collection, Iterator

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.recorder import Report
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.wording import listing
from resources.coverage.fills import SecondSource
from resources.coverage.gaps import (
    Gap,
    expected_window,
    feed_span,
    feed_symbols,
    join_gaps,
    quiet_gaps,
    unreached,
    with_data_end,
)
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Prices, Settings
from resources.store.feeds import fill_sources, meaning_problem
from resources.store.file_index import empty_files, read_index_state
from resources.store.findings import finding_totals
from resources.store.ledger import now_ns, read_coverage, read_present
from resources.store.scheduler_state import CATALOG, LISTINGS_FILE, RECORDER, ROLLS

_SYMBOLS_PER_READ = 50  # a sparse one may have a stretch for each of its bars


def read_feed_state(
    connection: Connection, settings: Settings, feed: Feed, now: int | None = None
) -> FeedState:
    calendar, coverage = feed_calendar(feed), read_coverage(connection, feed.name)
    now = now or now_ns()
    feed = with_data_end(feed, calendar, coverage, now)
    findings = finding_totals(connection, feed.name, feed_symbols(feed, coverage), feed_span(feed, calendar))
    index = read_index_state(connection, feed.name) if feed.from_files else None
    unread = LISTINGS_FILE.read(connection, feed.name).get("problem") if feed.listings else None
    unrolled = ROLLS.read(connection, feed.name).get("problem") if feed.of_futures else None
    catalog = CATALOG.read(connection, feed.name) if feed.patterns else {}
    unlisted = catalog["problem"] if catalog.get("symbols") == repr(feed.symbols) else None
    recorder = Report(**RECORDER.read(connection, feed.name)) if feed.live else Report()
    problems = (
        *filter(
            None, [meaning_problem(connection, feed), unread, unlisted, unrolled, recorder.problem(feed, now)]
        ),
        *(index.problems if index else ()),
    )
    sources = [
        SecondSource(other, feed_calendar(other), read_coverage(connection, other.name))
        for other in fill_sources(connection, settings, feed)
    ]
    beyond = list(_unreached(connection, settings, feed, coverage, now)) if coverage else []
    return FeedState(
        feed,
        calendar,
        coverage,
        now,
        settings.backfill,
        findings,
        problems,
        bool(index),
        sources,
        beyond,
        recorder,
    )


def _unreached(
    connection: Connection, settings: Settings, actions: Feed, own: Collection[str], now: int
) -> Iterator[Gap]:
    for prices in settings.followers(actions):
        # Columns beside the prices reach as far as those, though one feed is loaded after the other.
        keys = ("path", "start", "end", "ends_with_data", "symbols")
        beside = all(getattr(prices, key, None) == getattr(actions, key, None) for key in keys)
        if beside or prices.prices is Prices.ADJUSTED:
            continue
        calendar, coverage = feed_calendar(prices), read_coverage(connection, prices.name)
        needed = expected_window(with_data_end(prices, calendar, coverage, now), calendar, now)
        strangers = set(feed_symbols(prices, coverage) if actions.symbols else ()) - {*own, *actions.symbols}
        # A file need not name them.
        strangers -= set(actions.matching(strangers) if actions.from_files else ())
        yield from unreached(actions, calendar, prices.name, needed, sorted(strangers))


def read_file_trouble(connection: Connection, state: FeedState) -> str | None:
    """What may be behind the holes of a feed of files, though it is no error: no file, or an empty one."""
    if not state.indexed or all(gap.in_doubt for gap in state.owed):
        return None
    if (empty := empty_files(connection, state.feed.name)) is None:
        path = state.feed.model_dump()["path"]
        return f"path = {path!r} matches no file. It starts at the settings file's folder."
    return f"There is no record in {listing(empty, 5)}." if empty else None


def read_quiet(connection: Connection, state: FeedState, span: Span) -> list[Gap]:
    """The `no_trades` gaps, which can be so many that they are read only when wanted."""
    feed, span = state.feed, span.within(state.window)
    if span.empty or not feed.needs_proof:
        return []
    gaps, symbols = [], [symbol for symbol in state.symbols if state.coverage.get(symbol)]
    for first in range(0, len(symbols), _SYMBOLS_PER_READ):
        some = symbols[first : first + _SYMBOLS_PER_READ]
        for symbol, present in zip(some, read_present(connection, feed.name, some, span), strict=True):
            gaps += join_gaps(
                quiet_gaps(symbol, state.coverage[symbol], present, state.hours, span), state.hours
            )
    return gaps
