"""What the columns of a file hold, from its first rows and every later one that shows a new label."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.unread.words import NOTHING, is_understood, words_of
from resources.readers.errors import CellError
from resources.readers.formats.cells import as_mask, as_text, cells
from resources.readers.layouts.column_names import action_columns
from resources.readers.layouts.layout import SHAPES
from resources.readers.matching.columns import column_at, comparable
from resources.readers.matching.data_rows import DataRows
from resources.readers.matching.layout_match import given_columns
from resources.readers.parsing import numbers
from resources.records.tables import floats, pc

_MOST_LABELS = 200  # a column with more values is judged by so many, and by the file's first block alone


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    key: str | int  # as a setting gives it
    cells: pa.Array

    @cached_property
    def words(self) -> str:
        return words_of(self.name)

    @cached_property
    def counts(self) -> Counter[str]:
        """Of its first distinct values."""
        counted = self.cells.value_counts()[:_MOST_LABELS].to_pylist()
        return Counter({each["values"]: each["counts"] for each in counted})

    @property
    def labels(self) -> list[str]:
        return list(self.counts)

    @cached_property
    def values(self) -> list[str]:
        """Those that say something."""
        return [label for label in self.labels if not NOTHING.fullmatch(label)]

    def are(self, pattern: str | re.Pattern[str]) -> bool:
        """Whether nine in ten of its values fit, so that one odd cell hides nothing."""
        fitting = sum(self.counts[value] for value in self.values if re.fullmatch(pattern, value))
        return fitting > 0.9 * sum(map(self.counts.__getitem__, self.values))

    @cached_property
    def figures(self) -> np.ndarray:
        """Zero for an empty cell, and throughout a column that is not one of numbers."""
        with suppress(pa.ArrowInvalid):
            return np.nan_to_num(floats(numbers.read_nulls(self.cells)), posinf=0, neginf=0)
        with suppress(CellError):
            return np.nan_to_num(
                floats(numbers.decimals(self.cells, numbers.decimal_mark([self.cells]) or "."))
            )
        return np.zeros(len(self.cells))

    @cached_property
    def filled(self) -> np.ndarray:
        return ~as_mask(pc.match_substring_regex(self.cells, f"^(?:{NOTHING.pattern})$"))


class Contents:
    """Of a file that has a header."""

    def __init__(self, rows: DataRows, only: Sequence[int] | None = None) -> None:
        self.match, self.options, self.kind_is_given = rows.match, rows.options, bool(rows.request.kind)
        self._unread = unaccounted(rows) if only is None else only
        self._table = _telling_rows(rows, self._unread)
        self.unread = [self._column(at) for at in self._unread] if self._table else []
        self.read = {field: self._column(at) for field, at in rows.match.fields.items() if self._table}

    @cached_property
    def unexplained(self) -> list[Column]:
        """The unread columns whose names do not say what they are."""
        return [column for column in self.unread if not is_understood(column.name)]

    def _column(self, at: int) -> Column:
        name, header = self.match.column_name(at), self.match.header
        key = name if header.count(name) == 1 else at + 1
        return Column(name, key, as_text(cells(self._table, at)))

    @property
    def times(self) -> Column:
        """The column that would have the time of day."""
        return self.read.get("time") or self.read.get("date") or self.read["close_time"]

    @cached_property
    def has_dates_alone(self) -> bool:
        return self.times.are(rf"({SHAPES['date']}|\d{{5}})([T ]0?0:00[:.0]*)?")

    @cached_property
    def has_times_without_zone(self) -> bool:
        return not self.has_dates_alone and self.times.are(r"(.*[T ])?\d\d?:\d\d[:.\d]*")

    def repeats(self, column: Column) -> bool:
        """Whether a symbol has one of its values twice."""
        return self._count_pairs(column) < len(column.cells)

    def varies(self, column: Column) -> bool:
        """Whether a symbol has two of its values."""
        symbols = self.symbols.filter(column.filled)
        return self._count_pairs(column, column.filled) > pc.count_distinct(symbols).as_py()

    @cached_property
    def symbols(self) -> pa.Array:
        return self.read["symbol"].cells if "symbol" in self.read else pa.repeat("", len(self._table))

    def by_symbol(self, column: Column) -> list[tuple[str, str]]:
        """Each symbol with each of its values."""
        pairs = pa.table({"symbol": self.symbols, "value": column.cells}).filter(column.filled)
        distinct = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])
        return list(zip(*distinct.to_pydict().values(), strict=True))

    def _count_pairs(self, column: Column, rows: np.ndarray | None = None) -> int:
        pairs = pc.binary_join_element_wise(self.symbols, column.cells, "\0")
        return pc.count_distinct(pairs if rows is None else pairs.filter(rows)).as_py()


def unaccounted(rows: DataRows) -> list[int]:
    """The columns that neither this feed reads nor its actions, and that no setting or layout speaks of."""
    match, given = rows.match, given_columns(rows.options)
    named = [*rows.options.ignore, *(column for columns in given.values() for column in columns)]
    known = {column_at(column, match.header, match.width) for column in named}
    if match.kind.spec.prices:
        known.update(action_columns(match.header, given))
    signature, names = comparable(match.form.signature.split()), comparable(match.header)
    return [at for at in match.unused if at not in known and names[at] not in signature]


def _telling_rows(rows: DataRows, unread: Sequence[int]) -> pa.Table:
    kept, seen = [], {at: pa.array([], pa.string()) for at in unread}
    for block in rows.blocks(also=unread):
        symbols, new = rows.symbols(block) or pa.repeat("", len(block)), set()
        for at in list(seen):
            labels = as_text(cells(block, at))
            if pc.count_distinct(labels).as_py() > _MOST_LABELS:
                del seen[at]
                continue
            pairs = pc.binary_join_element_wise(symbols, labels, "\0")
            unseen = pc.unique(pairs.filter(pc.invert(pc.is_in(pairs, seen[at]))))
            new.update(pc.index_in(unseen, pairs).to_pylist())
            seen[at] = pa.concat_arrays([seen[at], unseen])
        block = block.select([name for name in block.column_names if name.lstrip("-").isdigit()])
        kept.append(block.take(pa.array(sorted(new), pa.int64())) if kept else block)
        if not seen:
            break
    return pa.concat_tables(kept) if kept else pa.table({})
