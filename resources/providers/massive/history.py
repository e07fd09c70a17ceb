"""Massive's records, and how much of the time around them they speak for."""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, HOUR, MINUTE, SECOND
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.http.client import Http
from resources.providers.http.provider import NetworkFeed, Vendor
from resources.providers.massive.market import Market
from resources.providers.massive.reference import Reach, Tickers, unknown_ticker
from resources.providers.massive.rest import HOST, Rest, policy
from resources.providers.massive.silences import Silences
from resources.providers.shares import Action, action_answers
from resources.providers.tables import answers_by_page, joined, within

_PLANS_DELAY = 15 * MINUTE  # most plans leave out that much in silence
_FULL_GROUP = 250  # of symbols that are fetched together, so that more may follow
_BARS_AT_ONCE = 50 * DAY  # their minutes fit one page, whose edge would otherwise cut a longer bar in two
_FINAL_AFTER = 20 * HOUR  # midnight. Extended hours add to a daily bar's volume until then


class Massive(Vendor):
    def __init__(self, feed: NetworkFeed, context: ProviderContext) -> None:
        self.http = Http(context, feed.base_url, policy(feed.base_url))
        self._feed, self._now, self._calendar = feed, context.now, feed_calendar(feed)
        self._rest = Rest(self.http, feed, self._calendar, context.now)
        self._source = self.http.located(f"{HOST}/")
        self._tickers = Tickers(self._rest, self._calendar, context, self._source)
        self._reach = Reach(self._rest, self._calendar, context.now)
        self._market = Market(self._rest, self._calendar, context.scratch, f"{self._source}v2/aggs/grouped")
        self._group: tuple[Collection[str], Span] = (), Span(0, 0)
        self._actions: tuple[Span, dict[str, list[Action]]] = Span(0, 0), {}  # of the whole market

    def close(self) -> None:
        self._market.close()
        self.http.close()

    def catalog(self) -> dict[str, Instrument]:
        """Without those that had ended before the feed's start, which are most."""
        start = self._calendar.instant(self._feed.start)
        return {
            s: each for s, each in self._tickers.catalog.items() if (each.listed_until or FOREVER) > start
        }

    def instrument(self, symbol: str) -> Instrument:
        """A named symbol's dates cost requests, so they are asked for only where it is silent."""
        return (
            self._tickers.catalog.get(_ticker(symbol), Instrument()) if self._feed.patterns else Instrument()
        )

    def expect(self, symbols: Collection[str], span: Span) -> None:
        self._group = set(map(_ticker, symbols)), span

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        symbol, asked = _ticker(symbol), span
        if (span := self._reach.clipped(symbol, asked)).start > asked.start:
            yield Answer(Span(asked.start, span.start), source=self._source, absent="beyond_history")
        if (span := span.within(Span(-FOREVER, self._final_before()))).empty:
            return
        market = self._market_span(symbol, span)
        if self._feed.kind is Kind.ACTIONS:
            yield from self._action_answers(symbol, span, market)
        elif market:
            given = self._market.answers(symbol, span, (self._group[0], market))
            yield from self._silences(symbol, span, in_market=True).around(given)
        else:
            yield from self._silences(symbol, span, in_market=False).around(self._own(symbol, span))

    def _silences(self, symbol: str, span: Span, *, in_market: bool) -> Silences:
        return Silences(self._feed, self._calendar, self._tickers, self._reach, symbol, span, in_market)

    def _final_before(self) -> int:
        feed, now = self._feed, self._now()
        if feed.kind is Kind.ACTIONS:
            return FOREVER
        if feed.daily:
            return self._calendar.instant(self._calendar.day_of(now + DAY - _FINAL_AFTER))
        unit = feed.step or 1
        return (now - max(feed.delay, _PLANS_DELAY)) // unit * unit

    def _market_span(self, symbol: str, span: Span) -> Span | None:
        """The time to ask the whole market for, if that takes fewer requests than to ask for each symbol."""
        symbols, whole = self._group
        if not self._feed.daily or symbol not in symbols or span.within(whole) != span:
            return None
        whole = whole.within(Span(self._reach.edge, min(self._final_before(), self._now() + DAY)))
        count = self._symbol_count if len(symbols) >= _FULL_GROUP else len(symbols)
        has_them = self._actions[0].within(whole) == whole
        return whole if has_them or len(self._market.unasked(whole)) < count else None

    @cached_property
    def _symbol_count(self) -> int:
        matches = self._feed.matching(self.catalog()) if self._feed.patterns else []
        return len(self._feed.named) + len(matches)

    def _action_answers(self, symbol: str, span: Span, market: Span | None) -> Iterator[Answer]:
        if market and self._actions[0].within(market) != market:
            self._actions = market, _by_ticker(self._rest.actions(None, market))
        found = self._actions[1] if market else _by_ticker(self._rest.actions(symbol, span))
        # Most have no action, so only its ticker can show a misspelling.
        if not (
            symbol in found or (market and symbol in self._tickers.catalog) or self._tickers.life(symbol)
        ):
            raise unknown_ticker(symbol)
        return action_answers(self._calendar, span, found.get(symbol, []), self._source)

    def _own(self, symbol: str, span: Span) -> Iterator[Answer]:
        feed, calendar, source = self._feed, self._calendar, self._source
        if feed.kind is Kind.QUOTES:
            pages = self._rest.ticks(symbol, span)
            yield from answers_by_page(feed, pages, span, f"{source}v3/quotes", complete=True)
            return
        while not span.empty:
            if feed.on_grid:
                days = calendar.whole_days(Span(span.start, span.start + _BARS_AT_ONCE))
                part = span if feed.daily else span.within(days)
                pages, path = self._rest.bars(symbol, part), "v2/aggs"
            else:  # a trade may reach the tape long after it was made, even on the next morning
                part = span.within(calendar.whole_days(Span(span.start, span.start + 1)))
                reported = max(int(calendar.hours.next_open(np.array([part.end]))[0]), part.end + HOUR)
                asked = Span(part.start - SECOND, min(reported, self._now()))
                pages, path = self._rest.ticks(symbol, asked), "v3/trades"
            yield Answer(
                part, [joined(feed.kind, (within(p, part) for p in pages))], source + path, complete=True
            )
            span = Span(part.end, span.end)


def _ticker(symbol: str) -> str:
    """Case matters, as in the preferred share BACpB, but no ticker is all in lower case."""
    return symbol.upper() if symbol.islower() else symbol


def _by_ticker(actions: Iterable[tuple[str, Action]]) -> dict[str, list[Action]]:
    found = defaultdict(list)
    for ticker, action in actions:
        found[ticker].append(action)
    return dict(found)
