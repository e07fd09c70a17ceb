"""Tiingo counts requests by the hour, so one reply has a symbol's whole range and serves both feeds."""

from collections.abc import Generator, Iterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints, feed_calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span, subtract, union
from resources.core.times import DAY, HOUR, MINUTE, day_from_number
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.errors import BannedError, excerpt
from resources.providers.http.kept import KeptReplies
from resources.providers.http.provider import NetworkFeed, Vendor, required_key
from resources.providers.shares import Action, action_answers, daily_bars, text_columns
from resources.providers.tables import within
from resources.records.tables import floats, pc
from resources.records.trading_days import integers

_URL = "https://api.tiingo.com/tiingo/daily"
_KEY = "TIINGO_API_KEY"
_BARS = {name: name for name in ("open", "high", "low", "close", "volume")} | {"adj_close": "adjClose"}
_FIELDS = ("date", *_BARS.values(), "divCash", "splitFactor")
_SHARED_FOR = 30 * MINUTE
_FINAL_AT = 20 * HOUR  # in New York; until then it corrects the day
_ENDED_AFTER = 10 * DAY  # a living symbol's endDate is its latest day too


class _Prices(NamedTuple):
    """A reply, as it is kept."""

    at: int
    start: int  # of the days that were asked for
    end: int
    columns: dict[str, list[str | None]]

    @property
    def days(self) -> Ints:
        return _days(pa.array(self.columns["date"], pa.string()))


class Tiingo(Vendor):
    def __init__(self, feed: NetworkFeed, context: ProviderContext) -> None:
        keys = required_key(_KEY, feed.base_url, "Token")
        policy = HttpPolicy(keys=keys, about_keys=f"Set {_KEY} to a valid key.", explain=_spent_quota)
        self.http = Http(context, feed.base_url, policy)
        self._feed, self._now, self._calendar = feed, context.now, feed_calendar(feed)
        self._kept = KeptReplies(context, "tiingo", _SHARED_FOR)

    def instrument(self, symbol: str) -> Instrument:
        """Its dates cost a request, so they are asked for only where its prices start late or stop early."""
        calendar, wanted = self._calendar, self._range()
        days = self._prices(symbol, wanted).days
        priced = calendar.span_of(*map(day_from_number, days[[0, -1]])) if len(days) else Span(0, 0)
        before, after = Span(wanted.start, priced.start), Span(priced.end, self._now() - _ENDED_AFTER)
        if not (calendar.hours.trim(before) or calendar.hours.trim(after.within(wanted))):
            return Instrument()
        url = self._url(symbol)
        if not (dates := self._kept.get(self.http.located(url))):
            dates = self.http.json(url, lambda body: [body["startDate"], body["endDate"]])
            self._kept.put(dates, self.http.located(url))
        if not all(dates):
            raise ProviderError(f"Tiingo has no prices at all of {symbol!r}. Check it.", lasting=True)
        life = calendar.span_of(*(date.fromisoformat(day[:10]) for day in dates))
        return Instrument({}, life.start, life.end if life.end < self._now() - _ENDED_AFTER else None)

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        calendar, source = self._calendar, self.http.located(f"{self._url(symbol)}/prices")
        prices = self._unused_prices(symbol, calendar.whole_days(span))
        final = calendar.midnight_of(prices.days) + _FINAL_AT <= prices.at
        rows, days = pa.table(prices.columns).filter(final), prices.days[final]
        if not len(days):
            return
        if self._feed.on_grid:
            bars = daily_bars(calendar, days, **{ours: rows[theirs] for ours, theirs in _BARS.items()})
            yield Answer(span, [within(bars, span)], source)
            return
        # An action stands on its day's row, so only the days with a row are known to have none.
        for priced in calendar.day_spans(days):
            yield from action_answers(calendar, priced.within(span), _actions(rows, days), source)

    def _range(self) -> Span:
        today = self._calendar.day_of(self._now())
        return self._calendar.span_of(self._feed.start, min(self._feed.end or today, today))

    def _url(self, symbol: str) -> str:
        return f"{_URL}/{quote(symbol.upper(), safe='')}"

    def _unused_prices(self, symbol: str, wanted: Span) -> _Prices:
        """To ask for days that this feed has had from a reply is to ask for news, which needs another."""
        key = self._feed.name, self.http.located(self._url(symbol))
        prices = self._prices(symbol, wanted)
        at, *used = self._kept.get(*key) or [()]
        used = union(Span(*each) for each in used if at == prices.at)
        if not subtract([wanted], used):
            prices, used = self._prices(symbol, wanted, anew=True), ()
        self._kept.put([prices.at, *union(used, [wanted])], *key)
        return prices

    def _prices(self, symbol: str, wanted: Span, *, anew: bool = False) -> _Prices:
        url = f"{self._url(symbol)}/prices"
        kept = None if anew else self._kept.get(self.http.located(url))
        if kept and (prices := _Prices(*kept)).start <= wanted.start and wanted.end <= prices.end:
            return prices
        at, whole = self._now(), self._range()
        asked = Span(min(whole.start, wanted.start), max(whole.end, wanted.end))
        first, last = self._calendar.days_of(asked)
        columns = self.http.json(url, _columns, {"startDate": f"{first}", "endDate": f"{last}"})
        self._kept.put(prices := _Prices(at, *asked, columns), self.http.located(url))
        return prices


def _days(dates: Any) -> Ints:
    """Each is a trading date, written as midnight in UTC."""
    return integers(pc.utf8_slice_codeunits(dates, 0, 10).cast(pa.date32()))


def _columns(body: Any) -> dict[str, list[str | None]]:
    rows = text_columns(body, *_FIELDS).sort_by("date")
    if any(rows[name].null_count for name in ("date", "divCash", "splitFactor")):
        raise ValueError("a row lacks a field")
    _days(rows["date"])
    for name in _FIELDS[1:]:
        floats(rows[name])
    return rows.to_pydict()


def _actions(rows: pa.Table, days: Ints) -> Iterator[Action]:
    for name, action, none in (("splitFactor", "split", 1), ("divCash", "dividend", 0)):
        for at in np.flatnonzero(floats(rows[name]) != none):
            yield Action(day_from_number(days[at]), action, Decimal(rows[name][at].as_py()))


def _spent_quota(body: str) -> ProviderError | None:
    """It may come with status 200. That of symbols a month does not hold up those that it has counted."""
    if "run over your" not in body:
        return None
    message = f"Tiingo's quota is spent ({excerpt(body)}). A later sync or the sensors ask again."
    return ProviderError(message, lasting=True) if "symbol" in body else BannedError(message)
