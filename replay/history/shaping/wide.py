"""Rows turned so that each instrument has a column."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from replay.history.scope import Scope
from resources.core.errors import UsageError
from resources.records.tables import pc
from resources.records.trading_days import integers


class Wide(NamedTuple):
    index: pa.ChunkedArray
    instruments: list[str]
    values: dict[str, list[pa.ChunkedArray]]  # of each field, a column for each instrument


def widened(scope: Scope, rows: pa.Table, index: str, fields: Sequence[str]) -> Wide:
    """Nothing is filled in."""
    instruments = rows["instrument" if "instrument" in rows.column_names else "symbol"].cast(pa.string())
    names = sorted({*_without_rows(scope, rows), *pc.unique(instruments).to_pylist()})
    _, firsts, lines = np.unique(integers(rows[index]), return_index=True, return_inverse=True)
    codes = integers(pc.index_in(instruments, pa.array(names, pa.string())))
    places = np.full((len(names), len(firsts)), -1)
    places[codes, lines] = np.arange(len(rows))
    is_periodic = index == scope.feed.kind.time_field and scope.feed.kind.spec.cadence
    if is_periodic and (doubled := places[codes, lines] != np.arange(len(rows))).any():
        at = int(doubled.argmax())
        raise UsageError(
            f"{instruments[at]} has two records at {rows[index][at]}, and wide has room for one. "
            'Give a timeframe, such as "1h".'
        )
    picks = [pa.array(column, mask=column < 0) for column in places]
    shown = rows.select(fields).combine_chunks()
    values = {name: list(map(shown[name].take, picks)) for name in fields}
    return Wide(rows[index].take(firsts), names, values)


def _without_rows(scope: Scope, rows: pa.Table) -> Iterator[str]:
    """The instruments that get an empty column. One that was not listed gets none, unless it is named."""
    reasons: dict[str, set[str]] = defaultdict(set)
    for gap in scope.holes:
        reasons[gap["symbol"]].add(gap["reason"])
    for symbol in set(scope.symbols).difference(pc.unique(rows["symbol"]).to_pylist()):
        if scope.named or reasons[symbol] != {"not_listed"}:
            yield from [each.instrument for each in scope.naming.get(symbol, ())][-1:] or [symbol]


def incomplete_bars(rows: pa.Table) -> pa.Table:
    """Of bars that were made here. Their wide form has no column to say so."""
    return rows.select(["symbol", "open_time", "reason"]).filter(rows["reason"].is_valid())
