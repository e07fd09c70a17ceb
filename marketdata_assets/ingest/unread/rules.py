"""What to do about the columns that are not read. A rule gives a setting that reads one, or a question."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from marketdata_assets.ingest.unread import words
from marketdata_assets.ingest.unread.contents import Column, Contents
from marketdata_assets.ingest.unread.fields import (
    bar_prices,
    holds_prices,
    holds_quantities,
    holds_tickers,
    rivals,
)
from resources.futures.contracts import spelled
from resources.kinds import Kind
from resources.readers.layouts.column_names import NAMES, folded
from resources.readers.layouts.layout import SHAPES
from resources.readers.matching.columns import OTHER_DATES, holds_times
from resources.readers.parsing.row_times import zone_of_header


class Reading(NamedTuple):
    key: str
    value: Any
    why: str


class Question(NamedTuple):
    column: Column
    holds: str
    key: str  # the setting that would read it, or keep only the sound rows
    value: Mapping[Any, Any] | str


class Naming(NamedTuple):
    """The symbol that a file would have without a column for it."""

    symbol: str
    is_given: bool

    def covers(self, column: Column) -> bool:
        """Whether the column's one value adds nothing to it, as BTC does not to BTCUSDT."""
        own, value = folded(self.symbol), folded(column.values[0])
        return len(column.values) == 1 and (self.is_given or (own.startswith(value) and own != value))


Verdicts = Iterator[Reading | Question]


def verdicts(file: Contents, naming: Naming) -> Verdicts:
    """The later ones hold only once the earlier are settled."""
    if not file.read:
        return
    if "symbol" not in (file.options.columns or ()):
        yield from _options(file)
        yield from _series(file) if "symbol" in file.read else _symbols(file, naming)
    yield from _futures(file, naming)
    for rule in (_times_of_day, _zones, _closes, _currencies, _cancellations, _payments, _lacking_fields):
        yield from rule(file)
    yield from _settlements(file)
    yield from _open_interest(file, naming)
    are_daily_quotes = (
        file.match.kind is Kind.QUOTES and file.has_dates_alone and not file.repeats(file.times)
    )
    if are_daily_quotes and not file.options.stamp:
        yield Reading("stamp", "close", "each symbol has one quote a day, with no time")


def _named(file: Contents, pattern: str) -> list[Column]:
    return [column for column in file.unread if column.values and re.search(pattern, column.words)]


def _read_as(why: str, **columns: Any) -> Reading:
    return Reading("columns", columns, why)


def _options(file: Contents) -> Verdicts:
    """A chain has a symbol for each contract, or its parts."""
    symbol = file.read.get("symbol")
    if symbol and symbol.are(words.OPTION):
        return
    for column in file.unread:
        if column.are(words.OPTION):
            yield _read_as(f"{column.name} holds the symbols of options", symbol=column.key)
    roots = [symbol] if symbol else _named(file, "(underlying|root)( symbol)?$")
    expiries, strikes = _named(file, "^exp|expir"), _named(file, "strike")
    if roots and expiries and strikes and (file.varies(strikes[0]) or roots[0].are(r"\D+")):
        rights = [column for column in file.unread if column.are(words.CALL_OR_PUT)]
        parts = [roots[0], expiries[0], strikes[0], *rights[:1]]
        yield _read_as("together they name each option", symbol=[part.key for part in parts])


def _symbols(file: Contents, naming: Naming) -> Verdicts:
    """One is read if its name says so, or if nothing else gives another symbol."""
    named = [column for column in file.unread if _is_named_as_symbol(column)]
    columns = named or [column for column in file.unexplained if holds_tickers(file, column)]
    if not (columns := [column for column in columns if not naming.covers(column)]):
        return
    column = columns[0]
    agrees = len(column.values) == 1 and folded(column.values[0]).startswith(folded(naming.symbol))
    if len(columns) == 1 and (agrees or (named and column.are(r"\S+"))):
        yield _read_as(f"{column.name} holds the symbol", symbol=column.key)
    yield Question(column, "what could be the symbol", "columns", {"symbol": column.key})


def _is_named_as_symbol(column: Column) -> bool:
    """One company's name, or one number, says less than a file's name may."""
    is_a_word = column.are(r"(?![\d.]+$)\S+")
    return bool(words.NAMES_A_SYMBOL.search(column.words)) and (is_a_word or len(column.values) > 1)


def _series(file: Contents) -> Verdicts:
    """Codes beside a bar's symbol may tell a company's bonds from its shares."""
    for column in file.unexplained:
        if file.match.kind.spec.on_grid and len(column.values) > 1 and holds_tickers(file, column):
            parts = [file.read["symbol"].key, column.key]
            yield Question(column, "what could be a part of the symbol", "columns", {"symbol": parts})


def _times_of_day(file: Contents) -> Verdicts:
    is_settled = "time" in (file.options.columns or ()) or file.match.kind.spec.day_field
    if is_settled or not file.has_dates_alone:
        return
    clocks = list(filter(_has_times_of_day, file.unread))
    is_needed = not file.match.kind.spec.on_grid or file.repeats(file.times)
    dates = {} if file.match.date else {"date": file.times.key}
    if is_needed and len(clocks) == 1:
        yield _read_as(f"{clocks[0].name} holds the time of day", **dates, time=clocks[0].key)
    for column in clocks:
        if is_needed or not words.is_understood(column.name):
            yield Question(column, "what could be the time of day", "columns", dates | {"time": column.key})


def _has_times_of_day(column: Column) -> bool:
    if OTHER_DATES.search(folded(column.name)):
        return False
    if column.are(r"\d{10,}(\.\d+)?"):
        return holds_times(column.values) and not all(value[:10].endswith("00") for value in column.values)
    has_clocks = column.are(f"{SHAPES['clock']}|(?=.*:){SHAPES['dated']}")
    return has_clocks and not column.are(r"(.*[T ])?0?0:00[:.0]*(Z|[-+][\d:]+)?")


def _zones(file: Contents) -> Verdicts:
    if not file.has_times_without_zone:
        return
    for column in file.unread:
        if column.are("(?i)[ap]m") and file.times.are(r"(.*[T ])?(0?\d|1[0-2]):.*"):
            yield Question(column, "halves of the day, which must follow the times in their cells", "", "")
        is_zone = re.search(r"\btz\b|zone|(utc|gmt) ?offset", column.words) or column.are(words.ZONE)
        if is_zone and column.values and not file.options.timezone:
            if len(column.values) == 1 and (zone := zone_of_header(column.values[0])):
                yield Reading("timezone", zone, f"{column.name} says so")
            yield Question(column, "what could be the zone of the times", "timezone", "ZONE")


def _has_contracts(file: Contents, naming: Naming) -> bool:
    """Whether most of its symbols are spelled as futures are."""
    symbols = file.read["symbol"].values if "symbol" in file.read else [naming.symbol]
    return 2 * sum(bool(spelled(symbol, date(2000, 1, 1))) for symbol in symbols) > len(symbols)


def _futures(file: Contents, naming: Naming) -> Verdicts:
    """A contract's daily close is its settlement, and its open interest may decide a roll."""
    if not (file.match.kind.spec.on_grid and _has_contracts(file, naming)):
        return
    given = file.options.columns or ()
    for column in _named(file, "^settle(ment)?( price| px)?$|^结算价$"):
        if "close" not in given and file.has_dates_alone and column.figures.any():
            yield _read_as("a future's daily close is its settlement", close=column.key)
    for column in _named(file, "open ?int(erest)?$|^oi$|^持仓量?$"):
        if "open_interest" not in given and column.figures.any():
            lag = ", of the day before" if "prev" in column.words else ""
            yield _read_as(f"{column.name} is the open interest{lag}", open_interest=column.key)


def _closes(file: Contents) -> Verdicts:
    """Where most bars that have a range have no close, another of its usual names may have them."""
    if not file.read.keys() >= {"close", "high"} or "close" in (file.options.columns or ()):
        return
    traded = file.read["high"].filled
    for column in file.unread:
        shares = [each.filled[traded].sum() * 2 > traded.sum() for each in (file.read["close"], column)]
        if shares == [False, True] and folded(column.name) in NAMES[file.match.kind]["close"]:
            yield _read_as(f"{file.read['close'].name} is empty", close=column.key)


def _settlements(file: Contents) -> Verdicts:
    """Under any name, they show by their prices on days with no close."""
    if "close" not in file.read or "close" in (file.options.columns or ()):
        return
    for column in file.unexplained:
        if column.filled[~file.read["close"].filled].any() and holds_prices(file, column):
            yield Question(column, "prices where there is no close", "columns", {"close": column.key})


def _open_interest(file: Contents, naming: Naming) -> Verdicts:
    """A contract's daily bars may have it under any name."""
    if "close" not in file.read or "open_interest" in (file.options.columns or ()):
        return
    for column in file.unexplained:
        is_count = holds_quantities(file, column) and not holds_prices(file, column)
        if is_count and file.has_dates_alone and _has_contracts(file, naming):
            yield Question(
                column, "what could be the open interest", "columns", {"open_interest": column.key}
            )


def _lacking_fields(file: Contents) -> Verdicts:
    if not file.kind_is_given and (prices := bar_prices(file)):
        yield Question(prices[0], f"what could be a price of bars, not {file.match.kind}", "kind", "candles")
    if file.match.kind.spec.adjusts_prices:  # a list has only some of its fields
        return
    for field, column in rivals(file):
        is_flag = field == "side" and column.labels[0].lower() in ("true", "false")
        answer = {"buyer_is_maker" if is_flag else field: column.key}
        yield Question(column, f"what could be the {next(iter(answer))}", "columns", answer)


def currency_columns(file: Contents) -> Iterator[Column]:
    for column in file.unread:
        is_currency = column.are(words.CURRENCY) or re.search(r"currency$|\bccy$", column.words)
        if is_currency and column.values and not re.search("fee|commission", column.words):
            yield column


def _currencies(file: Contents) -> Verdicts:
    for column in currency_columns(file):
        if len(column.values) > 1 and (file.varies(column) or file.match.kind.spec.adjusts_prices):
            yield Question(column, "several currencies", "where", {column.key: column.values[:1]})


def _cancellations(file: Contents) -> Verdicts:
    for column in file.unread:
        marks = cancelling(column)
        if not marks and _could_mark_rows(file, column):
            marks = [label for label in column.labels if label != column.counts.most_common(1)[0][0]]
        if marks and "name" not in column.words:
            rows = {column.key: [label for label in column.labels if label not in marks] or [""]}
            yield Question(column, f"{marks[0]!r}, which could cancel a record", "where", rows)


def cancelling(column: Column) -> list[str]:
    return [value for value in column.values if len(value) < 40 and words.CANCELLED.search(value)]


def _could_mark_rows(file: Contents, column: Column) -> bool:
    """By its name or, for trades, by a few short codes of which one is usual."""
    if not 1 < len(column.labels) <= 8 or not column.values:
        return False
    if words.NAMES_A_CANCELLATION.search(column.words):
        return True
    is_status = words.NAMES_A_STATUS.search(column.words)
    is_free = is_status or not words.is_understood(column.name)
    is_rare = column.are(r"\w{1,5}") and max(column.counts.values()) * 3 >= len(column.cells) * 2
    return bool(file.match.kind.spec.makes_bars and is_free and is_rare)


def _payments(file: Contents) -> Verdicts:
    """Most days have no dividend and no split, and either is small beside a price."""
    if not (file.match.kind.spec.on_grid or file.match.kind.spec.adjusts_prices):
        return
    for column in file.unread:
        if not column.values:
            continue
        in_words = not column.filled.all() and column.are(words.ACTION)
        if in_words or _could_be_payments(file, column):
            field = "ratio" if "split" in column.words or np.median(column.figures) == 1 else "amount"
            yield Question(column, "what could be dividends or splits", "columns", {field: column.key})


def _could_be_payments(file: Contents, column: Column) -> bool:
    is_named = bool(words.NAMES_A_PAYMENT.search(column.words))
    if "close" not in file.read:  # a list
        return is_named and bool(column.figures.any())
    if words.is_understood(column.name) and not is_named:
        return False
    figures = column.figures
    rows = (figures != 0) & (figures != (np.median(figures) == 1))  # a day with no split may have 1
    events, closes = figures[rows], file.read["close"].figures[rows]
    if not 0 < len(events) * 2 < len(figures) or events.min() < 0:
        return False
    # A chart's signals are ones, or levels of the price.
    is_a_level = (np.abs(events - closes) < closes / 4).all()
    return is_named or not ((events == 1).all() or is_a_level or (events > np.maximum(closes, 50)).any())
