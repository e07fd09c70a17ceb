"""The values of each row of one file: prices, sizes, sides, ids and symbols."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

from resources.readers.formats.cells import CellError, as_text, cells, map_distinct, matches, refuse_any
from resources.readers.layouts.column_names import folded
from resources.readers.matching.data_rows import DataRows
from resources.readers.parsing import numbers
from resources.records.tables import pc

PRICES = ("open", "high", "low", "close", "price", "bid", "ask")
_NOT_VALUES = ("time", "date", "close_time", "only")
_COUNTS = ("trade_count", "up_volume", "down_volume")
_SIDES = {
    **dict.fromkeys(
        ("buy", "b", "buyer", "bought", "1", "+1", "매수", "买", "买入", "买盘", "покупка"), "buy"
    ),
    **dict.fromkeys(("sell", "s", "seller", "sold", "-1", "매도", "卖", "卖出", "卖盘", "продажа"), "sell"),
    **dict.fromkeys(("unknown", "n", "no_aggressor", "中性盘", *numbers.NULLS.to_pylist())),
}
# '000001 and ="000001" keep a spreadsheet from dropping the zeros.
_KEPT_AS_TEXT = r"""^(?:'|=")(\d+)"?$"""
# The side is the taker's, so a buyer who made the market met a seller.
_BUYER_IS_MAKER = {
    **dict.fromkeys(("true", "t", "1", "yes", "wahr", "vrai", "истина"), "sell"),
    **dict.fromkeys(("false", "f", "0", "no", "falsch", "faux", "ложь"), "buy"),
    "": None,
}


class ValueParser:
    def __init__(self, rows: DataRows) -> None:
        self.rows, self.match, self.given_mark = rows, rows.match, rows.options.decimal
        self.numeric = (*rows.match.layout.kind.decimals, *_COUNTS)
        # Others use Databento's names for times, but not these.
        names = set(map(folded, self.match.header))
        self.surely_fixed = rows.options.layout != "auto" or bool(names & {"rtype", "publisherid"})
        self.fixed_point: bool | None = None

    @cached_property
    def mark(self) -> str | None:
        """The file's decimal mark. None where every number that has one could be read both ways."""
        if self.given_mark:
            return self.given_mark
        sets = self.match.symbols.values() or [self.match.fields]
        places = {at: field for fields in sets for field, at in fields.items() if field in self.numeric}
        prices = self._in_head({at for at in places if places[at] in PRICES})
        sizes = self._in_head({at for at in places if places[at] not in PRICES})
        blocks = ([as_text(cells(block, at)) for at in places] for block in self.rows.blocks())
        for sample in chain([[prices, sizes]], blocks, [[self._in_head(self.match.unused)]]):
            if evident := numbers.decimal_mark(sample):
                return evident
        return _customary_mark(prices, sizes, self.rows.raw.separator)

    def _in_head(self, places: Collection[int]) -> Any:
        return pa.array([row[at] for row in self.rows.head for at in places if at < len(row)], pa.string())

    def read(self, block: pa.Table, fields: Mapping[str, int]) -> dict[str, Any]:
        text = {field: as_text(cells(block, at)) for field, at in fields.items() if field not in _NOT_VALUES}
        plain = {field: numbers.is_plain(text[field]) for field in self.numeric if field in text}
        for field in [field for field in plain if not plain[field]]:  # empty cells alone keep the quick path
            text[field] = numbers.with_nulls(text[field])
            plain[field] = numbers.is_plain(text[field])
        # Where commas do not part the cells, a plain 1.234 may still be over a thousand.
        clean = all(plain.values()) and self.rows.raw.separator in (None, ",") and "mark" not in vars(self)
        mark = (self.given_mark or ".") if clean else self.mark
        if mark:
            self.rows.readings.add(("decimal", mark))
        values = {}
        for field, column in text.items():
            try:
                if field in plain:
                    column = column if plain[field] and mark == "." else numbers.decimals(column, mark)
                    values[field] = self._scaled(field, column)
                elif field in ("side", "buyer_is_maker") and "side" not in values:
                    words = _SIDES | dict(self.match.layout.sides) if field == "side" else _BUYER_IS_MAKER
                    values["side"] = _sides(column, words, field)
                elif field in ("trade_id", "quote_id", "exchange"):
                    values[field] = _ids(column)
                elif field == "first_trade_id":
                    values["void"] = pc.starts_with(column, "-1")
                elif field == "symbol":
                    values[field] = _symbols(column)
            except CellError as bad:
                bad.field = field
                raise
        if "volume" not in values and values.keys() >= {"up_volume", "down_volume"}:
            values["volume"] = pc.add(values["up_volume"], values["down_volume"]).cast(pa.string())
        return values

    def _scaled(self, field: str, column: Any) -> Any:
        if field in _COUNTS:
            return numbers.whole_numbers(column)
        if field not in PRICES or not self.match.layout.fixed_point or column.null_count == len(column):
            return column
        if self.fixed_point is None:
            self.fixed_point = self._is_fixed_point(column)
        return numbers.shifted(column, self.match.layout.fixed_point) if self.fixed_point else column

    def _is_fixed_point(self, prices: Any) -> bool:
        """A real price may be whole and have six digits, and an option's billionths may have fewer."""
        if not matches(prices.drop_null(), r"^-?\d+$").all():
            return False
        if matches(prices, r"\d{7}|^0$" if self.surely_fixed else r"\d{10}").any():
            return True
        refuse_any(
            matches(prices, r"\d{7}"),
            'could be whole units or billionths. Set layout = "databento" for billionths, or "plain".',
        )
        return False


def _customary_mark(prices: Any, sizes: Any, separator: str | None) -> str | None:
    """Where no number tells. Prices often have three decimals, but sizes are often thousands."""
    every = pa.concat_arrays([prices, sizes])
    mark = "," if numbers.either_way(every, ",").any() else "."
    if mark == "." and separator in (None, ","):
        return mark
    if mark == "," and separator != ";":
        return None
    if matches(every, r"^\d{4,}$").any():  # so thousands are not marked
        return mark
    doubtful = prices.filter(numbers.either_way(prices, mark))
    all_round = len(doubtful) and pc.all(pc.ends_with(doubtful, "0")).as_py()
    return None if all_round or numbers.either_way(sizes, mark).any() else mark


def _sides(column: Any, words: Mapping[str, str | None], field: str) -> Any:
    sides = map_distinct(column, lambda word: words.get(word.casefold(), "?"), pa.string())
    expected = "buy or sell" if field == "side" else "true or false"
    problem = f'is not {expected}. Mend it, or leave the column out with columns = {{ {field} = "" }}.'
    refuse_any(pc.equal(sides, "?"), problem)
    return sides


def _ids(column: Any) -> Any:
    if pc.all(pc.ascii_is_decimal(column)).as_py():
        return column
    _refuse_garbled(column)
    # Whole numbers that went through a spreadsheet or a float column. A hexadecimal id may look like one.
    if not matches(column, "[a-df-zA-DF-Z]").any():
        column = numbers.written_out(column, "an id")
    column = numbers.ungrouped(column)
    return numbers.with_nulls(pc.replace_substring_regex(column, r"^(\d+)[.,]0+$", r"\1"))


def _symbols(column: Any) -> Any:
    distinct = pc.unique(column)
    if not matches(distinct, r"^[^\x00-\x1f\x{fffd}]{1,200}$").all():
        refuse_any(pc.equal(column, ""), "is empty, but a record needs a symbol. Mend the line.")
        _refuse_garbled(column)
    if matches(distinct, _KEPT_AS_TEXT).any():
        return pc.replace_substring_regex(column, _KEPT_AS_TEXT, r"\1")
    return column


def _refuse_garbled(column: Any) -> None:
    refuse_any(
        ~matches(column, r"^[^\x00-\x1f\x{fffd}]{0,200}$"),
        'is not up to 200 printable characters. Mend it, or set the encoding, like encoding = "cp1252".',
    )
