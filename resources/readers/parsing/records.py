"""From rows to records, one for each. The kinds that need more have a subclass."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from resources.core.times import DAY
from resources.readers.errors import Advice, CellError
from resources.readers.formats.cells import LINE, UNTERMINATED, as_mask, as_text, cells, refuse_any
from resources.readers.matching.data_rows import DataRows
from resources.readers.parsing.last_line import check_last_line
from resources.readers.parsing.numbers import NULLS
from resources.readers.parsing.row_times import TimeParser, Times
from resources.readers.parsing.series import SeriesCheck
from resources.readers.parsing.spacing import times_of
from resources.readers.parsing.values import ValueParser
from resources.records.columns import TIME, provider_schema
from resources.records.tables import pc

OUTLIERS = "records that are years from all the others"
# Vendors write zero, or the largest unsigned integer, for a time that they lack.
_UNKNOWN_TIMES = pa.array([*NULLS.to_pylist(), "0", str(2**64 - 1)])


class RecordParser:
    guides: tuple[str, ...] = ()  # columns that are no fields, which a subclass needs in its tables

    def __init__(self, rows: DataRows) -> None:
        self.rows, self.match, self.request, self.facts = rows, rows.match, rows.request, rows.facts
        self.times, self.values = TimeParser(rows), ValueParser(rows)

    def tables(self) -> Iterator[pa.Table]:
        names = (*provider_schema(self.match.kind).names, *self.guides, "symbol")
        series = SeriesCheck(self.rows, self.times)
        for block in self.rows.blocks(self.facts.skipped):
            if UNTERMINATED in block.column_names and block[UNTERMINATED][-1].as_py():
                self.facts.open_end = check_last_line(block, self.match, self.rows.source)
            with self.rows.naming_cells(block, self.match.fields):
                times = self._time_columns(block, self.times.read(block))
            for symbol, fields in self._column_sets():
                with self.rows.naming_cells(block, fields, symbol):
                    columns = times | self._values(block, fields)
                if symbol:
                    columns["symbol"] = pa.repeat(symbol, len(block))
                table = pa.table({name: columns[name] for name in names if name in columns})
                table = self._real_records(table.append_column(LINE, block[LINE]))
                series.note(table)
                yield self._without_outliers(table).drop_columns(LINE)
        series.finish()

    def _column_sets(self) -> list[tuple[str | None, Mapping[str, int]]]:
        """A wide table has one for each symbol."""
        if not self.match.symbols:
            return [(None, self.match.fields)]
        return [each for each in self.match.symbols.items() if each[0] not in self.request.skip_symbols]

    def _time_columns(self, block: pa.Table, times: Times) -> dict[str, Any]:
        spec, instants = self.match.kind.spec, (self.match.layout.true_times or np.asarray)(times.instants)
        if self.match.holds_ticks:
            self._check_dates_alone(times)
            instants = times.wall if self.facts.dates_only else instants
        present = (name for name in spec.clocks if name in self.match.fields)
        clocks = {name: self._other_clock(block, name, times) for name in present}
        return {spec.time_field: pa.array(instants, TIME), **clocks}

    def _check_dates_alone(self, times: Times) -> None:
        """A tick with only a date could be known at midnight. A typed column keeps a date as its midnight."""
        facts, closing = self.facts, self.request.options.stamp == "close"
        facts.dates_only = bool(self.times.at_midnight) and (closing or facts.naive)
        if facts.dates_only and not closing:
            problem = "has no time of day. Give that in columns or, if it is the day's closing record, set"
            raise CellError(0, Advice(problem, "stamp", "close"))
        if facts.dates_only:
            refuse_any(times.wall % DAY != 0, "has a time of day, and the rows above it have none. Mend it.")

    def _other_clock(self, block: pa.Table, field: str, first: Times) -> pa.Array:
        """Such as the time of arrival beside the venue's. One with no zone is in that of the first."""
        column = cells(block, self.match.fields[field])
        given = ~as_mask(pc.is_in(as_text(column), _UNKNOWN_TIMES))
        instants = np.zeros(len(block), np.int64)
        if given.any():
            try:
                stamps = self.times.in_any_format(column.filter(given))
            except CellError as bad:
                bad.index, bad.field = int(np.flatnonzero(given)[bad.index]), field
                raise
            offsets = np.where(stamps.naive, (first.wall - first.instants)[given], stamps.offset)
            instants[given] = stamps.wall - offsets
        return pa.array(instants, TIME, mask=~given)

    def _values(self, block: pa.Table, fields: Mapping[str, int]) -> dict[str, Any]:
        return self.values.read(block, fields)

    def _real_records(self, table: pa.Table) -> pa.Table:
        """Less any rows that only stand in for one."""
        return table

    def _without_outliers(self, table: pa.Table) -> pa.Table:
        if not (within := self.request.within):
            return table
        times = times_of(table)
        return self.facts.skipped.drop(table, (times < within.start) | (times >= within.end), OUTLIERS)
