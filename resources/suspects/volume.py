"""Trades that the venue's own candles show to be lacking."""

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Hours, feed_calendar
from resources.core.intervals import Span, Spans
from resources.core.times import MINUTE
from resources.coverage.flags import Flag
from resources.coverage.symptoms import Symptom
from resources.kinds import Kind
from resources.records.bar_times import on_the_bell
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.suspects.rollups import Rollups

# The share of a bar's volume that may be lacking. A daily bar may hold auctions and trades after hours.
_TOLERANCE, _DAILY_TOLERANCE = 0.1, 0.25
_SAME = ("market", "data_feed")
_AGREEING = 3


def cross_checks(candles: Feed, trades: Feed) -> bool:
    """Whether these candles may be of the same instruments, from the same tape, as these trades."""
    return (
        candles.on_grid
        and trades.kind.spec.makes_bars
        and candles.series == "trades"
        and not candles.step % MINUTE
        and _same_market(candles, trades)
    )


def checks_book(quotes: Feed, book: Feed) -> bool:
    return quotes.kind is Kind.QUOTES and book.kind is Kind.BOOK and _same_market(quotes, book)


def _same_market(one: Feed, other: Feed) -> bool:
    return (
        _same_venue(one, other)
        and all(len({getattr(feed, key, None) for feed in (one, other)} - {None}) < 2 for key in _SAME)
        and (
            any(feed.patterns or not feed.symbols for feed in (one, other))
            or not set(one.symbols).isdisjoint(other.symbols)
        )
    )


def _same_venue(one: Feed, other: Feed) -> bool:
    """Binance's provider has one venue for each `market`, whatever a feed calls it."""
    unnamed = one.unnamed_venue == other.unnamed_venue is not None
    return one.venue == other.venue or unnamed or one.provider == other.provider == "binance"


def _may_be_any_market(feed: Feed) -> bool:
    """The venues that `add` writes tell neither one exchange from the whole tape, nor spot from futures."""
    return feed.from_files and feed.venue in ("files", "binance", feed.calendar.lower())


def lost_trades(feed: Feed, candles: Feed, bars: pa.Table, trades: Rollups, held: Spans) -> list[Flag]:
    """Among the bars that lie wholly in the time which `feed`, of trades, holds."""
    opens, closes, days = (integers(bars[name]) for name in ("time_ns", "close_ns", "trading_day"))
    volumes = bars["volume"].cast(pa.float64()).to_numpy()
    scope = Hours(*np.array(held, np.int64).reshape(-1, 2).T)
    loaded = scope.contain(opens) & (
        np.searchsorted(scope.closes, opens, "right") == np.searchsorted(scope.closes, closes)
    )
    sizes = trades["volume"]
    totals, unsized = (np.append(0, np.cumsum(each)) for each in (np.nan_to_num(sizes), np.isnan(sizes)))
    ends = closes + on_the_bell(feed_calendar(feed), closes)
    first, end = (np.searchsorted(trades["first_ns"], edge) for edge in (opens, ends))
    found = totals[end] - totals[first]
    lacking = np.where(loaded & (unsized[end] == unsized[first]), volumes - found, 0)
    # An aggregate that straddles the edge of a bar is counted in the bar beside it.
    surplus = np.pad(np.fmax(-lacking, 0), 1)
    tolerance = _DAILY_TOLERANCE if candles.daily else _TOLERANCE
    lost = (volumes > 0) & (lacking - surplus[:-2] - surplus[2:] > tolerance * volumes)
    if _may_be_any_market(candles) or _may_be_any_market(feed):  # then only their agreeing shows it
        agrees = loaded & (found > 0) & (np.abs(volumes - found) <= tolerance / 2 * volumes)
        day, beside = np.unique(days, return_inverse=True)[1], np.pad(agrees, 1)
        lost &= beside[:-2] | beside[2:] if candles.daily else np.bincount(day, agrees)[day] >= _AGREEING
    return [
        Flag(span, symptom=Symptom.LOST_VOLUME, source=candles.name)
        for span in map(Span, opens[lost].tolist(), closes[lost].tolist())
    ]
