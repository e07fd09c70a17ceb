"""A selection's rows from its files, in the order and the columns that PostgreSQL gives the others."""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.columns import TIME, scanned_columns
from resources.records.decimals import as_text, float_schema, joined, nearest_floats
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.store.changes import Selection
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import ROWS_PER_GROUP, opened
from resources.store.parquet.lake import Lake
from resources.store.records import Order, RecordQuery, in_order

_ROWS_PER_WINDOW = 2 * ROWS_PER_GROUP


def scan_files(
    lake: Lake, files: Sequence[LakeFile], query: RecordQuery, selection: Selection, later: Collection[int]
) -> Generator[pa.Table, None, None]:
    """`later` are the loads that were not yet known at the query's `as_of`."""
    kind, key = selection.feed.kind, ordered_by(query)
    span = selection.span.within(Span(query.after[0] if query.after else -FOREVER, FOREVER))
    names = [*scanned_columns(kind), "trading_day", "replay_sequence", "load_id"]
    names += [] if kind.spec.revised else ["replaces", "clocked_by"]
    rows_per_window = min(_ROWS_PER_WINDOW, max(2 * (query.limit or FOREVER), 1000))
    files = [file for file in files if file.last_ns >= span.start]
    held = []  # rows that replay after the window in which their own time lies
    for end, parts in windows(lake, files, kind, span, names, rows_per_window):
        tables = (
            _events(query, selection, symbol, _known(query, kind, rows, later)) for symbol, rows in parts
        )
        if tables := [*held, *filter(len, tables)]:
            table = in_order(joined(tables), key)
            ready = int(np.searchsorted(integers(table[key]), end))
            held = [table.slice(ready)] if ready < len(table) else []
            yield table.slice(0, ready)
    yield from held


def schema_of(query: RecordQuery) -> pa.Schema:
    return float_schema(query.schema) if query.floats else query.schema


def ordered_by(query: RecordQuery) -> str:
    return query.selections[0].feed.kind.time_field if query.order is Order.OPEN else "replay_at"


def merged(streams: Iterable[Iterator[pa.Table]], key: str) -> Iterator[pa.Table]:
    """One stream in order, from a few that are."""
    heads = {stream: head for stream in streams if (head := next(filter(len, stream), None))}
    while heads:
        until = min((head[key][-1].value, head["replay_sequence"][-1].as_py()) for head in heads.values())
        parts = []
        for stream, head in list(heads.items()):
            ready = _count_up_to(head, key, until) if len(heads) > 1 else len(head)
            parts.append(head.slice(0, ready))
            heads[stream] = head.slice(ready)
        parts = list(filter(len, parts))
        yield parts[0] if len(parts) == 1 else in_order(joined(parts), key)
        heads = {s: head for s, rest in heads.items() if (head := rest or next(filter(len, s), None))}


def windows(
    lake: Lake, files: Sequence[LakeFile], kind: Kind, span: Span, names: Sequence[str], rows: int
) -> Iterator[tuple[int, list[tuple[str, pa.Table]]]]:
    """Stretches of time with about so many rows: each one's end, and what each file's symbol has in it."""
    unopened, cursors = sorted(files, key=lambda file: -file.first_ns), list[_Cursor]()
    for _, end in pairwise(_edges(files, span, rows)):
        while unopened and unopened[-1].first_ns < end:
            file = unopened.pop()
            share = max(rows // (len(cursors) + 1), 1000)
            cursors.append(_Cursor(lake, file, kind, span.start, names, min(share, ROWS_PER_GROUP)))
        yield end, [(cursor.file.symbol, part) for cursor in cursors for part in cursor.until(end)]
        cursors = [cursor for cursor in cursors if cursor.file.last_ns >= end]


def _edges(files: Sequence[LakeFile], span: Span, rows: int) -> list[int]:
    """As if each file's rows were spread evenly over its time."""
    if not files:
        return []
    starts, ends, counts = np.array([(*file.span, file.rows) for file in files]).T
    points, places = np.unique(np.append(starts, ends), return_inverse=True)
    rates = np.cumsum(np.bincount(places, np.append(counts, -counts) / np.tile(ends - starts, 2)))
    before = np.append(0, np.cumsum(np.maximum(rates[:-1], 0) * np.diff(points)))
    cuts = np.interp(np.arange(rows, min(before[-1], 2 * counts.sum()), rows), before, points).astype(
        np.int64
    )
    inside = np.unique(cuts[(cuts > span.start) & (cuts < span.end)])
    return [span.start, *inside.tolist(), span.end]


class _Cursor:
    """Reads one file forwards, a batch at a time."""

    def __init__(
        self, lake: Lake, file: LakeFile, kind: Kind, start: int, names: Sequence[str], batch_rows: int
    ) -> None:
        self.file, self._time, self._start = file, kind.time_field, start
        parquet = opened(lake.read(file))
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        wanted = [at for at, group in enumerate(groups) if group.column(0).statistics.max_raw >= start]
        columns = [name for name in names if name in parquet.schema_arrow.names]
        self._batches = parquet.iter_batches(batch_rows, wanted, columns)
        self._rest: pa.RecordBatch | None = None

    def until(self, end: int) -> Iterator[pa.Table]:
        while batch := self._rest or next(self._batches, None):
            first, last = np.searchsorted(integers(batch[self._time]), [self._start, end]).tolist()
            self._rest = batch.slice(last)
            if first < last:
                yield pa.Table.from_batches([batch.slice(first, last - first)])
            if self._rest:
                return


def _known(query: RecordQuery, kind: Kind, rows: pa.Table, later: Collection[int]) -> pa.Table:
    """PostgreSQL has every version of a bar that was revised, so a file's later revision is only a copy."""
    wanted = np.ones(len(rows), bool)
    if later:
        wanted &= ~np.isin(integers(rows["load_id"]), list(later))
        for clock in kind.spec.clocks:
            unknown = pc.is_in(rows["clocked_by"], pa.array(later, pa.int64()))
            rows = rows.set_column(
                rows.column_names.index(clock), clock, pc.if_else(unknown, None, rows[clock])
            )
    if kind.spec.revised:
        wanted &= integers(rows["revision"]) == 1
    elif query.order is Order.OBSERVED:
        wanted &= rows["replaces"].is_null().to_numpy()
    if query.after:
        wanted[: _count_up_to(rows, kind.time_field, query.after)] = False
    return rows if wanted.all() else rows.filter(wanted)


def _count_up_to(table: pa.Table, key: str, last: tuple[int, int]) -> int:
    times: Ints = integers(table[key])
    first, end = (int(np.searchsorted(times, last[0], side)) for side in ("left", "right"))
    return first + int(np.searchsorted(integers(table["replay_sequence"][first:end]), last[1], "right"))


def _events(query: RecordQuery, selection: Selection, symbol: str, rows: pa.Table) -> pa.Table:
    feed, spec = selection.feed, selection.feed.kind.spec
    columns = {name: rows[name] for name in rows.column_names}
    columns["replay_at"] = rows["close_time" if spec.closes else spec.time_field]
    if spec.revised and query.order is Order.OBSERVED:
        columns["replay_at"] = pa.array(
            np.maximum(integers(columns["replay_at"]), integers(rows["observed_at"])), TIME
        )
    for name, value in {"kind": spec.singular, "feed": feed.name, "symbol": symbol}.items():
        columns[name] = pa.repeat(value, len(rows))
    for name in columns.keys() & spec.decimals:
        if query.floats:
            numbers = columns[name].combine_chunks()
            columns[name] = pa.array(nearest_floats(numbers), from_pandas=bool(numbers.null_count))
        elif not query.decimals:
            columns[name] = as_text(columns[name])
    fields = schema_of(query)
    return pa.table(
        {f.name: columns[f.name] if f.name in columns else pa.nulls(len(rows), f.type) for f in fields}
    )
