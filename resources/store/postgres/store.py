"""The record store over `ods.<kind>`, which is partitioned by feed and by month."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
from psycopg import sql

from resources.calendars.calendar import Ints
from resources.core.intervals import Interval, Span, Spans
from resources.core.threads import overlapped
from resources.core.times import DAY
from resources.kinds.base import in_nanoseconds
from resources.postgres import partitions
from resources.postgres.copy_in import copy_in
from resources.postgres.copy_out import csv_blocks, parse_block
from resources.postgres.statements import multirange, statement
from resources.records.columns import TIME
from resources.records.order import in_stored_order
from resources.records.trading_days import integers
from resources.store.changes import Selection
from resources.store.postgres.scan import select_rows
from resources.store.postgres.write import write_rows
from resources.store.records import (
    Held,
    Load,
    Miscount,
    RecordQuery,
    RecordStore,
    Scan,
    by_symbol,
    row_schema,
    version_schema,
    with_minutes,
)

_ROWS_PER_PAGE = 100_000
_EXPRESSIONS = {
    "fetched_ns": sql.SQL("marketdata.to_ns(fetched_at)"),
    "observed_ns": sql.SQL("marketdata.to_ns(observed_at)"),
}


class PostgresStore(RecordStore):
    def prepare(self, months: Collection[str]) -> None:
        partitions.ensure_partitions(self.connection, self._table, self.feed.name, months)

    def has_rows(self, symbol: str, span: Span) -> bool:
        query = sql.SQL("SELECT FROM {} WHERE {} ORDER BY symbol, time_ns LIMIT 1")
        return bool(self.connection.execute(query.format(self._whole, self._of(symbol, span))).rowcount)

    def versions(self, symbol: str, span: Span) -> pa.Table:
        return self._read(self._of(symbol, span), version_schema(self.feed.kind))

    def versions_by_symbol(self, symbols: Collection[str], span: Span) -> dict[str, pa.Table]:
        schema = version_schema(self.feed.kind).append(pa.field("symbol", pa.string()))
        rows = self._read(partitions.rows_of(self.feed.name, symbols, span), schema).sort_by("symbol")
        return dict.fromkeys(symbols, version_schema(self.feed.kind).empty_table()) | dict(by_symbol(rows))

    def rows(self, symbol: str, span: Span) -> pa.Table:
        return self._read(self._of(symbol, span), row_schema(self.feed.kind))

    def stream(
        self, symbol: str, span: Span, names: Sequence[str], later: Collection[int] = ()
    ) -> Generator[pa.Table, None, None]:
        start, time = span.start, self.feed.kind.time_field
        while self.has_rows(symbol, Span(start, span.end)):
            page = Span(start, start := self.end_of_first(symbol, Span(start, span.end), _ROWS_PER_PAGE))
            rows = self.versions(symbol, page)
            retracted_by = integers(rows["retracted_by"].fill_null(0))
            stands = np.isin(retracted_by, [0, *later]) & ~np.isin(integers(rows["load_id"]), list(later))
            if stands.any():
                yield rows.append_column(time, rows["time_ns"].cast(TIME)).select(names).filter(stands)

    def _read(self, which: sql.Composable, schema: pa.Schema) -> pa.Table:
        clocks = {name: sql.Identifier(in_nanoseconds(name)) for name in self.feed.kind.spec.clocks}
        dates = (field.name for field in schema if field.type == pa.date32())
        days = {name: sql.SQL("{} - date 'epoch'").format(sql.Identifier(name)) for name in dates}
        expressions = _EXPRESSIONS | clocks | days
        columns = sql.SQL(", ").join(expressions.get(name, sql.Identifier(name)) for name in schema.names)
        query = sql.SQL("SELECT {} FROM {} WHERE {}").format(columns, self._whole, which)
        blocks = overlapped(lambda block: parse_block(block, schema), csv_blocks(self.connection, query))
        return in_stored_order(pa.concat_tables([schema.empty_table(), *blocks]), "time_ns")

    def insert(self, tables: Iterable[pa.Table]) -> None:
        write_rows(self.connection, self.feed, self._partition, map(_by_month, tables))

    def put(self, symbol: str, tables: Iterable[pa.Table]) -> None:
        self.insert(rows.append_column("symbol", pa.repeat(symbol, len(rows))) for rows in tables)

    def delete(self, symbol: str, span: Span, sequences: Ints) -> None:
        """For rows that another store has taken."""
        query = sql.SQL("DELETE FROM {} WHERE {} AND {}")
        self.connection.execute(query.format(self._whole, self._of(symbol, span), _among(sequences)))

    def end_of_first(self, symbol: str, span: Span, count: int) -> int:
        """A time before which `span` has about so many rows."""
        query = sql.SQL("SELECT time_ns + 1 FROM {} WHERE {} ORDER BY symbol, time_ns OFFSET {} LIMIT 1")
        row = self.connection.execute(query.format(self._whole, self._of(symbol, span), count)).fetchone()
        return row[0] if row else span.end

    def retract(self, load: Load, span: Span, sequences: Ints | None = None) -> int:
        query = sql.SQL("UPDATE {} SET retracted_by = {} WHERE {} AND retracted_by IS NULL")
        query = query.format(self._whole, load.id, self._of(load.symbol, span))
        if sequences is not None:
            query += sql.SQL(" AND ") + _among(sequences)
        return self.connection.execute(query).rowcount

    def add_clock(self, load: Load, span: Span, rows: pa.Table) -> None:
        self.connection.execute("CREATE TEMP TABLE gained (at bigint, sequence bigint, other bigint)")
        gained = pa.table(
            [column.cast(pa.int64()) for column in rows.columns], names=["at", "sequence", "other"]
        )
        copy_in(self.connection, sql.Identifier("pg_temp", "gained"), gained.column_names, [gained], ())
        query = sql.SQL(
            """ANALYZE pg_temp.gained;
            UPDATE {} SET {} = other, clocked_by = {} FROM pg_temp.gained
            WHERE {} AND (time_ns, replay_sequence) = (at, sequence);
            DROP TABLE pg_temp.gained"""
        )
        clock = sql.Identifier(in_nanoseconds(rows.column_names[-1]))
        self.connection.execute(query.format(self._whole, clock, load.id, self._of(load.symbol, span)))

    def scan(self, query: RecordQuery, selection: Selection) -> Scan:
        return Scan(select_rows(self.connection, query, selection))

    def relation(self, scope: Selection | None = None, *, summed: bool = False) -> sql.Composable:
        rows = self.standing(summed=summed)
        return with_minutes(rows, scope) if scope and summed else sql.SQL("({}) AS records").format(rows)

    def standing(self, *, summed: bool) -> sql.Composed:
        sums = ", price AS high, price AS low, size AS volume, price * size AS notional, 1::bigint AS trades"
        query = sql.SQL("SELECT * {} FROM {} WHERE feed = {} AND retracted_by IS NULL")
        return query.format(sql.SQL(sums if summed else ""), self._whole, self.feed.name)

    def months(self) -> Collection[str]:
        return partitions.month_partitions(self.connection, self._table, self.feed.name)

    def count(self, symbols: Collection[str] | None, span: Span, *, standing: bool = False) -> dict[str, int]:
        query = sql.SQL("SELECT symbol, count(*) FROM {} WHERE {} GROUP BY 1 ORDER BY 1")
        chosen = partitions.rows_of(self.feed.name, symbols, span)
        rows = self.relation() if standing else self._whole
        return dict(self.connection.execute(query.format(rows, chosen)).fetchall())

    def held_by_day(self, span: Span) -> dict[date, Held]:
        # Telling bars from their revisions is slow, so it is done only on the days that have any.
        query = sql.SQL(
            """SELECT trading_day, CASE WHEN revised THEN (
                SELECT count(DISTINCT (symbol, time_ns)) FROM {records}
                WHERE time_ns BETWEEN first AND last AND trading_day = days.trading_day) ELSE rows END,
                first, last
            FROM (
                SELECT trading_day, count(*) AS rows, min(time_ns) AS first, max(time_ns) AS last,
                    {revised} AS revised
                FROM {records} WHERE {chosen} GROUP BY 1) AS days"""
        ).format(
            records=self.relation(),
            revised=sql.SQL("max(revision) > 1" if self.feed.kind.spec.revised else "false"),
            chosen=partitions.rows_of(self.feed.name, None, span),
        )
        return {day: Held(*held) for day, *held in self.connection.execute(query)}

    def first_id(self, symbol: str, moment: int) -> int:
        query = sql.SQL(
            """SELECT {id}::numeric FROM {table} WHERE symbol = %s AND time_ns >= %s AND {id} ~ '^[0-9]+$'
            ORDER BY time_ns, 1 LIMIT 1"""
        ).format(id=sql.Identifier(self.feed.kind.spec.identity[0]), table=self.relation())
        row = self.connection.execute(query, [symbol, moment]).fetchone()
        return int(row[0]) if row else 0

    def miscounts(self, trading: Spans, filed: Mapping[int, int] | None = None) -> list[Miscount]:
        """`filed` is, by load, the rows that it has in another store."""
        query = statement(__file__, "miscounted").format(
            table=self._whole,
            first_version=sql.SQL("revision = 1" if self.feed.kind.spec.revised else "true"),
        )
        others = {"loads": list(filed or {}), "counts": list((filed or {}).values())}
        rows = self.connection.execute(
            query, {"feed": self.feed.name, "trading": multirange(trading)} | others
        )
        return [Miscount(symbol, Span(start or 0, end or 1), *rest) for symbol, start, end, *rest in rows]

    def remove(self, symbols: Collection[str] | None, span: Span) -> Callable[[], None]:
        thinned = statement(__file__, "note_thinned_loads").format(table=self._whole)
        self.connection.execute(thinned, {"feed": self.feed.name, "cutoff": span.end})
        return partitions.remove_rows(self.connection, self._table, self.feed.name, symbols, span)

    def loads_cut_at(self, cutoff: int) -> dict[int, int]:
        """Those with rows on both sides of it, each with the time of its first."""
        query = """SELECT id, lower(changed_ns) FROM marketdata.ledger
            WHERE feed = %s AND lower(changed_ns) < %s AND upper(changed_ns) > %s"""
        return dict(self.connection.execute(query, [self.feed.name, cutoff, cutoff]).fetchall())

    def note_thinned(self, removed: Mapping[int, int]) -> None:
        """By load, the rows that were removed from another store."""
        self.connection.execute(
            """INSERT INTO marketdata.thinned_loads AS thinned
            SELECT * FROM unnest(%s::bigint[], %s::bigint[])
            ON CONFLICT (load_id) DO UPDATE SET removed = thinned.removed + excluded.removed""",
            [list(removed), list(removed.values())],
        )

    def _of(self, symbol: str, span: Span) -> sql.Composed:
        return partitions.rows_of(self.feed.name, None, span) + sql.SQL(" AND symbol = {}").format(symbol)

    @property
    def _whole(self) -> sql.Identifier:
        return partitions.identifier(self._table)

    @property
    def _table(self) -> str:
        return f"ods.{self.feed.kind}"

    @cached_property
    def _partition(self) -> sql.Identifier:
        return partitions.identifier(partitions.feed_partition(self.connection, self._table, self.feed.name))


def _by_month(rows: pa.Table) -> pa.Table:
    """COPY is quickest when it goes to one month's partition at a time."""
    months = integers(rows["time_ns"]) // (30 * DAY)
    return rows.take(np.argsort(months, kind="stable")) if (np.diff(months) < 0).any() else rows


def _among(sequences: Ints) -> sql.Composed:
    runs = np.split(ordered := np.sort(sequences), np.flatnonzero(np.diff(ordered) > 1) + 1)
    ranges = tuple(Interval(int(run[0]), int(run[-1]) + 1) for run in runs if len(run))
    return sql.SQL("replay_sequence <@ {}::int8multirange").format(multirange(ranges))
