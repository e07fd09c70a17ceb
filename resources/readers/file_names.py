"""What a file's name tells: its symbol and the length of its bars."""

import re
from typing import NamedTuple

from resources.core.times import parse_duration

_EXTENSIONS = (
    r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|pq|feather|arrow|xls[xmb]?|ods|zip|gz|zst|bz2|xz))*$"
)
# Names in which the symbol is not simply the first telling word.
_VENDORS = (
    r"^[A-Z][A-Z_]*_(?P<symbol>[^_,]+), \w+",  # TradingView
    r"^DAT_[A-Z]+_(?P<symbol>[A-Z]+)_",  # HistData
    r"^(?P<symbol>\w+ \d\d-\d\d)\.(Last|Bid|Ask)",  # a futures contract from NinjaTrader
    r"^(?P<symbol>[A-Z0-9_]+)-(\d+(s|m|h|d|w|mo)|trades|aggTrades|bookTicker)\b",  # Binance, freqtrade
    r"^(?P<symbol>[A-Z0-9]+)_(1440|10080)$",  # Kraken, with the minutes of a bar
    r"^(?P<symbol>[A-Z]{6})(1|5|15|30|60|240|1440|[MH]\d\d?|Daily)$",  # MetaTrader
    r"^(?P<symbol>[A-Z0-9]+?)20\d\d-\d\d-\d\d",  # Bybit
    r"^(?P<symbol>[a-z0-9^-]+)(_us)?_d$",  # Stooq
    # Asian codes, some of which look like years
    r"^(?P<symbol>\d{1,6}\.[A-Z]{1,2}(?![A-Za-z])|(?!\d{4}(0[1-9]|1[0-2]))\d{6}$)",
)
_NOISE = re.compile(
    r"""(data|dataset|prices?|bars?|candles?|candlesticks?|klines?|ohlcv?t?|(agg)?trades?|quotes?|ticks?|book
    |bookticker|history|historical|historicaldata|export|download|samples?|test|file|part|day|daily|hour|hourly
    |minute|min|intraday|stocks?|market|bid|ask|last|copy|new|old|full|raw|spot|futures|adjusted|unadjusted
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


def step_in(name: str) -> int | None:
    """As in `BTCUSDT-1m-2024`, `SPY_5min` and `EURUSD_H1`."""
    if found := re.search(r"(?<=[-_ .])\d{1,4}(s|m|h|d|[mM]in)(?![a-zA-Z\d])", stem_of(name)):
        return parse_duration(found[0]) or None
    found = re.search(r"(?<=[-_ .])([mhd])(\d\d?)(?![a-z\d])", stem_of(name).lower())
    return (parse_duration(found[2] + found[1]) or None) if found else None
