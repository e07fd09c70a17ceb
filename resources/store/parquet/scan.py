"""A selection's rows from its files, in the order and the columns that PostgreSQL gives the others."""

from collections.abc import Collection, Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa

from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.columns import TIME, scanned_columns
from resources.records.decimals import as_text
from resources.records.order import Run, in_stored_order, in_time_order, merged, with_columns, within
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.records.units import nearest_floats
from resources.settings.model import Feed
from resources.store.changes import Selection
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import ROWS_PER_GROUP, groups_in, opened
from resources.store.parquet.lake import Lake
from resources.store.records import Order, RecordQuery

_ROWS_AT_ONCE = 2 * ROWS_PER_GROUP
_FEWEST_ROWS = 1000  # to read from a file at a time


def scan_files(
    lake: Lake, files: Sequence[LakeFile], query: RecordQuery, selection: Selection, later: Collection[int]
) -> Generator[Run, None, None]:
    """`later` are the loads that were not yet known at the query's `as_of`."""
    kind = selection.feed.kind
    span = selection.span.within(Span(query.after[0] if query.after else -FOREVER, FOREVER))
    names = [*scanned_columns(kind), "trading_day", "replay_sequence", "load_id", "replaces", "clocked_by"]
    at_once = min(_ROWS_AT_ONCE, max(2 * (query.limit or FOREVER), _FEWEST_ROWS))
    symbols = len({file.symbol for file in files}) or 1
    of_each = min(max(at_once // symbols, _FEWEST_ROWS), ROWS_PER_GROUP)

    def runs(file: LakeFile) -> Iterator[Run]:
        yield Run(pa.table({}), file.first_ns)  # so that it is not opened before its time
        for batch in read_batches(lake, file, kind, span, names, of_each):
            if len(rows := _wanted(query, kind, batch, later)):
                events = _events(query, selection.feed, file.symbol, rows)
                yield Run(in_time_order(events, query.time), batch[kind.time_field][-1].value)

    streams = (runs(file) for file in files if file.last_ns >= span.start)
    for table in merged(streams, query.time, min(of_each * symbols, _ROWS_AT_ONCE) // 2):
        table = in_stored_order(table, query.time)
        yield Run(table, table[query.time][-1].value + 1)


def read_batches(
    lake: Lake,
    file: LakeFile,
    kind: Kind,
    span: Span,
    names: Sequence[str],
    rows: int,
    coded: Collection[str] = (),
) -> Iterator[pa.Table]:
    """Its rows in `span`, with those of these columns that it has. Those `coded` are dictionaries."""
    parquet = opened(lake.read(file), [name for name in names if name in coded])
    present = parquet.schema_arrow.names
    columns = [name for name in names if name in present]
    for batch in parquet.iter_batches(
        rows, groups_in(parquet, span), columns, use_threads=file.rows > _FEWEST_ROWS
    ):
        if len(inside := within(pa.Table.from_batches([batch]), span, kind.time_field)):
            yield inside


def _wanted(query: RecordQuery, kind: Kind, rows: pa.Table, later: Collection[int]) -> pa.Table:
    """PostgreSQL has every version of a bar that was revised, so a file's later revision is only a copy."""
    wanted = np.ones(len(rows), bool)
    if later:
        wanted &= ~np.isin(integers(rows["load_id"]), list(later))
        for clock in kind.spec.clocks:
            unknown = pc.is_in(rows["clocked_by"], pa.array(later, pa.int64()))
            rows = with_columns(rows, {clock: pc.if_else(unknown, None, rows[clock])})
    if kind.spec.revised:
        wanted &= integers(rows["revision"]) == 1
    if query.after:
        time, sequence = query.after
        wanted &= (integers(rows[kind.time_field]) > time) | (integers(rows["replay_sequence"]) > sequence)
    return rows if wanted.all() else rows.filter(wanted)


def _events(query: RecordQuery, feed: Feed, symbol: str, rows: pa.Table) -> pa.Table:
    spec = feed.kind.spec
    columns = {name: rows[name] for name in rows.column_names}
    columns["replay_at"] = rows["close_time" if spec.closes else spec.time_field]
    if spec.revised and query.order is Order.OBSERVED:
        later_of_two = np.maximum(integers(columns["replay_at"]), integers(rows["observed_at"]))
        columns["replay_at"] = pa.array(later_of_two, TIME)
    for name, value in {"kind": spec.singular, "feed": feed.name, "symbol": symbol}.items():
        columns[name] = pa.repeat(value, len(rows))
    for name in columns.keys() & spec.decimals:
        if query.floats:
            numbers = columns[name].combine_chunks()
            columns[name] = pa.array(nearest_floats(numbers), from_pandas=bool(numbers.null_count))
        elif not query.decimals:
            columns[name] = as_text(columns[name])
    return pa.table(
        {f.name: columns[f.name] if f.name in columns else pa.nulls(len(rows), f.type) for f in query.schema}
    )
