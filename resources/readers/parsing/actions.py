"""Splits and dividends from the rows of one file: a list of them, or bars that have a column for each.

For a load, a row with no action marks a day that the file speaks for: each bar's, or the day of a list's
last change.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.errors import suggestion
from resources.core.times import DAY, day_number
from resources.kinds.actions import action_named
from resources.readers.errors import Advice, CellError, ParseError, in_column
from resources.readers.file_names import stem_of
from resources.readers.formats.archives import source_file
from resources.readers.formats.cells import (
    as_mask,
    as_text,
    cells,
    map_distinct,
    matches,
    refuse_any,
)
from resources.readers.formats.detection import open_tables
from resources.readers.layouts.column_names import folded
from resources.readers.matching.data_rows import DataRows
from resources.readers.options import FileOptions
from resources.readers.parsing import lean, numbers
from resources.readers.parsing.records import RecordParser
from resources.records.columns import TIME
from resources.records.tables import floats, pc

LISTS = "lists"  # the reading that shows a feed's files to be lists
_FACTORS = ("price_factor", "split_factor", "reference_price")
_FRACTION = r"(?i)^(\d{1,9}(?:\.\d{1,9})?) ?(?::|/|-?for-?) ?(\d{1,9}(?:\.\d{1,9})?)$"
_NOT_ABOVE_ZERO = "is not above zero. A split's ratio is the new shares for each old one, like 2 or 0.1."


class ActionParser(RecordParser):
    def __init__(self, rows: DataRows) -> None:
        super().__init__(rows)
        self.values.decimals |= {"value", "close", "capital_gain", *_FACTORS}
        self.path, self.is_list = rows.source.path, "close" not in self.match.fields

    def tables(self) -> Iterator[pa.Table]:
        found, rows = [], None
        for block in self.rows.blocks(self.facts.skipped):
            with self.rows.naming_cells(block, self.match.fields):
                days = self._days(block)
            for symbol, fields in self._column_sets():
                with self.rows.naming_cells(block, fields, symbol):
                    rows = self._rows(block, fields, days, symbol)
                found.append(_as_action(rows.filter(rows["ratio"].is_valid()), "split", "amount"))
                found.append(_as_action(rows.filter(rows["amount"].is_valid()), "dividend", "ratio"))
                if not (self.is_list or self.request.guess):
                    yield _records(_as_action(rows, None, "ratio", "amount"))
        if rows is None:
            return
        yield _records(_with_dividends_added_up(pa.concat_tables(found)))
        if self.is_list and not self.request.guess:
            self.facts.readings[LISTS] = "actions"
            changed, calendar = self.path.stat().st_ctime_ns, self.request.calendar
            day = day_number(calendar.day_of(changed)) if calendar else changed // DAY
            mark = _as_action(rows.slice(0, 1), None, "ratio", "amount")
            yield _records(mark.set_column(0, "day", pa.array([day], pa.int32())))

    def _days(self, block: pa.Table) -> Ints:
        """The dates as written or, for a time, as a bar's would be."""
        times, calendar = self.times.read(block), self.request.calendar
        days = times.wall // DAY
        if "price_factor" in self.match.fields:  # dated by the last day before
            weekdays = np.busday_offset(days.astype("datetime64[D]"), 1, "backward").astype(np.int64)
            if not calendar or not len(sessions := calendar.session_days):
                return weekdays
            later = sessions[np.minimum(sessions.searchsorted(days, "right"), len(sessions) - 1)]
            return np.where((days < sessions[0]) | (days >= sessions[-1]), weekdays, later)
        if not calendar or times.dated or (self.facts.naive and not self.times.zone):
            return days
        return np.where(times.wall % DAY == 0, days, calendar.day_numbers(times.instants))

    def _rows(self, block: pa.Table, fields: Mapping[str, int], days: Ints, symbol: str | None) -> pa.Table:
        """Each with its ratio and its amount, either of which may be null."""
        text = {name: as_text(cells(block, at)) for name, at in fields.items()}
        symbols = pa.repeat(symbol, len(block)) if symbol else None
        if "price_factor" in fields:
            factors = (self._numbers(text, name, len(block)).to_pylist() for name in _FACTORS)
            steps = list(lean.factor_steps(list(zip(*factors, strict=True))))
            ratios, amounts = (pa.array(each, pa.string()) for each in zip(*steps, strict=True))
            symbols = self._lean_tickers(days)
        else:
            ratio_name = self.match.column_name(fields.get("ratio", 0))
            ratios, amounts = self._ratios_and_amounts(text, len(block), ratio_name)
        if "symbol" in fields:
            symbols = self.values.read(block, {"symbol": fields["symbol"]})["symbol"]
            self._refuse_unknown(symbols)
        self._refuse_closed(days, as_mask(pc.or_(ratios.is_valid(), amounts.is_valid())))
        labels = (text.get(name, pa.repeat("", len(block))) for name in ("action", "action_id"))
        columns = {"day": days.astype(np.int32), "ratio": ratios, "amount": amounts}
        columns["label"] = pc.binary_join_element_wise(*labels, " ")
        return pa.table(columns | ({} if symbols is None else {"symbol": symbols}))

    def _ratios_and_amounts(self, text: Mapping[str, Any], count: int, ratio_name: str) -> tuple[Any, Any]:
        ratios, amounts, values = (self._numbers(text, name, count) for name in ("ratio", "amount", "value"))
        if "split_from" in text:
            sides = (self._numbers(text, name, count) for name in ("split_to", "split_from"))
            ratios = map_distinct(pc.binary_join_element_wise(*sides, ":"), _quotient, pa.string())
        said = map_distinct(text.get("action", pa.repeat("", count)), action_named, pa.string())
        with in_column("action"):
            problem = "is not split or dividend. Write a stock dividend as a split, like 1.05."
            refuse_any(said.is_null(), problem)
        is_split, is_dividend = (as_mask(pc.equal(said, word)) for word in ("split", "dividend"))
        borrowed = is_split & as_mask(ratios.is_null())
        ratios = pc.if_else(borrowed, pc.coalesce(values, amounts), ratios)
        amounts = pc.if_else(borrowed, None, pc.if_else(is_dividend, pc.coalesce(amounts, values), amounts))
        if "capital_gain" in text:
            amounts = _with_gains(amounts, self._numbers(text, "capital_gain", count))
        ratio, amount = floats(ratios), floats(amounts)
        # yfinance writes 0 for no split, and so may a list in the row of a dividend.
        zero_is_none = folded(ratio_name) in ("stocksplits", "splits") or self.is_list & (amount > 0)
        may_be_zero = ~is_split & zero_is_none
        with in_column(next((name for name in ("ratio", "split_from", "value") if name in text), "amount")):
            refuse_any((ratio < 0) | (ratio == 0) & ~may_be_zero, _NOT_ABOVE_ZERO)
            refuse_any(is_split & np.isnan(ratio), "is empty, but a split needs its ratio, like 2 or 0.1.")
        with in_column(next((name for name in ("amount", "value", "ratio") if name in text), "split_from")):
            refuse_any(amount < 0, "is below zero, which no dividend is. Mend it.")
            empty = np.isnan(amount) & (is_dividend | np.isnan(ratio) & self.is_list)
            refuse_any(empty, "is empty, but an action needs an amount or a ratio. Mend the line.")
        return pc.if_else((ratio > 0) & (ratio != 1), ratios, None), pc.if_else(amount > 0, amounts, None)

    def _numbers(self, text: Mapping[str, Any], name: str, count: int) -> Any:
        """Each distinct cell is read once, as beside prices nearly all are alike."""
        if name not in text:
            return pa.nulls(count, pa.string())
        coded = text[name].dictionary_encode()
        fractions = matches(coded.dictionary, _FRACTION) & (name != "amount")
        try:
            read = numbers.decimals(pc.if_else(fractions, "", coded.dictionary), self.values.mark)
        except CellError as bad:
            bad.field, bad.index = name, pc.index(coded.indices, bad.index).as_py()
            raise
        quotients = map_distinct(coded.dictionary.filter(fractions), _quotient, pa.string())
        return pc.replace_with_mask(read, pa.array(fractions), quotients).take(coded.indices)

    def _refuse_unknown(self, symbols: Any) -> None:
        """A vendor's list is of a whole market. In any other, a wrong symbol is an action lost."""
        known = self.request.known_symbols
        if known is None or not self.is_list or self.match.form.signature:
            return
        spelled = {name.casefold() for name in known} if getattr(self.request.options, "symbols", ()) else ()
        for symbol in pc.unique(symbols).to_pylist():
            if symbol not in known and symbol.casefold() not in spelled:
                column = self.match.column_name(self.match.fields["symbol"])
                problem = f"is not a symbol of the feed that it is for.{suggestion(symbol, known)}"
                rows = f'{{ "{column}" = ["{min(known)}"] }}'
                with in_column("symbol"):
                    refuse_any(
                        pc.equal(symbols, symbol),
                        Advice(f"{problem} Mend it, or choose rows with", "where", rows),
                    )

    def _refuse_closed(self, days: Ints, acts: np.ndarray) -> None:
        if calendar := self.request.calendar:
            known = (days >= day_number(calendar.known_from)) & (days <= day_number(calendar.known_until))
            way_out = "Give the first day that traded without it."
            closed = known & ~np.isin(days, calendar.session_days)
            refuse_any(acts & closed, f"is a day on which {calendar.name} was closed. {way_out}")

    def _lean_tickers(self, days: Ints) -> Any:
        """Those that the security had on these days, by the map file of the same name."""
        instrument = stem_of(self.path.name).upper()
        beside = self.path.parent.parent / "map_files" / self.path.name
        names = np.full(len(days), instrument, object)
        if beside.is_file():
            with ExitStack() as stack:
                raw = next(iter(open_tables(source_file(beside), FileOptions(), stack).values()))
            try:
                for ticker, listing, _ in lean.tickers(raw, instrument):
                    names[(days >= day_number(listing.first)) & (days <= day_number(listing.last))] = ticker
            except ParseError as fault:
                problem = f"its map file, {beside}, has a fault in line {fault.line}: {fault}"
                raise ParseError(problem) from None
        return pa.array(names, pa.string())


def _quotient(fraction: str) -> str:
    """Zero where either side is."""
    new, old = (Decimal(side) for side in re.split(r"(?i) ?(?::|/|-?for-?) ?", fraction))
    return f"{Context(prec=16).divide(new, old).normalize():f}" if old else "0"


def _with_gains(dividends: Any, gains: Any) -> Any:
    """Yahoo's dividend mostly includes the day's capital gain. One that is smaller than the gain cannot."""
    apart = floats(gains) > np.nan_to_num(floats(dividends))
    pairs = zip(dividends.filter(apart).to_pylist(), gains.filter(apart).to_pylist(), strict=True)
    sums = [f"{Decimal(dividend or 0) + Decimal(gain):f}" for dividend, gain in pairs]
    return pc.replace_with_mask(dividends, pa.array(apart), pa.array(sums, pa.string()))


def _as_action(rows: pa.Table, action: str | None, *without: str) -> pa.Table:
    for name in without:
        rows = rows.set_column(rows.column_names.index(name), name, pa.nulls(len(rows), pa.string()))
    return rows.append_column("action", pa.repeat(pa.scalar(action, pa.string()), len(rows)))


def _with_dividends_added_up(actions: pa.Table) -> pa.Table:
    """A day's dividends are one, if the file tells them apart, as a special one from a regular one."""
    keys = [name for name in ("symbol", "day", "action") if name in actions.column_names]
    actions = actions.group_by(actions.column_names, use_threads=False).aggregate([])
    numbered = actions.append_column("row", pa.array(np.arange(len(actions))))
    days = numbered.group_by(keys).aggregate([("row", "list"), ("label", "count_distinct")])
    labels = days["label_count_distinct"]
    several = pc.and_(pc.greater(labels, 1), pc.equal(labels, pc.list_value_length(days["row_list"])))
    amounts, kept = actions["amount"].to_numpy(), np.ones(len(actions), bool)
    dividends = days.filter(pc.and_(several, pc.equal(days["action"], "dividend")))
    for first, *others in dividends["row_list"].to_pylist():
        amounts[first], kept[others] = f"{sum(map(Decimal, amounts[[first, *others]])):f}", False
    at = actions.column_names.index("amount")
    return actions.set_column(at, "amount", pa.array(amounts, pa.string())).filter(kept)


def _records(actions: pa.Table) -> pa.Table:
    dates = actions["day"].cast(pa.date32())
    rest = {n: actions[n] for n in ("action", "ratio", "amount", "symbol") if n in actions.column_names}
    return pa.table({"effective_at": dates.cast(TIME), "ex_date": dates, **rest})
