"""The values of each row of one file: prices, sizes, sides, ids and symbols."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from resources.kinds.base import Field, FieldType
from resources.readers.errors import Advice, in_column
from resources.readers.formats.cells import TRUTHS, as_mask, as_text, cells, map_distinct, matches, refuse_any
from resources.readers.layouts.column_names import folded
from resources.readers.matching.data_rows import DataRows
from resources.readers.matching.layout_match import TIME_COLUMNS
from resources.readers.parsing import numbers
from resources.records.tables import pc

_PERCENT, _HOURS = "[ \u00a0\u202f]?%$", "(?i) ?h(ours?)?$"
# '000001 and ="000001" keep a spreadsheet from dropping the zeros, and a float column leaves 500002.0.
_KEPT_AS_TEXT = r"""^(?:(?:'|=")(\d+)"?|(\d+)\.0)$"""


class ValueParser:
    def __init__(self, rows: DataRows) -> None:
        self.rows, self.match, self.spec = rows, rows.match, rows.match.kind.spec
        self.fields = {field.name: field for field in self.spec.fields}
        # A parser may add columns that are no fields to these two.
        self.counts = {field.name for field in self.spec.fields if field.type is FieldType.INTEGER}
        self.decimals = set(self.spec.decimals)
        self.scale = rows.options.price_scale or self.match.defaults.price_scale
        # None until the first prices have shown whether the layout's scale applies to them.
        self.scaled = None if self.match.layout.scales_whole_prices and not rows.options.price_scale else True

    def read(self, block: pa.Table, fields: Mapping[str, int], **own: Callable[[Any], Any]) -> dict[str, Any]:
        """Each column by its field's type, unless `own` has a function for it."""
        apart = {*TIME_COLUMNS, *self.spec.clocks, "cancelled", "finished"}
        text = {name: as_text(cells(block, at)) for name, at in fields.items() if name not in apart}
        figures = {name: text.pop(name) for name in fields if name in self.counts | self.decimals}
        values = {}
        for name, column in text.items():
            with in_column(name):
                values[name] = own[name](column) if name in own else self._words(name, column)
        return values | self._numbers(figures)

    def _words(self, name: str, column: Any) -> Any:
        if name == "symbol":
            return _symbols(column)
        if not (field := self.fields.get(name)):  # it only guides the parser
            return column
        if field.choices:
            return _choices(column, field)
        if name in self.spec.identity:
            return _ids(column)
        if field.type is FieldType.FLAG:
            return flags(numbers.read_nulls(column).fill_null(""), name)
        return pc.if_else(pc.equal(column, ""), None, column)

    def _numbers(self, text: dict[str, Any]) -> dict[str, Any]:
        percent = self._take_units_off(text)
        spelled = [name for name in text if not numbers.is_plain(text[name])]
        text |= {name: numbers.read_nulls(text[name]) for name in spelled}
        spelled = [name for name in spelled if not numbers.is_plain(text[name])]  # past its empty cells
        mark, values = self._mark_of_block(plain=not spelled), {}
        for name, column in text.items():
            with in_column(name):
                if name in spelled or mark != ".":
                    column = numbers.decimals(column, mark)
                if name in percent:
                    column = pc.if_else(percent[name], numbers.scaled(column, "0.01"), column)
                is_count = name in self.counts
                values[name] = numbers.whole_numbers(column) if is_count else self._scaled(name, column)
        return values

    def _take_units_off(self, text: dict[str, Any]) -> dict[str, Any]:
        """Exchanges' sites write a rate as 0.01% and an interval as 8h. Gives the percentages' places."""
        percent = {}
        for name, column in text.items():
            if self.spec.cadence and name == self.spec.cadence.hours_field:
                text[name] = pc.replace_substring_regex(column, _HOURS, "")
            elif name in self.spec.files.percentages and (marked := matches(column, _PERCENT)).any():
                percent[name], text[name] = marked, pc.replace_substring_regex(column, _PERCENT, "")
        return percent

    def _mark_of_block(self, *, plain: bool) -> str | None:
        # Where commas do not part the cells, a plain 1.234 may still be over a thousand.
        by_commas = self.rows.raw.separator in (None, ",")
        if plain and by_commas and "mark" not in vars(self):
            mark = self.rows.options.decimal or "."
        else:
            mark = self.mark
            self.rows.facts.marks_matter |= mark == "," or not by_commas
        if mark:
            self.rows.facts.readings["decimal"] = mark
        return mark

    @cached_property
    def mark(self) -> str | None:
        """The file's decimal mark. None where every number that has one could be read both ways."""
        shown = filter(None, map(numbers.decimal_mark, self._samples()))
        if known := self.rows.options.decimal or next(shown, None):
            return known
        prices, sizes = self._prices_and_sizes()
        mark, sure = _customary_mark(prices, sizes, self.rows.raw.separator)
        if mark and (sure or mark == self.match.defaults.decimal):
            return mark
        why = "no number proves it, and prices have three decimals more often than round thousands"
        return mark if mark and self.rows.may_guess("decimal", why) else None

    def _samples(self) -> Iterator[list[Any]]:
        """Of its numbers, the nearest to hand first."""
        yield self._prices_and_sizes()
        for block in self.rows.blocks():
            yield [as_text(cells(block, at)) for at in self._places(self.counts | self.decimals)]
        yield [self._in_head(self.match.unused)]

    def _prices_and_sizes(self) -> list[Any]:
        prices = self._places(self.spec.files.prices)
        return [self._in_head(prices), self._in_head(self._places(self.counts | self.decimals) - prices)]

    def _places(self, names: Collection[str]) -> set[int]:
        sets = self.match.symbols.values() or [self.match.fields]
        return {at for fields in sets for name, at in fields.items() if name in names}

    def _in_head(self, places: Collection[int]) -> Any:
        found = pa.array([row[at] for row in self.rows.head for at in places if at < len(row)], pa.string())
        return pc.replace_substring_regex(found, _PERCENT, "")

    def _scaled(self, name: str, column: Any) -> Any:
        is_price = name in (*self.spec.files.prices, *self.spec.rebased)
        if not (is_price and self.scale) or column.null_count == len(column):
            return column
        if not self.match.layout.scales_whole_prices:
            return numbers.scaled(column, self.scale)
        whole = pc.replace_substring_regex(column, r"^(-?\d+)\.00?$", r"\1")  # as a float column leaves them
        if self.scaled is None:
            self.scaled = self._are_scaled(whole)
        if not self.scaled:
            return column
        whole = pc.if_else(pc.equal(whole, self.match.layout.no_price), None, whole)
        problem = "is not a whole number, as the prices above it are. Export the file again."
        refuse_any(pc.invert(pc.match_substring_regex(whole, r"^-?\d+$")), problem)
        return numbers.scaled(whole, self.scale)

    def _are_scaled(self, prices: Any) -> bool:
        """A real price may be whole and have six digits, and an option's billionths may have fewer."""
        if not matches(prices.drop_null(), r"^-?\d+$").all():
            return False
        layout, names = self.match.layout, set(map(folded, self.match.header))
        vouching = map(folded, (layout.scales_whole_prices or "").split())
        vouched = self.rows.options.layout != "auto" or names.intersection(vouching)
        if matches(prices, r"\d{7}|^0$" if vouched else r"\d{10}").any():
            return True
        problem = f"could be a price, or a count of {self.scale}. Set"
        advice = Advice(problem, "layout", layout.name, ' for a count, or "plain".')
        refuse_any(matches(prices, r"\d{7}"), advice)
        return False


def _customary_mark(prices: Any, sizes: Any, separator: str | None) -> tuple[str | None, bool]:
    """Where no number tells, and whether it is sure. Prices often have three decimals, and sizes not."""
    every = pa.concat_arrays([prices, sizes])
    mark = "," if numbers.either_way(every, ",").any() else "."
    if mark == "." and separator in (None, ","):
        return mark, True
    if mark == "," and separator != ";":
        return None, False
    unmarked_thousands = matches(every, r"^\d{4,}$").any()
    if unmarked_thousands or not numbers.either_way(every, mark).any():
        return mark, True
    doubtful = prices.filter(numbers.either_way(prices, mark))
    all_round = len(doubtful) and pc.all(pc.ends_with(doubtful, "0")).as_py()
    return None if all_round or numbers.either_way(sizes, mark).any() else mark, False


def not_one_of(name: str, *words: str) -> Advice:
    problem = f"is not {' or '.join(words)}. Mend it, or leave the column out with"
    return Advice(problem, "columns", f'{{ {name} = "" }}')


def flags(column: Any, name: str) -> Any:
    """An empty cell is null."""
    truths = map_distinct(column, lambda word: TRUTHS.get(word.casefold()), pa.bool_())
    refuse_any(pc.and_(truths.is_null(), pc.not_equal(column, "")), not_one_of(name, "true", "false"))
    return truths


def _choices(column: Any, field: Field) -> Any:
    words, allowed = pc.utf8_lower(numbers.read_nulls(column)), [str(word) for word in field.choices or ()]
    refuse_any(pc.invert(pc.is_in(words, pa.array([*allowed, None]))), not_one_of(field.name, *allowed))
    return words


def _ids(column: Any) -> Any:
    if pc.all(pc.ascii_is_decimal(column)).as_py():
        return column
    _refuse_garbled(column)
    # Whole numbers that went through a spreadsheet or a float column. A hexadecimal id may look like one.
    if not matches(column, "[a-df-zA-DF-Z]").any():
        column = numbers.written_out(column, "an id")
    column = numbers.ungrouped(column)
    return numbers.read_nulls(pc.replace_substring_regex(column, r"^(\d+)[.,]0+$", r"\1"))


def _symbols(column: Any) -> Any:
    distinct = pc.unique(column)
    too_long = as_mask(pc.greater(pc.utf8_length(distinct), 200))  # a pattern that counts is slow to compile
    if too_long.any() or not matches(distinct, r"^[^\x00-\x1f\x{fffd}]+$").all():
        refuse_any(pc.equal(column, ""), "is empty, but a record needs a symbol. Mend the line.")
        _refuse_garbled(column)
    if matches(distinct, _KEPT_AS_TEXT).any():
        return pc.replace_substring_regex(column, _KEPT_AS_TEXT, r"\1\2")
    return column


def _refuse_garbled(column: Any) -> None:
    problem = "has a tab or a line break inside it. Take that out, or close a quotation mark that is open."
    refuse_any(matches(column, r"[\t\r\n]"), problem)
    refuse_any(
        pc.greater(pc.utf8_length(column), 200), "is longer than the limit of 200 characters. Mend it."
    )
    problem = "has a character that is not printable. Mend it, or set the encoding, like"
    refuse_any(matches(column, r"[\x00-\x1f\x{fffd}]"), Advice(problem, "encoding", "cp1252"))
