"""The rough size of what a feed has still to load, beside the free disk."""

import shutil
from contextlib import closing

from rich.filesize import decimal

from marketdata_assets.freshness.feed_state import FeedState
from resources.calendars.grid import bar_grid
from resources.core.times import DAY
from resources.coverage.gaps import Reason
from resources.kinds import Kind
from resources.postgres.database import Database
from resources.providers.registry import open_provider
from resources.settings.model import Feed, Settings
from resources.store.ledger import now_ns

_LARGE = 100_000_000
PARQUET_FROM_ROWS = 5_000_000


def rows_to_load(settings: Settings, database: Database, state: FeedState) -> int:
    """0 for ticks whose provider cannot say how many there are."""
    feed = state.feed
    gaps = [gap for gap in state.owed if gap.reason in (Reason.NOT_FETCHED, Reason.FETCH_FAILED)]
    if not gaps or (feed.patterns and not state.symbols):
        return 0
    if step := feed.period or (feed.kind.spec.cadence and feed.kind.spec.cadence.longest):
        return sum(bar_grid(state.calendar, step).count(gap.span) for gap in gaps)
    with closing(open_provider(settings, database, feed, now_ns)) as provider:
        days = bar_grid(state.calendar, DAY)
        return sum((provider.rows_per_day(gap.symbol) or 0) * days.count(gap.span) for gap in gaps)


def store_advice(feed: Feed, rows: int) -> str | None:
    if feed.store == "parquet" or rows <= PARQUET_FROM_ROWS:
        return None
    return (
        f"{feed.name}: its {rows:,} or so records take {both_sizes(feed.kind, rows)}. "
        f'`marketdata move {feed.name} --to parquet` sets store = "parquet".'
    )


def both_sizes(kind: Kind, rows: int) -> str:
    sizes = (decimal(rows * kind.spec.bytes_per_row), decimal(rows * _in_parquet(kind)))
    return "about {} in PostgreSQL and {} as Parquet".format(*sizes)


def _in_parquet(kind: Kind) -> int:
    """Bytes a row, as measured on Binance's trades and bars."""
    return 5 * len(kind.spec.decimals) + 3


def bytes_stored(feed: Feed, rows: int) -> int:
    return rows * (_in_parquet(feed.kind) if feed.store == "parquet" else feed.kind.spec.bytes_per_row)


def size_warning(settings: Settings, database: Database, state: FeedState) -> str | None:
    """None for a small backfill."""
    feed, rows = state.feed, rows_to_load(settings, database, state)
    if (size := bytes_stored(feed, rows)) < _LARGE:
        return None
    if feed.store == "parquet":
        return f"{feed.name}: about {rows:,} rows to load, roughly {decimal(size)} of Parquet."
    text = f"{feed.name}: about {rows:,} rows to load, roughly {size / 1e9:,.1f} GB"
    if not database.server:
        return f"{text} in your database."
    disk = next(path for path in (database.server.data, *database.server.data.parents) if path.exists())
    free = shutil.disk_usage(disk).free
    text += f"; {free / 1e9:,.1f} GB is free."
    if size > free - settings.storage.min_free:
        text += " That will not fit: move `start` later, or free some space."
    return text
