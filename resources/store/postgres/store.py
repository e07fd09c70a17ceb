"""The record store over `ods.<kind>`, which is partitioned by feed and by month."""

from collections.abc import Callable, Collection, Generator
from contextlib import closing
from functools import cached_property

import pyarrow as pa
from psycopg import sql

from resources.core.intervals import Span, Spans
from resources.core.threads import overlapped
from resources.coverage.findings import Finding
from resources.postgres import partitions
from resources.postgres.copy_out import csv_blocks
from resources.postgres.statements import multirange, statement
from resources.store.postgres.scan import as_table, scan_statement
from resources.store.postgres.write import write_merging, write_new
from resources.store.records import Load, Miscount, RecordQuery, RecordStore, T


class PostgresStore(RecordStore):
    def prepare(self, months: Collection[str]) -> None:
        partitions.ensure_partitions(self.connection, self._table, self.feed.name, months)

    def append(self, load: Load) -> bool:
        return write_new(self.connection, self.feed, self._partition, load)

    def merge(self, load: Load) -> list[Finding]:
        return write_merging(self.connection, self.feed, self._partition, load)

    def scan(self, query: RecordQuery, then: Callable[[pa.Table], T]) -> Generator[T, None, None]:
        with closing(csv_blocks(self.connection, scan_statement(self.connection, query))) as blocks:
            yield from overlapped(lambda block: then(as_table(query, block)), blocks)

    def relation(self) -> sql.Composable:
        query = sql.SQL("(SELECT * FROM {} WHERE feed = {}) AS records")
        return query.format(partitions.identifier(self._table), self.feed.name)

    def months(self) -> Collection[str]:
        return partitions.month_partitions(self.connection, self._table, self.feed.name)

    def count(self, symbols: Collection[str] | None, span: Span) -> dict[str, int]:
        query = sql.SQL("SELECT symbol, count(*) FROM {} WHERE {} GROUP BY 1 ORDER BY 1")
        chosen = partitions.rows_of(self.feed.name, symbols, span)
        return dict(self.connection.execute(query.format(self.relation(), chosen)).fetchall())

    def first_id(self, symbol: str, moment: int) -> int:
        query = sql.SQL(
            """SELECT {id}::numeric FROM {table} WHERE symbol = %s AND time_ns >= %s AND {id} ~ '^[0-9]+$'
            ORDER BY time_ns, 1 LIMIT 1"""
        ).format(id=sql.Identifier(self.feed.kind.spec.identity[0]), table=self.relation())
        row = self.connection.execute(query, [symbol, moment]).fetchone()
        return int(row[0]) if row else 0

    def miscounts(self, trading: Spans) -> list[Miscount]:
        query = statement(__file__, "miscounted").format(
            table=self.relation(),
            first_version=sql.SQL("revision = 1" if self.feed.kind.spec.revised else "true"),
        )
        rows = self.connection.execute(query, {"feed": self.feed.name, "trading": multirange(trading)})
        return [Miscount(symbol, Span(start or 0, end or 1), *counts) for symbol, start, end, *counts in rows]

    def remove(self, symbols: Collection[str] | None, span: Span) -> Callable[[], None]:
        thinned = statement(__file__, "note_thinned_loads").format(table=self.relation())
        self.connection.execute(thinned, {"feed": self.feed.name, "cutoff": span.end})
        return partitions.remove_rows(self.connection, self._table, self.feed.name, symbols, span)

    @property
    def _table(self) -> str:
        return f"ods.{self.feed.kind}"

    @cached_property
    def _partition(self) -> sql.Identifier:
        return partitions.identifier(partitions.feed_partition(self.connection, self._table, self.feed.name))
