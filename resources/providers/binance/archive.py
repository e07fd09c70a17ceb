"""Binance's public archive: daily and monthly zips, each checked against its published SHA-256."""

import hashlib
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import DAY, parse_time, to_datetime, to_ns
from resources.kinds import Kind
from resources.providers.binance.bucket import names_in
from resources.providers.binance.options import BinanceFeed
from resources.providers.http.client import Http
from resources.providers.http.downloaded import read_and_delete
from resources.providers.http.errors import BannedError, RejectedError, TransientError, tolerating
from resources.providers.http.provider import day_of

_LABELS = {Kind.FUNDING: "fundingRate", Kind.OPEN_INTEREST: "metrics"}


def month_of(moment: int) -> Span:
    first = to_datetime(day_of(moment).start).replace(day=1)
    return Span(to_ns(first), to_ns((first + timedelta(days=31)).replace(day=1)))


def is_damage(error: ProviderError) -> bool:
    """Whether a file came and cannot be used, so that other sources may stand in for it."""
    return error.lasting and not isinstance(error, BannedError | RejectedError)


@dataclass(frozen=True)
class Archive:
    """The files of one feed's kind. A period is a whole UTC day or month."""

    http: Http
    feed: BinanceFeed

    def of_bars(self, timeframe: str) -> "Archive":
        """The same market's ordinary candles."""
        bars = {"kind": Kind.CANDLES, "timeframe": timeframe, "series": "trades"}
        return replace(self, feed=self.feed.model_copy(update=bars))

    @property
    def _label(self) -> str:
        if self.feed.kind is Kind.TRADES:
            return "trades" if self.feed.trades == "raw" else "aggTrades"
        return _LABELS.get(self.feed.kind) or self.feed.timeframe or ""

    def _folder(self, symbol: str | None, *, daily: bool) -> str:
        bars = self.feed.kind is Kind.CANDLES
        market = "futures/um" if self.feed.market == "usdm" else "spot"
        parts = ["data", market, "daily" if daily else "monthly", self.feed.klines if bars else self._label]
        below = [] if symbol is None else [symbol, self._label] if bars else [symbol]
        return "/".join([*parts, *below, ""])

    def _url(self, symbol: str, period: Span) -> str:
        daily, symbol = period.end - period.start == DAY, quote(symbol, safe="")
        name = f"{symbol}-{self._label}-{period.start_time:{'%Y-%m-%d' if daily else '%Y-%m'}}.zip"
        return f"https://data.binance.vision/{self._folder(symbol, daily=daily)}{name}"

    def symbols(self) -> set[str]:
        """All that have a folder. This month's listings have only a daily one."""
        return {
            name for daily in (False, True) for name in names_in(self.http, self._folder(None, daily=daily))
        }

    def periods(self, symbol: str) -> Iterator[Span]:
        """Those that the listing has: the months, and then the days from the last of those on."""
        after = ""
        for daily in (False, True):
            for name in names_in(self.http, self._folder(symbol, daily=daily), after):
                if found := re.fullmatch(r"(.*-(\d{4}-\d\d)(-\d\d)?)\.zip", name):
                    after, moment = found[1], parse_time(found[2] + (found[3] or "-01"))
                    yield day_of(moment) if found[3] else month_of(moment)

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
                if b"PK".startswith((start := file.read(10_000))[:2]):
                    raise TransientError(
                        f"{self.http.located(url)} is a zip file that is cut off.", lasting=True
                    )
                raise self.http.not_data(url, start, "a zip file")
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
