"""Binance's public archive: daily and monthly zips, each checked against its published SHA-256."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from resources.core.intervals import Span
from resources.core.times import DAY, to_datetime, to_ns
from resources.kinds import Kind
from resources.providers.binance.options import BinanceFeed
from resources.providers.http.client import Http
from resources.providers.http.downloaded import read_and_delete
from resources.providers.http.errors import RejectedError, TransientError


def day_of(moment: int) -> Span:
    return Span(moment // DAY * DAY, moment // DAY * DAY + DAY)


def month_of(moment: int) -> Span:
    first = to_datetime(day_of(moment).start).replace(day=1)
    return Span(to_ns(first), to_ns((first + timedelta(days=31)).replace(day=1)))


def utc_months(span: Span) -> Iterator[Span]:
    while not span.empty:
        part = month_of(span.start).within(span)
        yield part
        span = Span(part.end, span.end)


@dataclass(frozen=True)
class ArchiveFile:
    source: str  # its address and digest: a new digest means that Binance published it again
    tables: Iterator[pa.Table]


class Archive:
    """A period is a whole UTC day or month."""

    def __init__(self, http: Http, feed: BinanceFeed) -> None:
        self._http, self._feed = http, feed

    def of(self, feed: BinanceFeed) -> "Archive":
        return Archive(self._http, feed)

    def _url(self, symbol: str, period: Span) -> str:
        feed, daily = self._feed, period.end - period.start == DAY
        symbol = quote(symbol, safe="")
        if feed.kind is Kind.CANDLES:
            label, folder = feed.timeframe, f"klines/{symbol}/{feed.timeframe}"
        else:
            label = "trades" if feed.trades == "raw" else "aggTrades"
            folder = f"{label}/{symbol}"
        return (
            f"https://data.binance.vision/data/{'futures/um' if feed.market == 'usdm' else 'spot'}/"
            f"{'daily' if daily else 'monthly'}/{folder}/"
            f"{symbol}-{label}-{period.start_time:{'%Y-%m-%d' if daily else '%Y-%m'}}.zip"
        )

    def has(self, symbol: str, period: Span) -> bool:
        try:
            self._http.touch(self._url(symbol, period))
        except RejectedError as error:
            if error.status != 404:
                raise
            return False
        return True

    def get(self, symbol: str, period: Span, folder: Path) -> ArchiveFile | None:
        """None for a 404, which may mean late, lost or never there."""
        url = self._url(symbol, period)
        path, address = folder / url.rpartition("/")[2], self._http.located(url)
        try:
            digest = self._http.retrying(lambda: self._download(url, path))
        except RejectedError as error:
            if error.status != 404:
                raise
            return None
        return ArchiveFile(f"{address} {digest}", read_and_delete(path, address, self._feed))

    def _download(self, url: str, path: Path) -> str:
        digest = self._http.download(url, path)
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                raise self._http.not_data(url, file.read(10_000), "a whole zip file")
        try:
            text = self._http.text(f"{url}.CHECKSUM")
        except RejectedError as error:
            if error.status != 404:
                raise
            return f"sha256:{digest} (none published)"  # the zip's own CRC is still checked as it is read
        if not (published := re.match(r"\s*([0-9a-f]{64})\b", text.lower())):
            raise self._http.not_data(f"{url}.CHECKSUM", text.encode(), "a checksum")
        if published[1] != digest:
            raise TransientError(
                f"{self._http.located(url)} does not match its checksum: its SHA-256 is {digest}, and "
                f"Binance publishes {published[1]}. Nothing of it is stored until the two agree.",
                lasting=True,
            )
        return f"sha256:{digest}"
