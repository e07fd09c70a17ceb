"""The record store over a lake's files and the feed's rows in PostgreSQL.

The current records are in files, or in the pieces of a day that is not over. The feed's table holds retracted
rows, and every version of a bar that was revised. A change to a file's rows makes a new file in its place.
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
from psycopg import sql

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans
from resources.core.times import FOREVER
from resources.postgres.partitions import rows_of
from resources.records.columns import LABELS
from resources.records.order import Run, as_runs, in_stored_order, merged, with_columns, within
from resources.records.tables import gathered, pc
from resources.records.trading_days import integers
from resources.store.changes import Selection, later_loads
from resources.store.parquet import catalogue
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import (
    ROWS_PER_GROUP,
    first_versions,
    opened,
)
from resources.store.parquet.filing import Filing
from resources.store.parquet.ownership import own_lake
from resources.store.parquet.scan import read_batches, scan_files
from resources.store.parquet.staging import create_table, table_of_files
from resources.store.parquet.upkeep import tidy_if_changed
from resources.store.records import (
    Held,
    Load,
    Miscount,
    RecordQuery,
    RecordStore,
    Scan,
    version_schema,
    with_minutes,
)

T = TypeVar("T")


class ParquetStore(Filing, RecordStore):
    survives_fork = False  # a lake's connections and threads do not

    def prepare(self, months: Collection[str]) -> None:
        self.table.prepare(months)
        own_lake(self.connection, self.lake)

    def tidy(self, now: int) -> None:
        tidy_if_changed(self, now)

    def has_rows(self, symbol: str, span: Span) -> bool:
        return bool(self.files([symbol], span)) or self.table.has_rows(symbol, span)

    def versions(self, symbol: str, span: Span) -> pa.Table:
        return self.rows(symbol, span).select(version_schema(self.feed.kind).names)

    def rows(self, symbol: str, span: Span) -> pa.Table:
        """Every row, in `row_schema`."""
        files, kept = self.files_with([symbol], span, lambda: self.table.rows(symbol, span))
        filed = (first_versions(self.read(file, span)) for file in files)
        return in_stored_order(pa.concat_tables([kept, *filed]), "time_ns")

    def stream(
        self, symbol: str, span: Span, names: Sequence[str], later: Collection[int] = ()
    ) -> Generator[pa.Table, None, None]:
        kind, time, files = self.feed.kind, self.feed.kind.time_field, self.files([symbol], span)
        in_table = self.table.has_rows(symbol, span)
        mixed = in_table or any(one.last_ns >= other.first_ns for one, other in pairwise(files))
        also = {"replay_sequence": mixed, "load_id": bool(later)}
        read = [*names, *(name for name, needed in also.items() if needed and name not in names)]

        def runs(file: LakeFile) -> Iterator[Run]:
            yield Run(pa.table({}), file.first_ns)  # so that it is not opened before its time
            tables = read_batches(
                self.lake, file, kind, span, read, ROWS_PER_GROUP, () if in_table else LABELS
            )
            if later:
                tables = (rows.filter(~np.isin(integers(rows["load_id"]), list(later))) for rows in tables)
            yield from as_runs(tables, time)

        streams = list(map(runs, files))
        if in_table:
            streams.append(as_runs(self.table.stream(symbol, span, read, later), time))
        for rows in merged(streams, time, ROWS_PER_GROUP // 4):
            yield (in_stored_order(rows, time) if mixed else rows).select(names)

    def files_with(
        self, symbols: Collection[str] | None, span: Span, read: Callable[[], T]
    ) -> tuple[list[LakeFile], T]:
        """The files, and what `read` finds in PostgreSQL, as of one moment, though rows move between them."""
        catalogue.keep_files(self.connection, self.feed.name)

        def places() -> object:
            """A stream changes the pieces all the time, but never moves rows between them and the table."""
            waiting = catalogue.waiting_spans(self.connection, self.feed.name)
            return self.files(symbols, span, pieces=False), waiting

        while True:
            before, files, kept = places(), self.files(symbols, span), read()
            if places() == before:
                return files, kept

    def insert(self, tables: Iterable[pa.Table]) -> None:
        self.put(chain.from_iterable(map(self.without_pieces, tables)))

    def retract(self, load: Load, span: Span, sequences: Ints | None = None) -> int:
        count = self.table.retract(load, span, sequences)
        for file in self.files([load.symbol], span):
            rows = self.read(file)
            times = integers(rows["time_ns"])
            gone = (times >= span.start) & (times < span.end)
            if sequences is not None:
                gone &= np.isin(integers(rows["replay_sequence"]), sequences)
            if gone.any():
                own = first_versions(rows.filter(gone))
                self.table.put(
                    load.symbol, [with_columns(own, {"retracted_by": pa.repeat(load.id, len(own))})]
                )
                self.replace_files([file], load.symbol, rows.filter(~gone))
                count += len(own)
        return count

    def add_clock(self, load: Load, span: Span, rows: pa.Table) -> None:
        self.table.add_clock(load, span, rows)
        clock = rows.column_names[-1]
        for file in self.files([load.symbol], span):
            filed = self.read(file)
            places = pc.index_in(filed["replay_sequence"], rows["replay_sequence"].combine_chunks())
            if places.null_count < len(places):
                gained = {
                    clock: pc.coalesce(rows[clock].take(places), filed[clock]),
                    "clocked_by": pc.if_else(places.is_valid(), load.id, filed["clocked_by"]),
                }
                self.replace_files([file], load.symbol, with_columns(filed, gained))

    def scan(self, query: RecordQuery, selection: Selection) -> Scan:
        files = self.files(selection.symbols, selection.span)
        later = later_loads(self.connection, selection, query.as_of)
        filed = scan_files(self.lake, files, query, selection, later)
        return self.table.scan(query, selection)._replace(others=[filed])

    def relation(self, scope: Selection, *, summed: bool = False) -> sql.Composable:
        standing = sql.SQL("{} AND {}").format(
            self.table.standing(summed=summed), rows_of(self.feed.name, scope.symbols, scope.span)
        )
        files, kept = self.files_with(
            scope.symbols, scope.span, lambda: create_table(self.connection, standing)
        )
        filed = table_of_files(self.connection, kept, self.lake, files, scope, summed=summed)
        rows = sql.SQL("TABLE {} UNION ALL TABLE {}").format(kept, filed)
        return with_minutes(rows, scope) if summed else sql.SQL("({}) AS records").format(rows)

    def months(self) -> Collection[str]:
        return self.table.months()

    def count(self, symbols: Collection[str] | None, span: Span, *, standing: bool = False) -> dict[str, int]:
        counts = Counter(self.table.count(symbols, span, standing=standing))
        for file in self.files(symbols, span):
            whole = file.span.within(span) == file.span and not self.feed.kind.spec.revised
            counts[file.symbol] += file.rows if whole else len(within(self.own_rows(file), span))
        return dict(sorted((+counts).items()))

    def held_by_day(self, span: Span) -> dict[date, Held]:
        time, wanted = self.feed.kind.time_field, ("count", "min", "max")
        with self.connection.transaction():
            files, held = self.files_with(None, span, lambda: self.table.held_by_day(span))
            tables = (within(self._own_columns(file, time, "trading_day"), span, time) for file in files)
            for rows in gathered(tables, ROWS_PER_GROUP):
                rows = pa.table({"time_ns": integers(rows[time]), "day": rows["trading_day"]})
                days = rows.group_by("day", use_threads=False).aggregate(
                    [("time_ns", function) for function in wanted]
                )
                for day, count, first, last in map(dict.values, days.to_pylist()):
                    before = held.get(day, Held(0, first, last))
                    held[day] = Held(before.rows + count, min(before.first, first), max(before.last, last))
        return held

    def _own_columns(self, file: LakeFile, *names: str) -> pa.Table:
        revision = ["revision"] if self.feed.kind.spec.revised else []
        return first_versions(opened(self.lake.read(file)).read([*names, *revision], use_threads=False))

    def first_id(self, symbol: str, moment: int) -> int:
        files = self.files([symbol], Span(moment, FOREVER))
        rows = self.rows(symbol, Span(moment, max(files[0].span.end, moment + 1) if files else FOREVER))
        ids = rows[self.feed.kind.spec.identity[0]]
        rows = rows.filter(pc.and_(rows["retracted_by"].is_null(), pc.ascii_is_decimal(ids)))
        first = within(rows, Span(moment, rows["time_ns"][0].as_py() + 1)) if len(rows) else rows
        return min(map(int, first[self.feed.kind.spec.identity[0]].to_pylist()), default=0)

    def miscounts(self, trading: Spans) -> list[Miscount]:
        """A digest shows that a file is as it was written, but not that it got all the rows that waited."""
        filed = Counter[int]()
        catalogue.keep_files(self.connection, self.feed.name)
        for file in catalogue.current_files(self.connection, self.feed.name):
            loads = self._own_columns(file, "load_id")["load_id"]
            filed.update({each["values"]: each["counts"] for each in pc.value_counts(loads).to_pylist()})
        return [each for each in self.table.miscounts(trading, filed) if not self._was_loaded_again(each)]

    def _was_loaded_again(self, short: Miscount) -> bool:
        filed = (within(self.own_rows(file), short.span) for file in self.files([short.symbol], short.span))
        again = sum(int((integers(rows["load_id"]) > short.load).sum()) for rows in filed)
        return short.stored < short.recorded <= short.stored + again

    def remove(self, symbols: Collection[str] | None, span: Span) -> Callable[[], None]:
        cut = self.table.loads_cut_at(span.end)
        for file in self.files(symbols, span):
            if file.span.within(span) == file.span and file.span.end <= min(cut.values(), default=FOREVER):
                catalogue.retire(self.connection, [file])
                continue
            rows = self.read(file)
            loads = Counter(integers(first_versions(within(rows, span))["load_id"]).tolist())
            self.table.note_thinned({load: loads[load] for load in cut.keys() & loads.keys()})
            self.replace_files([file], file.symbol, within(rows, Span(span.end, FOREVER)))
        catalogue.end_waiting(self.connection, self.feed.name, symbols, span.end)
        return self.table.remove(symbols, span)
