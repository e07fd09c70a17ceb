"""Tardis's files, which are cut by the time of arrival, and what its API says of their range and outages."""

import gzip
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard
from urllib.parse import quote

from resources.core.errors import ProviderError, suggestion
from resources.core.intervals import Span, Spans, clip, union
from resources.core.times import DAY, FOREVER, parse_time, to_datetime
from resources.kinds import Kind
from resources.providers.base import Answer, Instrument, ProviderContext
from resources.providers.http.client import Http, HttpPolicy
from resources.providers.http.downloaded import read_and_delete
from resources.providers.http.errors import RejectedError
from resources.providers.http.provider import Vendor, day_of, each_period, key_from_environment
from resources.providers.tables import set_aside, within
from resources.providers.tardis.options import TardisFeed
from resources.records.spool import Spool

_ABOUT_KEYS = "Set TARDIS_API_KEY to a key whose plan covers this data. Only each month's first day is free."
_OUT_OF_RANGE = "140"
_ALL_TIME = Span(0, FOREVER)


@dataclass(frozen=True)
class _Dataset:
    available: Span = _ALL_TIME
    entry: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Exchange:
    datasets: dict[str, _Dataset] = field(default_factory=dict)
    exported_until: int | None = None
    incidents: Spans = ()


class Tardis(Vendor):
    def __init__(self, feed: TardisFeed, context: ProviderContext) -> None:
        key = key_from_environment("TARDIS_API_KEY")
        keys = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = Http(context, feed.base_url, HttpPolicy(keys=keys, about_keys=_ABOUT_KEYS))
        self.feed, self.now, self.keyless = feed, context.now, not key
        self.exchange_id = quote((feed.exchange or feed.venue).lower(), safe="")
        self.data_type = "incremental_book_L2" if feed.kind is Kind.BOOK else feed.kind.value

    @cached_property
    def exchange(self) -> _Exchange:
        try:
            return self.http.json(f"https://api.tardis.dev/v1/exchanges/{self.exchange_id}", _exchange)
        except RejectedError as error:
            if error.status == 404:  # the files can be had without it, but then prove less
                return _Exchange()
            if error.status == 400:
                way_out = "Set venue, or exchange, to an exchange's id at Tardis."
                raise ProviderError(f"{error} {way_out}", lasting=True) from None
            raise

    def dataset(self, symbol: str) -> _Dataset:
        known = self.exchange.datasets
        if known and _file_name(symbol) not in known:
            raise ProviderError(
                f"Tardis has no symbol {symbol!r} on {self.exchange_id}.{suggestion(symbol, known, most=3)}",
                lasting=True,
            )
        dataset = known.get(_file_name(symbol), _Dataset())
        if self.data_type not in (offered := dataset.entry.get("dataTypes") or [self.data_type]):
            raise ProviderError(
                f"Tardis has no {self.data_type} of {symbol!r}, only {', '.join(offered)}.", lasting=True
            )
        return dataset

    def instrument(self, symbol: str) -> Instrument:
        dataset = self.dataset(symbol)
        since, until = dataset.available
        # A symbol that is there from Tardis's first day on the exchange was listed before it.
        first_day = min((other.available.start for other in self.exchange.datasets.values()), default=0)
        return Instrument(
            {"type": dataset.entry["type"]} if dataset.entry.get("type") else {},
            since if since > first_day else None,
            until if until < FOREVER else None,
        )

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        available = self.dataset(symbol).available
        if span.start < available.start:
            yield Answer(Span(span.start, min(span.end, available.start)), absent="beyond_history")
        span = span.within(available)
        yield from each_period(span, day_of, _Files(self, symbol, span, available, folder).day)


class _Files:
    """One fetch. Each file is read once, and its rows are set aside by the day that they belong to."""

    def __init__(self, tardis: Tardis, symbol: str, span: Span, available: Span, folder: Path) -> None:
        self._tardis, self._symbol, self._span, self._available = tardis, symbol, span, available
        self._folder, self._spool = folder, Spool(folder)
        self._outcomes: dict[int, str | ProviderError | None] = {}
        self._denied: RejectedError | None = None
        self._out_of_range: set[int] = set()

    def day(self, span: Span) -> Iterator[Answer]:
        tardis, midnight = self._tardis, span.start // DAY * DAY
        # Exchanges' clocks differ from Tardis's, so a day's trades can be in the files on either side of it.
        trades = tardis.feed.kind is Kind.TRADES
        days = [midnight - DAY, midnight, midnight + DAY] if trades else [midnight]
        outcomes = {day: self._read(day) for day in days}
        own, records = outcomes[midnight], midnight // DAY in self._spool
        tables = self._spool.take(midnight // DAY)
        if self._needs_a_key(own):
            yield Answer(span, error=own)  # the first of the next month is free again
            return
        for day, outcome in outcomes.items():  # a neighbour that the plan does not cover is done without
            needed = day == midnight or not isinstance(outcome, RejectedError)
            if needed and isinstance(outcome, ProviderError):
                raise outcome
        if own is None:
            # availableTo may name the first day without data. Later days are exported, so it is not late.
            if midnight in self._out_of_range and midnight + DAY == self._available.end:
                yield Answer(span, absent="not_listed")
            return
        incidents = clip(tardis.exchange.incidents, span)
        complete = not incidents and self._is_exported(midnight + DAY, may_spill=trades and records)
        yield Answer(span, tables, str(own), complete, lacking=incidents)

    def _is_exported(self, end: int, *, may_spill: bool) -> bool:
        """Whether all of the day before `end` is, where its last records may be in the next file."""
        if end > (self._tardis.exchange.exported_until or 0):
            return False
        return not may_spill or end >= self._available.end or isinstance(self._outcomes[end], str)

    def _needs_a_key(self, outcome: object) -> TypeGuard[RejectedError]:
        return isinstance(outcome, RejectedError) and outcome.status in (401, 403) and self._tardis.keyless

    def _read(self, midnight: int) -> str | ProviderError | None:
        """The file's address once it is read, the reason why it was not, or None if there is no such file."""
        if midnight not in self._outcomes:
            try:
                self._outcomes[midnight] = self._download(midnight)
            except ProviderError as error:
                self._outcomes[midnight] = error
        return self._outcomes[midnight]

    def _download(self, midnight: int) -> str | None:
        tardis, http = self._tardis, self._tardis.http
        exported = min(tardis.exchange.exported_until or FOREVER, tardis.now() - DAY)
        if midnight > exported or Span(midnight, midnight + DAY).within(self._available).empty:
            return None
        if self._denied and to_datetime(midnight).day != 1:  # with no key, it is no use asking again
            raise self._denied
        url = (
            f"https://datasets.tardis.dev/v1/{tardis.exchange_id}/{tardis.data_type}/"
            f"{to_datetime(midnight):%Y/%m/%d}/{quote(_file_name(self._symbol), safe='')}.csv.gz"
        )
        path = self._folder / f"{to_datetime(midnight):%F}.csv.gz"
        try:
            has_rows = http.retrying(lambda: _save(http, url, path))
        except RejectedError as error:
            if error.code == _OUT_OF_RANGE:
                self._out_of_range.add(midnight)
            if error.status == 404 or error.code == _OUT_OF_RANGE:  # either may mean "not yet"
                return None
            if self._needs_a_key(error) and self._span.start <= midnight:
                self._denied = error
            raise
        if has_rows:
            self._set_aside(path, http.located(url), midnight)
        return http.located(url)

    def _set_aside(self, path: Path, url: str, midnight: int) -> None:
        feed = self._tardis.feed
        rows = Spool(self._folder)  # apart, so that a file that fails half-way leaves nothing
        # A book's file begins with a snapshot, which the last messages of the one before must not follow.
        own = Span(midnight, midnight + DAY) if feed.kind is Kind.BOOK else self._span
        for table in read_and_delete(path, url, feed):
            set_aside(rows, within(table, self._span.within(own)))
        self._spool.absorb(rows)


def _save(http: Http, url: str, path: Path) -> bool:
    """Whether the file has rows. There is no checksum, but reading a gzip to its end checks its CRC."""
    http.download(url, path)
    try:
        with gzip.open(path) as file:
            head = file.read(1 << 20)
            while file.read(1 << 20):
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error):
        with path.open("rb") as raw:
            raise http.not_data(url, raw.read(10_000), "a whole gzip file") from None
    header, _, rest = head.strip().partition(b"\n")
    if header and b"timestamp" not in header:
        raise http.not_data(url, head, "a table")
    return bool(rest)


def _file_name(symbol: str) -> str:
    return symbol.upper().replace("/", "-").replace(":", "-")


def _moment(text: str | None) -> int | None:
    return parse_time(text) if text else None


def _exchange(body: Any) -> _Exchange:
    datasets = body["datasets"]
    exported = _moment(datasets.get("exportedUntil"))

    def dataset(entry: dict[str, Any]) -> _Dataset:
        # availableTo names the last day. For a symbol that still trades it keeps up with the export.
        last = _moment(entry.get("availableTo"))
        end = last // DAY * DAY + DAY if last else FOREVER
        ended = exported is not None and end < exported
        return _Dataset(Span(_moment(entry.get("availableSince")) or 0, end if ended else FOREVER), entry)

    reports = body.get("incidentReports") or ()
    return _Exchange(
        {_file_name(entry["id"]): dataset(entry) for entry in datasets.get("symbols", ())},
        exported,
        union(Span(_moment(report["from"]) or 0, _moment(report.get("to")) or FOREVER) for report in reports),
    )
