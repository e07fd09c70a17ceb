"""When a Binance symbol was listed: by exchangeInfo, and by its first and last real bars.

After a contract is settled, Binance goes on publishing flat bars with no volume. It forgets a contract whose
name it has used again, and in time removes one from exchangeInfo, but the archive keeps them all.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, HOUR, MINUTE, day_number, parse_time
from resources.providers.binance.archive import Archive, is_damage, month_of
from resources.providers.binance.rest import PAGE, Rest, moment_in
from resources.providers.http.errors import BannedError, tolerating
from resources.providers.http.provider import day_of
from resources.providers.tables import times

_ENDED = ("SETTLING", "DELIVERED", "CLOSE")
# A pair that is not trading is in maintenance or delisted. After this long with no bar, it is the second.
_DELISTED_AFTER = 7 * DAY
_NO_REAL_ONBOARD_DATE = parse_time("2019-09-25T08:00Z")  # which many early contracts share
_DAYS_PROBED = 62


class _Files(NamedTuple):
    archive: Archive
    periods: list[Span]


@dataclass(frozen=True)
class Life:
    """Of one symbol, from `since` on. What happened before that is not looked into."""

    symbol: str
    since: int
    archive: Archive
    rest: Rest
    folder: Path
    now: int
    in_archive: Callable[[str], bool | None]  # by the listing of its symbols; None if there is none

    def beginning(self, entry: dict[str, Any]) -> tuple[int | None, tuple[Span, ...]]:
        """When it was first listed, and any pause before it was listed again."""
        onboard = self._onboard_date(entry)
        if onboard and onboard + DAY <= self.since:
            return onboard, ()
        first = None
        with tolerating(400, 404):
            opens = times(self.rest.klines(self._bars.feed, self.symbol, 1, Span(0, self.now)))
            first = int(opens[0]) if len(opens) else None
        # Trading may open some hours after that date. Any longer, and bars are lost.
        began = onboard if first is None or (onboard and first > onboard + DAY) else first
        if began is None:
            return None, ()
        earliest = (self.first_in_archive(began) if began > self.since else None) or began
        if onboard and earliest < onboard - self._step:
            return earliest, self._pause_before(began, onboard)
        return earliest, ()

    def _onboard_date(self, entry: dict[str, Any]) -> int | None:
        onboard = moment_in(entry, "onboardDate")
        if entry.get("status") == "PENDING_TRADING":  # its date may have been put off
            return max(onboard or 0, self.now + 2 * DAY)
        return None if onboard == _NO_REAL_ONBOARD_DATE else onboard

    def _pause_before(self, began: int, onboard: int) -> tuple[Span, ...]:
        resumed = began if began > onboard - self._step else onboard // self._step * self._step
        ended = self._last_real(resumed)
        return (Span(ended, resumed),) if ended and resumed - ended >= max(HOUR, self._step) else ()

    def end(self, entry: dict[str, Any]) -> int | None:
        if (status := entry.get("status", "TRADING")) in ("TRADING", "PENDING_TRADING"):
            return None
        if (delivery := moment_in(entry, "deliveryDate")) and delivery < self.now:
            return delivery
        last = self._last_real(None)
        return last if last and (status in _ENDED or last < self.now - _DELISTED_AFTER) else None

    def in_archive_alone(self) -> tuple[int | None, int | None] | None:
        """The first and last real bar of a symbol that exchangeInfo lacks; None if it is unknown."""
        if not self._files.periods:
            return (self.since, self.since) if self.in_archive(self.symbol) else None
        last = self._last_in_archive(FOREVER)
        if last is None:  # its files hold nothing but filler
            return self.since, self.since
        # Later files may be still to come.
        return self.first_in_archive(FOREVER), last if last < self._horizon else None

    def first_in_archive(self, before: int) -> int | None:
        first = before
        for period in sorted(self._files.periods, key=lambda period: (period.start, -period.end)):
            if period.start >= first:
                break
            if period.end <= self.since:
                return period.start
            first = min([first, *(span.start for span in self._real_in(period, before))])
        return first if first < before else None

    def _last_in_archive(self, before: int) -> int | None:
        last = 0
        for period in sorted(self._files.periods, key=lambda period: (-period.end, period.start)):
            if period.end <= max(last, self.since):
                return max(last, period.end)
            if period.start < before:
                last = max([last, *(span.end for span in self._real_in(period, before))])
        return last or None

    def _last_real(self, before: int | None) -> int | None:
        """When the last real bar ends."""
        with tolerating(400, 404):
            newest = self.rest.klines(self._bars.feed, self.symbol, PAGE, before=before)
            if len(real := _real_times(newest, before or FOREVER)):
                return int(real[-1]) + self._step
        last = self._last_in_archive(before or FOREVER)
        # Later files may be still to come.
        return last if before or (last or 0) < self.now - 2 * DAY else None

    def _real_in(self, period: Span, before: int) -> Iterator[Span]:
        """From the first to the last real record of each part of a file. A damaged one counts as real."""
        archive = self._files.archive
        try:
            for table in archive.get(self.symbol, period, self.folder)[0]:
                if len(real := _real_times(table, before, priced_only=archive.feed.series != "trades")):
                    yield Span(int(real.min()), int(real.max()) + (archive.feed.step or MINUTE))
        except ProviderError as error:
            if not is_damage(error):
                raise
            if not any(other != period and other.within(period) == other for other in self._files.periods):
                yield period.within(Span(0, before))

    @cached_property
    def _bars(self) -> Archive:
        feed = self.archive.feed
        return self.archive.of_bars((feed.timeframe or "") if feed.step >= MINUTE else "1m")

    @property
    def _step(self) -> int:
        return self._bars.feed.step

    @property
    def _horizon(self) -> int:
        end = self.archive.feed.end
        return min(day_of(self.now).start, (day_number(end) + 1) * DAY if end else FOREVER)

    @cached_property
    def _files(self) -> _Files:
        """Those of ordinary bars, whose volume shows what is real, or failing that the feed's own."""
        others = [] if self._bars == self.archive else [self.archive.of_bars("1h"), self.archive]
        archives = [self._bars, *others]
        for archive in archives:
            if periods := self._listed(archive):
                return _Files(archive, periods)
        if self.in_archive(self.symbol) is False:
            return _Files(self._bars, [])
        for archive in archives:
            if periods := list(self._probed(archive)):
                return _Files(archive, periods)
        return _Files(self._bars, [])

    def _listed(self, archive: Archive) -> list[Span]:
        """Empty where the listing cannot be had, as at a mirror."""
        try:
            return [] if self.in_archive(self.symbol) is None else list(archive.periods(self.symbol))
        except BannedError:
            raise
        except ProviderError:
            return []

    def _probed(self, archive: Archive) -> Iterator[Span]:
        """The feed's months, and the days at both its ends, asked for one by one."""
        start, months = day_number(archive.feed.start) * DAY, []
        month = month_of(start)
        while month.start < self._horizon:
            if month.end <= self.now and archive.has(self.symbol, month):
                months.append(month)
            month = month_of(month.end)
        yield from months
        days = range(start, self._horizon, DAY)
        for day in map(day_of, sorted({*days[:_DAYS_PROBED], *days[-_DAYS_PROBED:]})):
            if month_of(day.start) not in months and archive.has(self.symbol, day):
                yield day


def _real_times(records: pa.Table, before: int, *, priced_only: bool = False) -> np.ndarray:
    at = times(records)
    with suppress(KeyError):  # only bars have a volume
        at = at if priced_only else at[records["volume"].cast(pa.float64()).to_numpy() > 0]
    return at[at < before]
