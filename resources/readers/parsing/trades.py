"""What is particular to trades: the taker's side, sale conditions, and places in a run of ids."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from resources.readers.formats.cells import map_distinct, matches, refuse_any
from resources.readers.matching.data_rows import DataRows
from resources.readers.parsing.numbers import NULLS, read_nulls
from resources.readers.parsing.records import RecordParser
from resources.readers.parsing.values import flags, not_one_of
from resources.records.conditions import read_conditions
from resources.records.tables import pc

_SIDES = {
    "buy": "buy b buyer bought 1 +1 매수 买 买入 买盘 покупка",
    "sell": "sell s seller sold -1 매도 卖 卖出 卖盘 продажа",
    "book": "bid ask bids asks offer",
}
_SIDE_WORDS = {word: side for side, words in _SIDES.items() for word in words.split()}
_SIDE_WORDS |= dict.fromkeys(("unknown", "n", "no_aggressor", "中性盘", *NULLS.to_pylist()))


class TradeParser(RecordParser):
    def __init__(self, rows: DataRows) -> None:
        super().__init__(rows)
        self.values.decimals.add("exact_size")

    def _values(self, block: pa.Table, fields: Mapping[str, int]) -> dict[str, Any]:
        spare = [name for name in fields if name in ("side", "buyer_is_maker")][1:]
        fields = {name: at for name, at in fields.items() if name not in spare}
        values = self.values.read(block, fields, side=self._sides, buyer_is_maker=_takers_sides)
        if "buyer_is_maker" in values:
            values["side"] = values["buyer_is_maker"]
        if "exact_size" in values:
            values["size"] = pc.coalesce(values["exact_size"], values["size"])
        if "first_trade_id" in values:
            values["void"] = pc.starts_with(values["first_trade_id"], "-1")
            self.facts.skipped.add("invalidated trades", pc.sum(values["void"], min_count=0).as_py())
        return values | self._conditions(values)

    def _sides(self, column: Any) -> Any:
        words = {**_SIDE_WORDS, **self.match.layout.sides}
        sides = map_distinct(column, lambda word: words.get(word.casefold(), "?"), pa.string())
        problem = "is a side of an order book, whose rows are no trades. If these are, write buy or sell."
        refuse_any(pc.equal(sides, "book"), problem)  # so that leaving the column out is not offered
        refuse_any(pc.equal(sides, "?"), not_one_of("side", "buy", "sell"))
        return sides

    def _conditions(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if "conditions" not in values:
            return {}
        if "counts_for" in values:  # as our own export has them
            return {"conditions": read_nulls(values["conditions"])}
        tapes = values.get("tape")
        lettered = tapes is not None and matches(pc.unique(tapes), "^[ABC]$").any()
        codes = self.match.form.codes or ("tape" if lettered else None)
        return read_conditions(values["conditions"], codes, tapes)


def _takers_sides(buyer_is_maker: Any) -> Any:
    """A buyer who made the market met a seller."""
    return pc.if_else(flags(buyer_is_maker, "buyer_is_maker"), "sell", "buy")
