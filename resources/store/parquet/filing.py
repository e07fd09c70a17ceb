"""Moving one feed's rows between its files and PostgreSQL. A change to a file's rows makes a new file."""

import hashlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import accumulate, chain, groupby, islice, pairwise
from operator import attrgetter
from typing import TypeAlias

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
from resources.store.records import by_symbol, in_groups

ROWS_PER_FILE = 2**19
# A file with fewer rows takes in those that come beside it, so that a day's refresh leaves no small file.
_FEW_ROWS = 50_000
ROWS_IN_PIECES = 2**17  # of one symbol. So many make a file, though their day is not over
_GROUPS_AT_ONCE = 2

Runs: TypeAlias = Sequence[tuple[str, pa.Table]]  # each has a symbol, and some of its rows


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
            self.add_pieces(list(by_symbol(rows if waits.all() else rows.filter(waits))))
            rows = rows.filter(~waits)
        return by_symbol(rows)

    def put(self, runs: Iterable[tuple[str, pa.Table]]) -> None:
        """New rows of any symbols, into files."""
        finished, count = defaultdict(list), 0
        for symbol, rows in runs:
            if len(first_versions(rows)) < len(rows):
                self.refile(symbol, span_of(rows), added=[rows])
            else:
                finished[symbol].append(rows)
                count += len(rows)
            if count >= 2 * ROWS_PER_FILE:
                self._file(finished)
                finished, count = defaultdict(list), 0
        self._file(finished)

    def add_pieces(self, runs: Runs) -> None:
        catalogue.add(self.connection, self._as_files({}, runs))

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
        self._file({symbol: [within(rows, Span(-FOREVER, until))]})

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
        self._file({symbol: [rows.filter(current), *outside]})

    def unfile(self, file: LakeFile) -> None:
        """Move its rows into PostgreSQL."""
        self.table.put(file.symbol, [self.own_rows(file)])
        catalogue.add_waiting(self.connection, file.feed, {file.symbol: file.span})
        catalogue.retire(self.connection, [file])

    def replace_files(self, old: Sequence[LakeFile], symbol: str, rows: pa.Table) -> None:
        if old and all(file.content for file in old):
            catalogue.retire(self.connection, old)
            if len(rows):
                self.add_pieces([(symbol, rows)])
        else:
            self._replace(old, [(symbol, rows)])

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

    def _file(self, tables: Mapping[str, Sequence[pa.Table]]) -> None:
        """By symbol, current rows that no file has yet."""
        filled = (symbol for symbol, its in tables.items() if any(map(len, its)))
        new = {symbol: in_stored_order(pa.concat_tables(tables[symbol]), "time_ns") for symbol in filled}
        if not new:
            return
        spans = {symbol: span_of(rows) for symbol, rows in new.items()}
        near = catalogue.files_around(self.connection, self.feed.name, spans)
        joins = [(symbol, *join) for symbol, rows in new.items() for join in _joins(near[symbol], rows)]
        runs = ((symbol, pa.concat_tables([*map(self.read, old), *parts])) for symbol, old, parts in joins)
        self._replace([file for _, old, _ in joins for file in old], runs)

    def _replace(self, old: Sequence[LakeFile], runs: Iterable[tuple[str, pa.Table]]) -> None:
        """The runs are taken a few at a time, since together they may not fit in memory."""
        catalogue.keep_files(self.connection, self.feed.name)
        shared = self._shared_digits()
        catalogue.retire(self.connection, old)
        groups = in_groups((symbol, part) for symbol, rows in runs for part in _file_sized(rows))
        while some := list(islice(groups, _GROUPS_AT_ONCE)):
            files = list(chain(*in_parallel(partial(self._write, shared), some)))
            catalogue.add(self.connection, files)
            if not all(file.has(shared) for file in files):
                self._digits.clear()
                shared = self._shared_digits()

    def _shared_digits(self) -> Mapping[str, Digits]:
        if not self._digits:
            self._digits.update(catalogue.shared_digits(self.connection, self.feed.name))
        return self._digits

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

    def _write(self, shared: Mapping[str, Digits], runs: Runs) -> list[LakeFile]:
        files = self._as_files(shared, runs)
        self.lake.write(self.feed.name, {file.name: file.content for file in files})
        return [replace(file, content=None) for file in files]

    def _as_files(self, shared: Mapping[str, Digits], runs: Runs) -> list[LakeFile]:
        """One for each run. Their numbers are made decimals together, which costs far less."""
        kind, rows = self.feed.kind, pa.concat_tables(rows for _, rows in runs)
        if len(runs) > 1:
            rows = rows.combine_chunks()
        try:
            table, digits = with_decimals(kind, as_public(kind, rows), shared)
        except TooManyDigitsError:  # each one's may fit all the same
            return [self._encoded(symbol, *self._public(symbol, its, shared)) for symbol, its in runs]
        starts = accumulate((len(its) for _, its in runs), initial=0)
        return [
            self._encoded(symbol, in_venue_order(table.slice(start, len(its)), kind), digits)
            for (symbol, its), start in zip(runs, starts, strict=False)
        ]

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


def _joins(files: Sequence[LakeFile], rows: pa.Table) -> list[tuple[list[LakeFile], list[pa.Table]]]:
    """The old files and the new rows that become one. Rows join the file whose time they lie in.

    So no two files overlap. Both are in order of time.
    """
    joins, firsts = [], [file.first_ns for file in files]
    for part in _cut(rows, firsts):
        span = span_of(part)
        later = bisect_left(firsts, span.end)
        beside = [
            file
            for file in files[max(later - 1, 0) : later + 1]
            if not file.span.within(span).empty or max(file.rows, len(part)) < _FEW_ROWS
        ]
        if joins and beside and beside[0] in joins[-1][0]:
            old, parts = joins.pop()
            joins.append(([*old, *beside[1:]], [*parts, part]))
        else:
            joins.append((beside, [part]))
    return joins


def _file_sized(rows: pa.Table) -> list[pa.Table]:
    rows = in_stored_order(rows, "time_ns")
    size = -(-len(rows) // max(round(len(rows) / ROWS_PER_FILE), 1)) or 1
    return _cut(rows, integers(rows["time_ns"])[size::size].tolist())


def _cut(rows: pa.Table, times: Sequence[int]) -> list[pa.Table]:
    """Rows in order of time, cut before each of these. No instant is split."""
    parts = (within(rows, Span(*edges)) for edges in pairwise([-FOREVER, *times, FOREVER]))
    return list(filter(len, parts))
