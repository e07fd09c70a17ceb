"""Recording that holes are real. Only those that exist now are accepted, so a later one still shows."""

from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state
from resources.core.errors import UsageError, suggestion
from resources.core.intervals import Span, union
from resources.coverage.entries import Entry, Event
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State
from resources.postgres.locks import Connection, lock_symbols
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.feeds import register_feed

LONGEST_NOTE = 2000


def accept_gaps(
    connection: Connection, settings: Settings, feed: Feed, symbols: Collection[str], span: Span, note: str
) -> tuple[FeedState, list[Gap]]:
    if not 0 < len(note.strip()) <= LONGEST_NOTE:
        raise UsageError(f"--note must say why the holes are real, in up to {LONGEST_NOTE:,} characters.")
    register_feed(connection, feed)
    known = read_feed_state(connection, settings, feed).symbols
    for symbol in set(symbols) - set(known):
        raise UsageError(f"{feed.name} has no symbol {symbol!r}.{suggestion(symbol, known)}")
    with connection.transaction():
        lock_symbols(connection, feed.name, chosen := set(symbols or known) - {UNKNOWN_SYMBOL})
        state = read_feed_state(connection, settings, feed)
        accepted = [
            replace(gap, span=piece, reason=Reason.ACCEPTED, state=State.ACCEPTED, note=note)
            for gap in state.owed
            if gap.symbol in chosen and (piece := state.hours.trim(gap.span.within(span)))
        ]
        if not accepted:
            raise UsageError(
                f"{feed.name} has no open or exhausted gap in that range. `marketdata gaps` lists them."
            )
        for symbol, its_gaps in groupby(accepted, key=lambda gap: gap.symbol):
            holes = union(gap.span for gap in its_gaps)
            ledger.append(connection, feed, symbol, Entry(Event.ACCEPT, span, state.now, holes, note))
    return state, accepted
