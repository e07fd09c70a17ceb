"""The PostgreSQL store for many symbols' small loads, which share their reads and one COPY."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER
from resources.postgres import partitions
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.postgres.store import PostgresStore
from resources.store.postgres.write import write_rows
from resources.store.records import Load, row_schema, version_schema

_BARS_READ_AHEAD = 500_000
_SPANS_READ_AHEAD = 6


@dataclass(frozen=True)
class BatchedStore(PostgresStore):
    """Of a feed of bars, for one transaction that has locked `symbols`. Call `flush` before it commits."""

    symbols: Collection[str] = ()
    _waiting: list[tuple[Load, pa.Table]] = field(default_factory=list)
    _altered: dict[str, list[Span]] = field(default_factory=dict)
    _first_to_ask: dict[Span, str] = field(default_factory=dict)
    _read_ahead: dict[Span, dict[str, pa.Table]] = field(default_factory=dict)

    def has_rows(self, symbol: str, span: Span) -> bool:
        return len(self.versions(symbol, span)) > 0

    def versions(self, symbol: str, span: Span) -> pa.Table:
        """A span that two symbols ask for will be asked for by all, so it is then read for all."""
        if any(not altered.within(span).empty for altered in self._altered.get(symbol, ())):
            self.flush()
            return super().versions(symbol, span)
        small = (span.end - span.start) // self.feed.step * len(self.symbols) <= _BARS_READ_AHEAD
        shared = self._first_to_ask.setdefault(span, symbol) != symbol
        if shared and small and span not in self._read_ahead and len(self._read_ahead) < _SPANS_READ_AHEAD:
            self._read_ahead[span] = self._read_all(span)
        return self._read_ahead[span][symbol] if span in self._read_ahead else super().versions(symbol, span)

    def _read_all(self, span: Span) -> dict[str, pa.Table]:
        schema = version_schema(self.feed.kind).append(pa.field("symbol", pa.string()))
        rows = self._read(partitions.rows_of(self.feed.name, self.symbols, span), schema).sort_by("symbol")
        counts, rows = rows["symbol"].value_counts().to_pylist(), rows.drop_columns("symbol")
        by_symbol, start = dict.fromkeys(self.symbols, rows.slice(0, 0)), 0
        for each in counts:
            by_symbol[each["values"]] = rows.slice(start, each["counts"])
            start += each["counts"]
        return by_symbol

    def write(self, load: Load, tables: Iterable[pa.Table]) -> None:
        for rows in filter(len, tables):
            times = integers(rows["time_ns"])
            self._altered.setdefault(load.symbol, []).append(Span(int(times.min()), int(times.max()) + 1))
            self._waiting.append((load, rows))

    def retract(self, load: Load, span: Span, sequences: Ints | None = None) -> int:
        self.flush()
        self._altered[load.symbol] = [Span(-FOREVER, FOREVER)]
        return super().retract(load, span, sequences)

    def flush(self) -> None:
        if not self._waiting:
            return
        loads, tables = zip(*self._waiting, strict=True)
        rows = pa.concat_tables(tables, promote_options="default").combine_chunks()
        places = np.repeat(np.arange(len(loads)), list(map(len, tables)))
        of_load = pa.Table.from_pylist(list(map(vars, loads))).take(places)
        usual = {"revision": pa.repeat(1, len(rows)), "observed_ns": of_load["observed_at"]}
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for name, values in usual.items():
            columns[name] = pc.coalesce(columns.get(name, values), values)
        columns |= {
            "load_id": of_load["id"],
            "fetched_ns": of_load["fetched_at"],
            "symbol": of_load["symbol"],
        }
        columns |= {"replay_sequence": self._sequences(len(rows)), "retracted_by": pa.nulls(len(rows))}
        schema = row_schema(self.feed.kind).append(pa.field("symbol", pa.string()))
        # COPY is quickest when it goes to one month's partition at a time.
        by_month = np.argsort(integers(rows["time_ns"]) // (30 * DAY), kind="stable")
        write_rows(
            self.connection, self.feed, self._partition, [pa.table(columns, schema=schema).take(by_month)]
        )
        self._waiting.clear()  # only now, or a second try would write the loads' entries without their rows
