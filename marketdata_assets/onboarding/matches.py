"""What a feed's patterns match, and how much that is to load."""

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from rich.filesize import decimal

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.onboarding.sizing import bytes_stored
from resources.calendars.grid import bar_grid
from resources.core.errors import ProviderError, SettingsError
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER
from resources.core.wording import counted, listing
from resources.postgres.database import Database
from resources.providers.base import Instrument, Provider
from resources.providers.files.listing import list_files
from resources.providers.registry import open_provider
from resources.readers.options import FileFeed
from resources.settings.model import Settings
from resources.store.ledger import now_ns


class Matches(NamedTuple):
    symbols: list[str]
    sentence: str
    rows: int | None = None  # at most


def find_matches(settings: Settings, database: Database, state: FeedState) -> Matches:
    """A vendor is asked for its list. A pattern that matches nothing is a mistake in the settings."""
    feed = state.feed
    if isinstance(feed, FileFeed):
        return _in_files(settings, feed, state)
    provider = open_provider(settings, database, feed, now_ns, shares_limits=database.is_set_up())
    with closing(provider):
        try:
            catalog = provider.catalog()
        except ProviderError as error:
            raise ProviderError(f"{feed.name}: its symbols cannot be listed. {error}") from error
        if problems := [f"feeds.{feed.name}.{problem}" for problem in feed.unmatched(catalog)]:
            raise SettingsError(settings.file, problems)
        symbols = [*feed.named, *feed.matching(catalog)]
        rows = _most_rows(provider, state, {symbol: catalog.get(symbol, Instrument()) for symbol in symbols})
    sentence = _matched(state, symbols)
    if rows:
        sentence += f" They have up to {rows:,} rows, roughly {decimal(bytes_stored(feed, rows))}."
    return Matches(symbols, sentence, rows or None)


def _in_files(settings: Settings, feed: FileFeed, state: FeedState) -> Matches:
    files = list_files(feed, settings.folder).values()
    symbols = sorted({*state.symbols, *(file.symbol for file in files if file.symbol)})
    size = f"{counted(len(files), 'file')} of {sum(file.path.stat().st_size for file in files) / 1e6:,.1f} MB"
    if not all(file.symbol for file in files) and not state.indexed:
        return Matches(symbols, f"{feed.name}: its patterns are matched when its {size} are read.")
    if problems := [f"feeds.{feed.name}.{problem}" for problem in feed.unmatched(symbols)]:
        raise SettingsError(settings.file, problems)
    return Matches(symbols, f"{_matched(state, symbols)} They are in {size}.")


def _matched(state: FeedState, symbols: list[str]) -> str:
    feed = state.feed
    count = counted(len(symbols), "symbol")
    return f"{feed.name}: {listing(feed.symbols, 5)} matches {count}: {listing(symbols)}."


def _most_rows(provider: Provider, state: FeedState, instruments: Mapping[str, Instrument]) -> int:
    """A symbol whose times are not known yet counts as listed throughout."""
    feed, cadence = state.feed, state.feed.kind.spec.cadence
    grid = bar_grid(state.calendar, feed.period or (cadence.longest if cadence else DAY))
    rows = 0
    for symbol, instrument in instruments.items():
        life = Span(instrument.listed_from or 0, instrument.listed_until or FOREVER).within(state.window)
        each = 1 if feed.on_grid or cadence else provider.rows_per_day(symbol) or 0
        rows += 0 if life.empty else grid.count(life) * each
    return rows
