"""Binance's public archive: daily and monthly zips, each checked against its published SHA-256."""

import hashlib
import re
import zipfile
from collections.abc import Iterable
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
from resources.providers.http.errors import TransientError, tolerating
from resources.providers.http.provider import day_of


def month_of(moment: int) -> Span:
    first = to_datetime(day_of(moment).start).replace(day=1)
    return Span(to_ns(first), to_ns((first + timedelta(days=31)).replace(day=1)))


@dataclass(frozen=True)
class Archive:
    """A period is a whole UTC day or month."""

    http: Http
    feed: BinanceFeed

    def _url(self, symbol: str, period: Span) -> str:
        feed, daily = self.feed, period.end - period.start == DAY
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
        with tolerating(404):
            self.http.touch(self._url(symbol, period))
            return True
        return False

    def get(self, symbol: str, period: Span, folder: Path) -> tuple[Iterable[pa.Table], str]:
        """The records, and the file's address and digest. Neither for a 404: late, lost or never there."""
        url = self._url(symbol, period)
        path, address = folder / url.rpartition("/")[2], self.http.located(url)
        with tolerating(404):
            digest = self.http.retrying(lambda: self._download(url, path))
            return read_and_delete(path, address, self.feed), f"{address} {digest}"
        return (), ""

    def _download(self, url: str, path: Path) -> str:
        self.http.download(url, path)
        with path.open("rb") as file:
            if not zipfile.is_zipfile(path):
                raise self.http.not_data(url, file.read(10_000), "a whole zip file")
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        text = None
        with tolerating(404):
            text = self.http.text(f"{url}.CHECKSUM")
        if text is None:
            return f"sha256:{digest} (none published)"  # the zip's own CRC is still checked as it is read
        if not (published := re.match(r"\s*([0-9a-f]{64})\b", text.lower())):
            raise self.http.not_data(f"{url}.CHECKSUM", text.encode(), "a checksum")
        if published[1] != digest:
            raise TransientError(
                f"{self.http.located(url)} does not match its checksum: its SHA-256 is {digest}, and "
                f"Binance publishes {published[1]}. Nothing of it is stored until the two agree.",
                lasting=True,
            )
        return f"sha256:{digest}"
