"""Actions from the rows of one file: a list of them, or bars with a column for each or an adjusted close.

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
from resources.kinds import Kind
from resources.kinds.actions import ActionType, action_named, possible_totals
from resources.readers.errors import Advice, CellError, ParseError, in_column
from resources.readers.file_names import stem_of
from resources.readers.formats.cells import (
    as_mask,
    as_text,
    cells,
    map_distinct,
    matches,
    refuse_any,
)
from resources.readers.formats.detection import first_table
from resources.readers.layouts.column_names import folded
from resources.readers.matching.data_rows import DataRows
from resources.readers.parsing import lean, numbers
from resources.readers.parsing.derived import derived_actions
from resources.readers.parsing.records import RecordParser
from resources.readers.parsing.row_times import Times
from resources.records.columns import TIME, provider_schema
from resources.records.order import with_columns
from resources.records.tables import floats, pc

LISTS = "lists"  # the reading that shows a feed's files to be lists
_FACTORS = ("price_factor", "split_factor", "reference_price")
_IN_KIND = pa.array(["spinoff", "delisting"])
_FRACTION = r"(?i)^(\d{1,9}(?:\.\d{1,9})?) ?(?::|/|-?for-?) ?(\d{1,9}(?:\.\d{1,9})?)$"
_NOT_ABOVE_ZERO = "is not above zero. A split's ratio is the new shares for each old one, like 2 or 0.1."


class ActionParser(RecordParser):
    def __init__(self, rows: DataRows) -> None:
        super().__init__(rows)
        self.values.decimals |= {"value", "close", "derived_from", "capital_gain", *_FACTORS}
        self.path, self.is_list = rows.source.path, "close" not in self.match.fields

    def tables(self) -> Iterator[pa.Table]:
        found, closes, rows = [], [], None
        for block in self.rows.blocks(self.facts.skipped):
            with self.rows.naming_cells(block, self.match.fields):
                when = self._when(block)
            for symbol, fields in self._column_sets():
                with self.rows.naming_cells(block, fields, symbol):
                    rows = self._rows(block, fields, when, symbol)
                    if "derived_from" in fields:
                        closes.append(self._with_closes(rows, block, fields))
                splits, payments = (rows.filter(rows[name].is_valid()) for name in ("ratio", "amount"))
                found.append(_as_action(splits, "split", "amount", "currency", "pay_date"))
                found.append(_without(payments, "ratio"))
                if not (self.is_list or self.request.guess):
                    yield _records(_as_mark(rows))
        if rows is None:
            return
        actions = derived_actions(pa.concat_tables(closes)) if closes else _added_up(pa.concat_tables(found))
        yield _records(actions)
        if self.is_list and not self.request.guess:
            self.facts.readings[LISTS] = "actions"
            changed, calendar = self.path.stat().st_ctime_ns, self.request.calendar
            day = day_number(calendar.day_of(changed)) if calendar else changed // DAY
            mark = with_columns(rows.slice(0, 1), {"day": pa.array([day], pa.int32())})
            yield _records(_as_mark(mark))

    def _when(self, block: pa.Table) -> dict[str, Any]:
        """Each row's day and, in a list, any time of day. Beside a price, that is the price's."""
        times = self.times.read(block)
        is_placed = not (
            times.dated or (self.facts.naive and not self.times.zone and self.request.exchange_hours)
        )
        timed = (times.wall % DAY != 0) & is_placed & self.is_list
        return {"day": self._days(times).astype(np.int32), "at": pa.array(times.instants, TIME, mask=~timed)}

    def _with_closes(self, rows: pa.Table, block: pa.Table, fields: Mapping[str, int]) -> pa.Table:
        prices = self.values.read(block, {name: fields[name] for name in ("close", "derived_from")})
        return with_columns(rows, prices)

    def _days(self, times: Times) -> Ints:
        """The dates as written or, for a time, as a bar's would be."""
        days, calendar = times.wall // DAY, self.request.calendar
        if "price_factor" in self.match.fields:  # dated by the last day before
            weekdays = np.busday_offset(days.astype("datetime64[D]"), 1, "backward").astype(np.int64)
            if not calendar or not len(sessions := calendar.session_days):
                return weekdays
            later = sessions[np.minimum(sessions.searchsorted(days, "right"), len(sessions) - 1)]
            return np.where((days < sessions[0]) | (days >= sessions[-1]), weekdays, later)
        if not calendar or times.dated or (self.facts.naive and not self.times.zone):
            return days
        return np.where(times.wall % DAY == 0, days, calendar.day_numbers(times.instants))

    def _rows(
        self, block: pa.Table, fields: Mapping[str, int], when: dict[str, Any], symbol: str | None
    ) -> pa.Table:
        """Each with its ratio and its amount, either of which may be null. `action` is the amount's."""
        text = {name: as_text(cells(block, at)) for name, at in fields.items()}
        days, blank = when["day"].astype(np.int64), pa.repeat("", len(block))
        said = map_distinct(text.get("action", blank), action_named, pa.string())
        symbols = pa.repeat(symbol, len(block)) if symbol else None
        if "price_factor" in fields:
            factors = (self._numbers(text, name, len(block)).to_pylist() for name in _FACTORS)
            steps = list(lean.factor_steps(list(zip(*factors, strict=True))))
            ratios, amounts = (pa.array(each, pa.string()) for each in zip(*steps, strict=True))
            symbols = self._lean_tickers(days)
        else:
            ratio_name = self.match.column_name(fields.get("ratio", 0))
            ratios, amounts = self._ratios_and_amounts(text, said, ratio_name)
        if "symbol" in fields:
            symbols = self.values.read(block, {"symbol": fields["symbol"]})["symbol"]
            self._refuse_unknown(symbols)
        self._refuse_closed(days, as_mask(pc.or_(ratios.is_valid(), amounts.is_valid())))
        kinds = pc.binary_join_element_wise(text.get("action", blank), text.get("payment_type", blank), " ")
        kinds = pc.utf8_lower(kinds)
        columns = when | {
            "action": pc.if_else(pc.is_in(said, _IN_KIND), said, "dividend"),
            "ratio": ratios,
            "amount": amounts,
            "currency": _currencies(text.get("currency", blank)),
            "pay_date": self._pay_dates(text.get("pay_date", blank)),
            "type": kinds,
            "label": pc.binary_join_element_wise(kinds, text.get("action_id", blank), " "),
        }
        return pa.table(columns | ({} if symbols is None else {"symbol": symbols}))

    def _pay_dates(self, text: Any) -> pa.Array:
        """One that is not yet known may be in any words, or all zeros."""
        given, days = matches(text, "[1-9]"), np.zeros(len(text), np.int32)
        if given.any():
            try:
                days[given] = self.times.in_any_format(text.filter(given)).wall // DAY
            except CellError as bad:
                bad.index, bad.field = int(np.flatnonzero(given)[bad.index]), "pay_date"
                raise
        return pa.array(days, pa.date32(), mask=~given)

    def _ratios_and_amounts(self, text: Mapping[str, Any], said: Any, ratio_name: str) -> tuple[Any, Any]:
        count = len(said)
        ratios, amounts, values = (self._numbers(text, name, count) for name in ("ratio", "amount", "value"))
        if "split_from" in text:
            sides = (self._numbers(text, name, count) for name in ("split_to", "split_from"))
            ratios = map_distinct(pc.binary_join_element_wise(*sides, ":"), _quotient, pa.string())
        with in_column("action"):
            problem = f"is none of {', '.join(ActionType)}. Write a stock dividend as a split, like 1.05."
            refuse_any(said.is_null(), problem)
        is_split, is_final = (as_mask(pc.equal(said, word)) for word in ("split", "delisting"))
        is_payment = ~is_split & as_mask(pc.not_equal(said, ""))
        ratios = pc.if_else(pc.is_in(said, _IN_KIND), None, ratios)  # of another company's shares
        borrowed = is_split & as_mask(ratios.is_null())
        ratios = pc.if_else(borrowed, pc.coalesce(values, amounts), ratios)
        amounts = pc.if_else(borrowed, None, pc.if_else(is_payment, pc.coalesce(amounts, values), amounts))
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
            refuse_any(amount < 0, "is below zero, which no payment is. Mend it.")
            empty = np.isnan(amount) & (is_payment | np.isnan(ratio) & self.is_list)
            refuse_any(empty, "is empty, but an action needs an amount or a ratio. Mend the line.")
        amounts = pc.if_else((amount > 0) | is_final, amounts, None)
        return pc.if_else((ratio > 0) & (ratio != 1), ratios, None), amounts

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
                raw = first_table(beside, stack)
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


def _without(rows: pa.Table, *names: str) -> pa.Table:
    return with_columns(rows, {name: pa.nulls(len(rows), rows[name].type) for name in names})


def _as_action(rows: pa.Table, action: str, *without: str) -> pa.Table:
    return with_columns(_without(rows, *without), {"action": pa.repeat(action, len(rows))})


def _as_mark(rows: pa.Table) -> pa.Table:
    return _without(rows, "at", "action", "ratio", "amount", "currency", "pay_date")


def _currencies(column: Any) -> Any:
    """With one spelling of each. Only in GBp, for pence, does the letter case tell anything."""
    codes = pc.utf8_rtrim(pc.utf8_trim_whitespace(pc.utf8_normalize(column, "NFKC")), ".")
    return numbers.read_nulls(pc.if_else(pc.equal(codes, "GBp"), codes, pc.utf8_upper(codes)))


def _added_up(actions: pa.Table) -> pa.Table:
    """A day's payments of a kind are one, if the file tells them apart and they are in one currency.

    Equal ones of one type may be a repeat, so their day has both sums, and is disputed.
    """
    keys = [name for name in ("symbol", "day", "action", "currency") if name in actions.column_names]
    actions = actions.group_by(actions.column_names, use_threads=False).aggregate([])
    numbered = actions.append_column("row", pa.array(np.arange(len(actions))))
    days = numbered.group_by(keys).aggregate([("row", "list"), ("label", "count_distinct")])
    labels = days["label_count_distinct"]
    several = pc.and_(pc.greater(labels, 1), pc.equal(labels, pc.list_value_length(days["row_list"])))
    amounts, kept = actions["amount"].to_numpy(), np.ones(len(actions), bool)
    dividends = days.filter(pc.and_(several, pc.not_equal(days["action"], "split")))
    for rows in map(sorted, dividends["row_list"].to_pylist()):
        paid = list(zip(actions["type"].take(rows).to_pylist(), map(Decimal, amounts[rows]), strict=True))
        totals = possible_totals(paid)
        amounts[rows[: len(totals)]], kept[rows[len(totals) :]] = [f"{each:f}" for each in totals], False
    return with_columns(actions, {"amount": pa.array(amounts, pa.string())}).filter(kept)


def _records(actions: pa.Table) -> pa.Table:
    """Each of a file's tables has the same columns."""
    columns = {field.name: pa.nulls(len(actions), field.type) for field in provider_schema(Kind.ACTIONS)}
    columns |= {name: actions[name] for name in (*columns, "symbol") if name in actions.column_names}
    dates = actions["day"].cast(pa.date32())
    times = pc.coalesce(actions["at"], dates.cast(TIME)) if "at" in actions.column_names else dates.cast(TIME)
    return pa.table(columns | {"effective_at": times, "ex_date": dates})
