"""What a file's name tells: its symbol, its date and the length of its bars."""

import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

from resources.core.times import parse_duration
from resources.readers.layouts.catalog import LAYOUTS
from resources.readers.layouts.layout import Layout

_EXTENSIONS = (
    r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|parq|pq|dbn|feather|arrow|xls[xmb]?|ods|zip|gz|zst|bz2|xz))*$"
)
# Names in which the symbol is not simply the first telling word.
_VENDORS = [pattern for layout in LAYOUTS for pattern in layout.symbol_in_name]
_DATES = (
    (r"(?<!\d)(?P<date>(19|20)\d\d-\d\d-\d\d)(?!\d)", "%Y-%m-%d"),
    (r"(?<!\d)(?P<date>(19|20)\d{6})(?!\d)", "%Y%m%d"),
    (r"(?<!\d)(?P<date>\d\d[A-Za-z]{3}(19|20)\d\d)(?!\d)", "%d%b%Y"),
)
_NOISE = re.compile(
    r"""(data|dataset|prices?|bars?|candles?|candlesticks?|klines?|ohlcv?t?|(agg)?trades?|quotes?|ticks?|book
    |bookticker|history|historical|historicaldata|export|download|samples?|test|file|part|day|daily|hour|hourly
    |minute|min|intraday|stocks?|market|bid|ask|last|copy|new|old|full|raw|spot|futures|adjusted|unadjusted
    |dados|datos|données|daten|hist[oó]ric[oa]s|historiques|historische|storici|dati|http
    |funding|chain|dividends?|divs?|splits?|actions?|corporate
    |yahoo|yahoofinance|yfinance|binance|kraken|coinbase|bybit|tardis|polygon|of|to)\d*
    |\d+(s|sec|m|min|mins|minutes?|h|hours?|d|days?|w|mo)|[mhdw]\d\d?|\d{1,3}|(19|20)\d\d(\d\d)?|\d{8,}""",
    re.IGNORECASE | re.VERBOSE,
)


class SymbolInName(NamedTuple):
    before: str
    symbol: str
    after: str

    @property
    def evident(self) -> bool:
        """Tickers are written in capitals or digits. Another word may be any name for the file."""
        return self.symbol.isascii() and self.symbol == self.symbol.upper()


class DateInName(NamedTuple):
    day: date
    text: str = ""  # as it stands in the name, where it was not found by the feed's `path`
    format: str = ""


def read_date(text: str, format: str) -> date | None:
    with suppress(ValueError):
        return datetime.strptime(text, format).date()  # noqa: DTZ007


def date_in(name: str, layout: Layout, *, guess: bool) -> DateInName | None:
    """Where the layout has it or, as a guess, the one date that is written with its whole year."""
    for pattern, format in filter(None, (layout.date_in_name, *(_DATES if guess else ()))):
        texts = [found["date"] for found in re.finditer(pattern, name)]
        if len(texts) == 1 and (day := read_date(texts[0], format)):
            return DateInName(day, texts[0], format)
    return None


def stem_of(name: str) -> str:
    return re.sub(_EXTENSIONS, "", name, count=1, flags=re.IGNORECASE)


def symbol_in(name: str) -> SymbolInName | None:
    stem = stem_of(name)
    span = next((found.span("symbol") for pattern in _VENDORS if (found := re.match(pattern, stem))), None)
    if not span and re.fullmatch(r"[A-Z]+|[A-Z]\d+", stem):  # a ticker may be a word such as DATA
        span = 0, len(stem)
    if not (span := span or _telling_words(stem)):
        return None
    return SymbolInName(name[: span[0]], name[span[0] : span[1]], name[span[1] :])


def symbol_in_path(path: Path, symbol: str | None = None) -> SymbolInName | None:
    """That symbol, or else the one in the file's name or in that of a folder just above."""
    text = path.as_posix()
    if symbol:
        before, found, after = text.rpartition(symbol)
        return SymbolInName(before, symbol, after) if found else None
    for part in (path, *path.parents[:2]):
        named = symbol_in(part.name)
        if named and (part is path or (named.evident and named.symbol == stem_of(part.name))):
            start = len(part.as_posix()) - len(part.name) + len(named.before)
            return SymbolInName(text[:start], named.symbol, text[start + len(named.symbol) :])
    return None


def _telling_words(stem: str) -> tuple[int, int] | None:
    """The first run of words that are no date, timeframe or common word. One in capitals wins."""
    runs: list[tuple[int, int, bool]] = []
    for word in re.finditer(r"[^-_ ,.()\[\]]+", stem):
        if _NOISE.fullmatch(word[0]):
            continue
        capitals = word[0] == word[0].upper()
        if runs and runs[-1][1] + 1 == word.start() and runs[-1][2] == capitals:
            runs[-1] = (runs[-1][0], word.end(), capitals)
        else:
            runs.append((word.start(), word.end(), capitals))
    return max(runs, key=lambda run: run[2])[:2] if runs else None


def series_in(path: str) -> str | None:
    """Binance's folders and freqtrade's names tell these from ordinary candles, and nothing else does."""
    found = re.search(
        r"/(mark|index|premium)(Price|Index)Klines/|-\d+[mhd]-(mark|index|premium)(Index)?\.[^/]*$", path
    )
    return found and (found[1] or found[3])


def step_in(name: str) -> int | None:
    """As in `BTCUSDT-1m-2024`, `SPY_5min` and `EURUSD_H1`."""
    if found := re.search(r"(?<=[-_ .])\d{1,4}(s|m|h|d|[mM]in)(?![a-zA-Z\d])", stem_of(name)):
        return parse_duration(found[0]) or None
    found = re.search(r"(?<=[-_ .])([mhd])(\d\d?)(?![a-z\d])", stem_of(name).lower())
    return (parse_duration(found[2] + found[1]) or None) if found else None
