"""What `sync` tells of a feed besides its verdict: odd or unloaded records, and symbols' loose ends."""

from collections.abc import Collection, Iterator
from datetime import date
from itertools import chain

import numpy as np

from marketdata_assets.freshness.feed_state import FeedState
from resources.core.intervals import DayRange, Span, hull
from resources.core.times import FOREVER, day_number
from resources.core.wording import counted, listing
from resources.coverage.findings import faults, tally
from resources.postgres.locks import Connection
from resources.store.file_index import NO_DAYS, days_of_symbols
from resources.store.findings import findings_on
from resources.store.scheduler_state import UNTOLD_DELISTINGS


def take_notices(connection: Connection, state: FeedState) -> Iterator[str]:
    """The delistings are given only once."""
    feed = state.feed
    before, beyond = _records_outside_its_days(connection, state)
    if before:
        yield (
            f"{feed.name}: its files hold {counted(before, 'record')} before start = {feed.start}, "
            "not loaded. To load them, move the start."
        )
    if beyond:
        yield (
            f"{feed.name}: its files hold {counted(beyond, 'record')} beyond end = {feed.end}, not loaded. "
            'To load them, move the end, or write end = "data".'
        )
    # Where all stop together, the files are late.
    reach = hull(covered.records for covered in state.coverage.values() if covered.records)
    if any(not gap.span.within(reach).empty for gap in state.loose_ends):
        yield f"{feed.name}: {listings_advice(feed.name, {gap.symbol for gap in state.loose_ends})}"
    if ended := sorted(UNTOLD_DELISTINGS.read(connection, feed.name)):
        yield (
            f"{feed.name}: these symbols were taken for delisted, as their records stop while others go on: "
            f"{listing(ended, len(ended))}. They stay so until a later record comes, or you undo it with "
            "`marketdata gaps reopen`. From now on a symbol that stops is stale."
        )
        UNTOLD_DELISTINGS.update(connection, {}, feed.name, remove=ended)


def quality_notice(connection: Connection, state: FeedState, days: DayRange) -> str | None:
    """Why `quality` fails on these days. Most odd records are no gap, so `gaps` would not say."""
    found = findings_on(connection, state.feed.name, state.symbols, days)
    if not (odd := faults(found)):
        return None
    first = min(odd, key=lambda each: (each.first_ns, each.symbol))
    return (
        f"quality: {tally(odd)}, as the source gave them. They block nothing unless `marketdata gaps` "
        f"lists them. The first is {first.symbol} at {first.example}"
    )


def listings_advice(feed: str, symbols: Collection[str]) -> str:
    some = listing(sorted(symbols), 5)
    return (
        f"{counted(len(symbols), 'symbol')} with a late start or an early stop: {some}. "
        "Each is a gap, as its download may have failed. If they were not listed then, confirm that with "
        f"`marketdata gaps accept {feed} --listings`. With --dry-run it lists them."
    )


def _records_outside_its_days(connection: Connection, state: FeedState) -> tuple[int, int]:
    """How many lie before them, and how many after."""
    feed = state.feed
    if feed.kind.spec.files.covers_quiet_days:
        return 0, 0
    own = Span(
        state.calendar.instant(feed.start), state.calendar.span_of(feed.end).end if feed.end else FOREVER
    )
    reach = {symbol: state.coverage[symbol].source_days for symbol in state.coverage.keys() & state.symbols}
    symbols = [symbol for symbol, days in reach.items() if days and days.within(own) != days]
    parts = chain(*days_of_symbols(connection, feed.name, symbols).values()) if symbols else ()
    days, rows, _ = np.concatenate([NO_DAYS, *(part.days for part in parts if not part.file.gone)]).T
    before, beyond = days < day_number(feed.start), days > day_number(feed.end or date.max)
    return int(rows[before].sum()), int(rows[beyond].sum())
