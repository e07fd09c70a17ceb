"""Moving one feed's rows between its files and PostgreSQL. A change to a file's rows makes a new file."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import groupby, pairwise
from operator import attrgetter

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import feed_calendar
from resources.core.errors import ProviderError, TooManyDigitsError
from resources.core.intervals import Span
from resources.core.threads import in_parallel
from resources.core.times import FOREVER
from resources.coverage.state import ALL_TIME
from resources.kinds import Kind
from resources.postgres.locks import Connection
from resources.records.decimals import Digits, Scales
from resources.records.order import in_stored_order, in_venue_order, within
from resources.records.trading_days import are_latest, integers, spanning
from resources.settings.model import Feed
from resources.store.parquet import catalogue
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.encoding import (
    USUAL_DIGITS,
    as_public,
    encoded,
    first_versions,
    from_public,
    groups_in,
    opened,
    to_public,
    with_decimals,
)
from resources.store.parquet.lake import Lake
from resources.store.postgres.store import PostgresStore
from resources.store.records import by_symbol

ROWS_PER_FILE = 2**19
# A file with fewer rows takes in those that come beside it, so that a day's refresh leaves no small file.
_FEW_ROWS = 50_000
ROWS_IN_PIECES = 2**17  # of one symbol. So many make a file, though their day is not over


@dataclass(frozen=True)
class Filing:
    connection: Connection
    feed: Feed
    # The feed's shared ones, as last read. A file that is written with too few is mended by `tidy`.
    _digits: dict[str, Digits] = field(default_factory=dict, init=False)

    def without_pieces(self, rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        """New rows by symbol, less the few of days that are not over, which are kept as pieces."""
        runs, filed, waiting = list(by_symbol(rows)), defaultdict(list), []
        for file in self.files({symbol for symbol, _ in runs}, span_of(rows), pieces=False):
            filed[file.symbol].append(file.span)
        finished_until = cache(self.finished_until)
        for symbol, its in runs:
            ends = (each.end for each in filed[symbol] if not each.within(span_of(its)).empty)
            waits = integers(its["time_ns"]) >= max([finished_until(its["fetched_ns"][0].as_py()), *ends])
            waiting.append(waits & (waits.sum() < ROWS_IN_PIECES and len(first_versions(its)) == len(its)))
        if (waits := np.concatenate(waiting)).any():
            self.add_pieces(rows if waits.all() else rows.filter(waits))
            rows = rows.filter(~waits)
        return by_symbol(rows)

    def put(self, symbol: str, tables: Iterable[pa.Table]) -> None:
        """New rows, into files."""
        finished = []
        for rows in tables:
            if len(first_versions(rows)) < len(rows):
                self.refile(symbol, span_of(rows), added=[rows])
            elif len(rows):
                finished.append(rows)
            if sum(map(len, finished)) >= 2 * ROWS_PER_FILE:
                self._file(symbol, pa.concat_tables(finished))
                finished = []
        if finished:
            self._file(symbol, pa.concat_tables(finished))

    def add_pieces(self, rows: pa.Table) -> None:
        """A piece for each symbol. Their numbers are made decimals together, which costs far less."""
        kind, symbols = self.feed.kind, rows["symbol"]
        try:
            table, digits = with_decimals(kind, as_public(kind, rows), {})
            runs = by_symbol(table.append_column("symbol", symbols))
            public = [(symbol, in_venue_order(its, kind), digits) for symbol, its in runs]
        except TooManyDigitsError:  # each symbol's may fit all the same
            public = [(symbol, *self._public(symbol, its, {})) for symbol, its in by_symbol(rows)]
        catalogue.add(self.connection, [self._encoded(*each) for each in public])

    def join_pieces(self, symbol: str, now: int) -> None:
        """Into files where their day is over, or they are many rows. Else the last few become one."""
        pieces, until = catalogue.pieces_of(self.connection, self.feed.name, symbol), self.finished_until(now)
        if sum(piece.rows for piece in pieces) >= ROWS_IN_PIECES:
            until = FOREVER
        # So that a row is written again only when its piece doubles.
        while pieces and pieces[0].first_ns >= until and pieces[0].rows > sum(p.rows for p in pieces[1:]):
            del pieces[0]
        if not pieces:
            return
        tables = [opened(self.lake.read(piece)).read(use_threads=False) for piece in pieces]
        alike = (pa.concat_tables(its) for _, its in groupby(tables, attrgetter("schema")))
        rows = in_stored_order(
            pa.concat_tables(from_public(self.feed.kind, each) for each in alike), "time_ns"
        )
        self.replace_files(pieces, symbol, within(rows, Span(until, FOREVER)))
        self._file(symbol, within(rows, Span(-FOREVER, until)))

    def refile(self, symbol: str, span: Span, added: Sequence[pa.Table] = ()) -> None:
        """Give each row in `span`, whose days are over, its right place."""
        kept, kind = self.table.rows(symbol, span), self.feed.kind
        files = self.files([symbol], span) if kind.spec.revised else []
        filed = [self.read(file) for file in files]
        rows = pa.concat_tables([kept, *(first_versions(within(its, span)) for its in filed), *added])
        current = current_mask(kind, rows)
        stays = ~current | (integers(rows["revision"]) > 1 if kind.spec.revised else False)
        was_kept = np.arange(len(rows)) < len(kept)
        self.table.delete(symbol, span, integers(rows["replay_sequence"])[was_kept & ~stays])
        self.table.put(symbol, [rows.filter(stays & ~was_kept)])
        sides = Span(-FOREVER, span.start), Span(span.end, FOREVER)
        outside = [within(its, side) for its in filed for side in sides]
        catalogue.retire(self.connection, files)
        self._file(symbol, pa.concat_tables([rows.filter(current), *outside]))

    def unfile(self, file: LakeFile) -> None:
        """Move its rows into PostgreSQL."""
        self.table.put(file.symbol, [self.own_rows(file)])
        catalogue.add_waiting(self.connection, file.feed, {file.symbol: file.span})
        catalogue.retire(self.connection, [file])

    def replace_files(self, old: Sequence[LakeFile], symbol: str, rows: pa.Table) -> None:
        if old and all(file.content for file in old):
            catalogue.retire(self.connection, old)
            if len(rows):
                self.add_pieces(rows.append_column("symbol", pa.repeat(symbol, len(rows))))
            return
        catalogue.keep_files(self.connection, self.feed.name)
        if not self._digits:
            self._digits.update(catalogue.shared_digits(self.connection, self.feed.name))
        catalogue.retire(self.connection, old)
        rows = in_stored_order(rows, "time_ns")
        size = -(-len(rows) // max(round(len(rows) / ROWS_PER_FILE), 1)) or 1
        parts = _cut(rows, integers(rows["time_ns"])[::size].tolist())
        for file in in_parallel(partial(self._write, symbol, self._digits), parts):
            catalogue.add(self.connection, [file])
            if not file.has(self._digits):
                self._digits.clear()

    def give_digits(self, file: LakeFile, shared: Mapping[str, Digits]) -> None:
        """As far as its values allow."""
        rows = self.read(file)
        self._digits.update(shared)
        if file.lags(shared) or not file.has(self._public(file.symbol, rows, shared)[1]):
            self.replace_files([file], file.symbol, rows)

    def finished_until(self, now: int) -> int:
        """The start of the first day that may still get records."""
        calendar = feed_calendar(self.feed)
        return calendar.span_of(calendar.day_of(now - self.feed.delay)).start

    @cached_property
    def table(self) -> PostgresStore:
        return PostgresStore(self.connection, self.feed)

    @cached_property
    def lake(self) -> Lake:
        return Lake(self.feed.lake or "")

    def files(self, symbols: Collection[str] | None, span: Span, *, pieces: bool = True) -> list[LakeFile]:
        return catalogue.current_files(self.connection, self.feed.name, symbols, span, pieces=pieces)

    def read(self, file: LakeFile, span: Span = ALL_TIME) -> pa.Table:
        parquet = opened(self.lake.read(file))
        rows = parquet.read_row_groups(groups_in(parquet, span))
        return from_public(self.feed.kind, within(rows, span, self.feed.kind.time_field))

    def own_rows(self, file: LakeFile) -> pa.Table:
        return first_versions(self.read(file))

    def _file(self, symbol: str, rows: pa.Table) -> None:
        """Current rows that no file has yet. Each joins the file whose time it lies in, so none overlap."""
        rows = in_stored_order(rows, "time_ns")
        for part in _cut(rows, [file.first_ns for file in self.files([symbol], span_of(rows), pieces=False)]):
            span = span_of(part)
            beside = [
                file
                for file in catalogue.neighbours(self.connection, self.feed.name, symbol, span)
                if not file.span.within(span).empty or max(file.rows, len(part)) < _FEW_ROWS
            ]
            self.replace_files(beside, symbol, pa.concat_tables([*map(self.read, beside), part]))

    def _public(
        self, symbol: str, rows: pa.Table, shared: Mapping[str, Digits]
    ) -> tuple[pa.Table, dict[str, Digits]]:
        table = to_public(self.feed.kind, rows)
        with suppress(TooManyDigitsError):
            return with_decimals(self.feed.kind, table, shared)
        way_out = f"Mend the source, or run `marketdata move {self.feed.name} --to postgres`."
        try:  # more slowly, to name the record
            Scales(way_out, USUAL_DIGITS).add(table.append_column("symbol", pa.repeat(symbol, len(table))))
            return with_decimals(self.feed.kind, table, shared)
        except TooManyDigitsError as error:
            raise ProviderError(str(error), lasting=True) from None

    def _write(self, symbol: str, shared: Mapping[str, Digits], rows: pa.Table) -> LakeFile:
        file = self._encoded(symbol, *self._public(symbol, rows, shared))
        self.lake.write(file.feed, file.name, file.content)
        return replace(file, content=None)

    def _encoded(self, symbol: str, table: pa.Table, digits: Mapping[str, Digits]) -> LakeFile:
        content, times = encoded(self.feed.kind, table), table[self.feed.kind.time_field]
        first, last = times[0].value, times[-1].value
        name, digest = catalogue.new_name(first), hashlib.sha256(content).hexdigest()
        figures = first, last, len(table), len(content)
        return LakeFile(self.feed.name, symbol, name, *figures, digest, digits, content=memoryview(content))


def current_mask(kind: Kind, rows: pa.Table) -> np.ndarray:
    """Of one symbol's rows: those that are not retracted, and have no later revision."""
    current = rows["retracted_by"].is_null().to_numpy().copy()
    if kind.spec.revised:
        order = np.lexsort([integers(rows["revision"]), integers(rows["time_ns"])])
        current[order] &= are_latest(kind, rows.take(order))
    return current


def span_of(rows: pa.Table) -> Span:
    times = integers(rows["time_ns"])
    return spanning(times)


def _cut(rows: pa.Table, times: Sequence[int]) -> list[pa.Table]:
    """Rows in order of time, cut before each of these. No instant is split."""
    parts = (within(rows, Span(*edges)) for edges in pairwise([-FOREVER, *times, FOREVER]))
    return list(filter(len, parts))
