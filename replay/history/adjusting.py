"""Prices on the basis of one moment, from the splits and dividends between it and each record."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

import numpy as np
import pyarrow as pa

from replay.history.arguments import Moment, read_moment
from replay.history.events import one_array
from replay.history.frames import floats_of
from replay.history.instruments import SymbolSpans
from replay.history.scope import Scope
from resources.calendars.calendar import Calendar, Ints
from resources.core.errors import UsageError
from resources.core.intervals import Span, union
from resources.core.times import DAY, day_from_number, day_number
from resources.kinds import Kind
from resources.records.actions import are, at_close, at_previous_close, effects
from resources.records.bar_times import trading_times
from resources.records.columns import event_schema
from resources.records.decimals import with_text, without_exponents
from resources.records.order import latest_revisions, with_columns
from resources.records.spool import Spool, scratch
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed, Prices

_PRICES = ("open", "high", "low", "close", "price", "bid", "ask")
_SIZES = ("volume", "taker_buy_volume", "size", "bid_size", "ask_size")
_PAYMENTS = ("dividend", "spinoff", "delisting")
_UNAPPLIED = {
    Prices.RAW: ("split", *_PAYMENTS),
    Prices.SPLIT_ADJUSTED: _PAYMENTS,
    Prices.ADJUSTED: ("delisting",),
}
_OF_ACTIONS = ("symbol", "effective_at", "action", "revision", "ratio", "amount", "trading_day", "derived")
_DIGITS = 14  # a float's last ones would only show its rounding
_LONGEST_CLOSURE = 10 * DAY
_DAYS = 2**20  # a key is an instrument's number times this, plus the number of a day

# An instrument's days with an action, in order. `close` is that day's, and `previous` the one before,
# for each share of that day. Either is NaN where it is not known.
STEP = np.dtype([("day", "i8"), *((name, "f8") for name in ("ratio", "amount", "close", "previous"))])


class Adjustment:
    def __init__(self, adjust: str, adjusted_to: Moment | None, reinvest: str | None) -> None:
        self.total_return: Final = _one_of("adjust", adjust, "splits", "total_return") == "total_return"
        self.at_close: Final = _one_of("reinvest", reinvest or "close", "close", "previous_close") == "close"
        self._to: Final = None if adjusted_to is None else read_moment(adjusted_to)

    def has_work(self, feed: Feed) -> bool:
        """It refuses a feed that does not say enough."""
        if not feed.kind.spec.prices:
            raise UsageError(f"{feed.name} holds {feed.kind}, which have no prices to adjust.")
        if not feed.prices:
            raise UsageError(
                f"{feed.name} does not say how its prices are adjusted, so adjust might do it twice. "
                'Give the feed prices = "raw", "split_adjusted" or "adjusted".'
            )
        work = feed.prices is Prices.RAW or (feed.prices is Prices.SPLIT_ADJUSTED and self.total_return)
        if work and not feed.actions:
            raise UsageError(
                f'{feed.name} has no splits or dividends to adjust by. Give the feed actions = "NAME".'
            )
        return work or (self.total_return and bool(feed.actions))  # no adjusted price shows a delisting

    def basis(self, calendar: Calendar, end: int) -> int:
        """The actions before this time count as done. A date takes in its own."""
        return end if self._to is None else calendar.instant(self._to) + 1

    def reach(self, calendar: Calendar, span: Span) -> Span:
        """The records whose closes it may need, to give those of `span`."""
        if self._to is None:
            return span
        basis = self.basis(calendar, span.end)
        start = span.start if basis > span.start else basis - _LONGEST_CLOSURE
        closed = basis if isinstance(self._to, int) else calendar.span_of(self._to).end
        return Span(start, span.end if basis <= span.end else closed)


class Closes:
    """Each instrument's close on each day: its last price of the regular session, or else of the day."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self._feed, self._calendar = scope, scope.feed, scope.calendar
        self._numbers: dict[str, int] = {}
        self._parts: list[Any] = [
            (np.empty(0, np.int64), np.empty(0, bool), np.empty(0, np.int64), np.empty(0))
        ]

    def note(self, rows: pa.Table) -> pa.Table:
        """Those of one instant come in the venue's order. It gives them back."""
        feed, prices = self._feed, _last_prices(self._feed, rows)
        regular = np.ones(len(rows), bool)
        if not feed.daily:
            regular = self._calendar.hours.contain(trading_times(feed, self._calendar, rows))
        time, priced = feed.kind.time_field, ~np.isnan(prices) if self.scope.series else prices > 0
        part: Any = [each[priced] for each in (self.keys(rows, time), regular, integers(rows[time]), prices)]
        self._parts.append(part if feed.daily else _last_of_each(*part))
        return rows

    def keys(self, rows: pa.Table, time: str) -> Ints:
        coded = one_array(self.scope.instruments.of(rows, time)).dictionary_encode()
        origins = np.array(list(map(self.origin, coded.dictionary.to_pylist())), np.int64)
        return origins[integers(coded.indices)] + integers(rows["trading_day"])

    def origin(self, instrument: str) -> int:
        """The key of its day 0."""
        return self._numbers.setdefault(instrument, len(self._numbers)) * _DAYS + _DAYS // 2

    def _closes(self) -> tuple[Ints, Any]:
        """The keys that have one, in order, and their closes."""
        keys, _, _, closes = _last_of_each(*map(np.concatenate, zip(*self._parts, strict=True)))
        return keys, closes

    def by_day(self) -> Callable[[str, int], float]:
        """An instrument's close on the day of that number, or NaN."""
        keys, closes = self._closes()

        def close_on(instrument: str, day: int) -> float:
            at = keys.searchsorted(key := self.origin(instrument) + day)
            return float(closes[at]) if at < len(keys) and keys[at] == key else np.nan

        return close_on

    def last_days(self) -> dict[str, int]:
        """Of the instruments that have any close."""
        keys = np.sort(np.concatenate([part[0] for part in self._parts]))
        lasts = keys[np.diff(keys // _DAYS, append=-1) != 0]
        names = list(self._numbers)
        return {names[key // _DAYS]: key % _DAYS - _DAYS // 2 for key in lasts.tolist()}

    def steps(self, actions: pa.Table) -> dict[str, np.ndarray]:
        """From `latest_actions`, without what the source has applied already."""
        actions = actions.filter(are(actions, *unapplied(self._feed)) & ~are(actions, "delisting"))
        places, ratios, amounts = effects(actions, of_actions := self.keys(actions, "effective_at"))
        keys, closes = self._closes()
        keys, closes = np.append(keys, -_DAYS), np.append(closes, np.nan)
        at = keys[:-1].searchsorted(places)
        steps = np.empty(len(places), STEP)
        steps["day"], steps["ratio"], steps["amount"] = places % _DAYS - _DAYS // 2, ratios, amounts
        # A derived amount gives the vendor's factor only against the close before, so it is given no other.
        derived = np.isin(places, of_actions[actions["derived"].fill_null(False).to_numpy()])
        steps["close"] = np.where((keys[at] == places) & ~derived, closes[at], np.nan)
        steps["previous"] = np.where(keys[at - 1] // _DAYS == places // _DAYS, closes[at - 1], np.nan)
        since = places.searchsorted(keys[at - 1], "right")
        found = {}
        for instrument, number in self._numbers.items():
            first, end = places.searchsorted([number * _DAYS, (number + 1) * _DAYS]).tolist()
            if end > first:
                shares = np.append(1, np.cumprod(ratios[first:end]))
                steps["previous"][first:end] *= shares[np.maximum(since[first:end] - first, 0)] / shares[1:]
                found[instrument] = steps[first:end]
        return found


def latest_actions(tables: Iterable[pa.Table]) -> pa.Table:
    """With only what adjusting needs. A plan of an earlier release lacks some of that."""
    schema = pa.schema(map(event_schema([Kind.ACTIONS]).field, _OF_ACTIONS))
    parts = (table.select([name for name in _OF_ACTIONS if name in table.column_names]) for table in tables)
    keys = [(name, "ascending") for name in _OF_ACTIONS[:4]]
    rows = pa.concat_tables(
        [schema.empty_table(), *(with_text(part) for part in parts)], promote_options="default"
    )
    return latest_revisions(Kind.ACTIONS, rows.sort_by(keys))


def within_days(scope: Scope, actions: pa.Table) -> dict[str, list[Span]]:
    """By instrument, the part of each day that comes before an action with a time of day."""
    times, found = integers(actions["effective_at"]), defaultdict(list)
    starts = scope.calendar.day_starts(integers(actions["trading_day"]))
    if not scope.feed.daily and (timed := (times > starts) & ~are(actions, "delisting")).any():
        names = scope.instruments.of(actions.filter(timed), "effective_at").to_pylist()
        for name, start, time in zip(names, starts[timed].tolist(), times[timed].tolist(), strict=True):
            found[name].append(Span(start, time))
    return {name: list(union(spans)) for name, spans in found.items()}


def unapplied(feed: Feed) -> tuple[str, ...]:
    """The actions that its source has left in the prices."""
    return _UNAPPLIED[feed.prices or Prices.RAW]


def adjusted(
    tables: Iterable[pa.Table],
    time: str,
    closes: Closes,
    how: Adjustment,
    actions: pa.Table,
    *,
    floats: bool,
) -> Iterator[pa.Table]:
    """Reading `tables` fills `closes`. They wait on disk, since a factor depends on what comes after."""
    with scratch() as folder:
        spool = Spool(folder)
        for table in tables:
            spool.add(table)
        starts, prices, shares = _factors_by_key(closes, how, closes.steps(actions))
        early = within_days(closes.scope, actions)
        for table in spool.take():
            keys = closes.keys(table, time)
            if early:  # such a record is still on the basis of the day before
                instruments = closes.scope.instruments.of(table, time)
                keys -= SymbolSpans(early).find(instruments, integers(table[time])) >= 0
            at = starts.searchsorted(keys, "right") - 1
            factors = dict.fromkeys(_PRICES, prices[at]) | dict.fromkeys(_SIZES, 1 / shares[at])
            names = factors.keys() & table.column_names
            yield with_columns(table, {n: _times(one_array(table[n]), factors[n], floats) for n in names})


def _factors_by_key(closes: Closes, how: Adjustment, steps: dict[str, np.ndarray]) -> Iterator[Any]:
    """The keys at which the factors change, and both factors from each on."""
    for instrument, pinned in closes.scope.pinned.items():
        both = np.append(pinned, steps.get(instrument, pinned))
        steps[instrument] = both[np.unique(both["day"], return_index=True)[1]]
    parts = [(np.array([-1]), np.ones(1), np.ones(1))]
    for instrument in sorted(steps, key=closes.origin):
        days = np.r_[-_DAYS // 2, steps[instrument]["day"], _DAYS // 2 - 1] + closes.origin(instrument)
        prices, shares = _factors(instrument, steps[instrument], closes.scope, how)
        parts.append((days, np.append(prices, 1), np.append(shares, 1)))
    return map(np.concatenate, zip(*parts, strict=True))


def _factors(instrument: str, steps: np.ndarray, scope: Scope, how: Adjustment) -> tuple[Any, Any]:
    """For the time before each step, and after the last: that for prices, and that of the splits alone."""
    calendar, dividends = scope.calendar, np.ones(len(steps))
    if how.total_return:
        closed = scope.feed.daily | (calendar.day_closes(steps["day"]) <= min(scope.now, scope.reach.end))
        own = at_close(steps["amount"], np.where(closed, steps["close"], np.nan))
        before = at_previous_close(steps["amount"], steps["previous"])
        first, second = (own, before) if how.at_close else (before, own)
        dividends = np.nan_to_num(np.where(np.isnan(first), second, first), nan=1)
    if (dividends <= 0).any():
        day, _, amount, _, previous = steps[dividends.argmin()].tolist()
        raise UsageError(
            f"The dividend of {instrument} on {day_from_number(day)}, {amount:g}, is no less than the close "
            f"before it, {previous:g}. Check its amount, or end the range before that day."
        )
    last_day = calendar.day_of(how.basis(calendar, scope.bounds.end) - 1)
    done = int((steps["day"] <= day_number(last_day)).sum())

    def from_the_basis(each: Any) -> Any:
        return np.r_[np.cumprod(each[:done][::-1])[::-1], 1, 1 / np.cumprod(each[done:])]

    return from_the_basis(dividends / steps["ratio"]), from_the_basis(1 / steps["ratio"])


def _times(column: pa.Array, factors: Any, floats: bool) -> pa.Array:
    return as_values(column, floats_of(column) * factors, factors != 1, floats)


def as_values(column: pa.Array, results: Any, moved: Any, floats: bool) -> pa.Array:
    """As floats or as decimal text. A value that has not `moved` keeps every digit."""
    with np.errstate(all="ignore"):
        unit = 10 ** np.clip(_DIGITS - 1 - np.floor(np.log10(np.abs(results))), 0, 22)
        values = pa.array(
            np.where(moved, np.rint(results * unit) / unit, floats_of(column)), from_pandas=True
        )
    if floats:
        return values
    return without_exponents(pc.if_else(moved, values.cast(pa.string()), column.cast(pa.string())))


def _last_prices(feed: Feed, rows: pa.Table) -> Any:
    names = [name for name in ("close", "price", "bid", "ask") if name in feed.kind.decimals]
    return np.mean([floats_of(one_array(rows[name])) for name in names], axis=0)


def _last_of_each(keys: Ints, regular: Any, times: Ints, prices: Any) -> list[Any]:
    order = np.lexsort([times, keys * 2 + regular])
    last = order[np.diff(keys[order], append=-1) != 0]
    return [keys[last], regular[last], times[last], prices[last]]


def _one_of(option: str, given: object, *words: str) -> str:
    if (word := str(given).lower().replace("-", "_")) not in words:
        raise UsageError(f"{option} is {given!r}. Use {' or '.join(words)}.")
    return word
