"""What Massive says of tickers, and how far back the account's plan reaches."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from functools import cache, cached_property
from typing import Any

from resources.calendars.calendar import Calendar
from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, HOUR, day_from_number, day_number
from resources.providers.base import Instrument, ProviderContext
from resources.providers.http.errors import tolerating
from resources.providers.http.kept import KeptReplies
from resources.providers.massive.rest import Rest
from resources.providers.tables import within

_ATTRIBUTES = {"name": "name", "type": "type", "primary_exchange": "exchange"}
_ONE_PAGE = 1000
_LONG_LIST_KEPT = 12 * HOUR  # the whole market's takes minutes on the free plan
_SURELY_IN_PLAN = 7 * DAY  # ago
_LOOK_BACK = 14 * DAY


class Tickers:
    def __init__(self, rest: Rest, calendar: Calendar, context: ProviderContext, source: str) -> None:
        self._rest, self._calendar, self._source = rest, calendar, source
        self._kept = KeptReplies(context, "massive", _LONG_LIST_KEPT)
        self.life, self.listed_on = cache(self._life), cache(self._listed_on)
        self.delistings = cache(self._delistings)

    @cached_property
    def catalog(self) -> dict[str, Instrument]:
        """A ticker that was used again has its latest company."""
        dead = sorted(self._list(active="false"), key=lambda row: row["delisted_utc"] or "")
        if not (living := self._list(active="true")):
            raise ProviderError(f"{self._source} lists no tickers at all. Check base_url.", lasting=True)
        return {row["ticker"]: self._described(row) for row in [*dead, *living]}

    def _life(self, symbol: str) -> Span | None:
        """From its listing to the start of the day on which it was delisted, as far as those are known.

        None for a ticker that never was.
        """
        details, end = self._rest.details(symbol), FOREVER
        if not (details and details.get("active", True)):
            dead = [row for row in self._list(ticker=symbol, active="false") if row["ticker"] == symbol]
            if not (details or dead):
                return None
            if delisted := max(filter(None, map(_delisted, [details, *dead])), default=None):
                end = self._calendar.instant(delisted)
                details = details or self._rest.details(symbol, date=f"{delisted - timedelta(days=1)}")
        listed = details.get("list_date")
        return Span(self._calendar.instant(date.fromisoformat(listed)) if listed else -FOREVER, end)

    def _delistings(self, symbol: str | None) -> dict[str, list[int]]:
        """By ticker, for that one or the whole market."""
        found, only = defaultdict(list), {"ticker": symbol} if symbol else {}
        for row in self._list(**only, active="false"):
            if day := _delisted(row):
                found[row["ticker"]].append(self._calendar.instant(day))
        return found

    def _listed_on(self, day: date) -> set[str]:
        return {row["ticker"] for row in self._list(active="true", date=f"{day}")}

    def _list(self, **params: str) -> list[dict[str, Any]]:
        if rows := self._kept.get(self._source, params):
            return rows
        if len(rows := self._rest.tickers(**params)) > _ONE_PAGE:
            self._kept.put(rows, self._source, params)
        return rows

    def _described(self, row: dict[str, Any]) -> Instrument:
        attributes = {ours: row[theirs] for theirs, ours in _ATTRIBUTES.items() if row[theirs]}
        attributes["status"] = "active" if row["active"] else "inactive"
        delisted = None if row["active"] else _delisted(row)
        return Instrument(attributes, listed_until=self._calendar.span_of(delisted).end if delisted else None)


class Reach:
    """A range partly before the plan's history is shortened in silence. One wholly before it is a 403."""

    def __init__(self, rest: Rest, calendar: Calendar, now: Callable[[], int]) -> None:
        self._rest, self._calendar, self._now = rest, calendar, now
        self.edge = -FOREVER  # where the plan's history begins, if some day was refused
        self._allowed_from = self._seen_from = FOREVER

    def clipped(self, symbol: str, span: Span) -> Span:
        """The part of `span` that the plan includes."""
        if self.edge == -FOREVER and span.start < min(self._allowed_from, self._now() - _SURELY_IN_PLAN):
            first, last = (
                day_number(self._calendar.day_of(at)) for at in (span.start, self._now() - _SURELY_IN_PLAN)
            )
            if not self._allows(symbol, first):
                # The last day must be allowed, or else the key is at fault.
                self.has_records(symbol, self._calendar.span_of(day_from_number(last)))
                first += bisect_left(range(first, last), True, key=lambda day: self._allows(symbol, day))
                self.edge = self._calendar.instant(day_from_number(first))
            self._allowed_from = span.start
        return Span(min(max(span.start, self.edge), span.end), span.end)

    def is_whole_from(self, symbol: str, start: int) -> bool:
        """Whether the plan gives a record from before `start`, so that it cannot have cut a reply there."""
        if self._seen_from > start:
            with tolerating(403):
                if self.has_records(symbol, Span(start - _LOOK_BACK, start)):
                    self._seen_from = start
        return self._seen_from <= start

    def has_records(self, symbol: str, span: Span) -> bool:
        return within(self._rest.first(symbol, span), span).num_rows > 0

    def _allows(self, symbol: str, day: int) -> bool:
        with tolerating(403):
            self.has_records(symbol, self._calendar.span_of(day_from_number(day)))
            return True
        return False


def unknown_ticker(symbol: str) -> ProviderError:
    problem = f"Massive has no ticker {symbol!r}, listed or dead. Check its spelling and its case."
    return ProviderError(problem, lasting=True)


def _delisted(row: dict[str, Any]) -> date | None:
    return date.fromisoformat(row["delisted_utc"][:10]) if row.get("delisted_utc") else None
