"""Recording that holes are real. Only those that exist now are accepted, so a later one still shows."""

from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

from marketdata_assets.freshness.picture import Picture
from marketdata_assets.freshness.report import read_picture
from resources.coverage.entries import Entry, Event
from resources.coverage.gaps import UNKNOWN_SYMBOL, Gap, Reason, State
from resources.errors import UsageError, suggestion
from resources.intervals import Span, union
from resources.postgres import ledger
from resources.postgres.feeds import register_feed
from resources.postgres.locks import Connection, lock_symbols
from resources.settings.model import Feed, Settings

LONGEST_NOTE = 2000


def accept_gaps(
    connection: Connection, settings: Settings, feed: Feed, symbols: Collection[str], span: Span, note: str
) -> tuple[Picture, list[Gap]]:
    if not 0 < len(note.strip()) <= LONGEST_NOTE:
        raise UsageError(f"--note must say why the holes are real, in up to {LONGEST_NOTE:,} characters.")
    register_feed(connection, feed)
    known = read_picture(connection, settings, feed).symbols
    for symbol in set(symbols) - set(known):
        raise UsageError(f"{feed.name} has no symbol {symbol!r}.{suggestion(symbol, known)}")
    with connection.transaction():
        lock_symbols(connection, feed.name, chosen := set(symbols or known) - {UNKNOWN_SYMBOL})
        picture = read_picture(connection, settings, feed)
        accepted = [
            replace(gap, span=piece, reason=Reason.ACCEPTED, state=State.ACCEPTED, note=note)
            for gap in picture.owed
            if gap.symbol in chosen and (piece := picture.hours.trim(gap.span.within(span)))
        ]
        if not accepted:
            raise UsageError(
                f"{feed.name} has no open or exhausted gap in that range. `marketdata gaps` lists them."
            )
        for symbol, its_gaps in groupby(accepted, key=lambda gap: gap.symbol):
            holes = union(gap.span for gap in its_gaps)
            ledger.append(connection, feed, symbol, Entry(Event.ACCEPT, span, picture.now, holes, note))
    return picture, accepted
