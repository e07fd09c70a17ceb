"""Order books as a row of levels at each of some regular times."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import pyarrow as pa

from replay.history.arguments import Options, read_length
from replay.history.scope import Scope
from resources.books.sampling import samples
from resources.calendars.calendar import contain
from resources.core.errors import UsageError
from resources.core.intervals import Span, Spans
from resources.records.columns import MOST_LEVELS, TIME, level_columns
from resources.records.order import as_runs, merged
from resources.records.trading_days import integers

USUAL_DEPTH, _MOST_SAMPLED = 10, 10**9
_OF_RECORDS = ("timeframe", "bar_by", "quotes", "revisions", "adjust")


class History(NamedTuple):
    """One symbol's rows, from a snapshot at or before the start of `span` if it has one."""

    symbol: str
    span: Span
    unknown: Spans
    tables: Iterable[pa.Table]


@dataclass(frozen=True)
class Sampling:
    step: int
    depth: int

    @property
    def schema(self) -> pa.Schema:
        levels = dict.fromkeys(level_columns(self.depth), pa.string())
        return pa.schema({"time": TIME, **levels, "known_depth": pa.int64(), "symbol": pa.string()})

    def rows(
        self, scope: Scope, books: Sequence[History], *, regular: bool, by_venue: bool
    ) -> Iterator[pa.Table]:
        """By time, and then by symbol."""
        if sum(book.span.end - book.span.start for book in books) // self.step * self.depth > _MOST_SAMPLED:
            raise UsageError(
                f"That would be more than the limit of {_MOST_SAMPLED:,} levels. "
                "Narrow the range, or give a longer every or a smaller depth."
            )

        def of_symbol(book: History) -> Iterator[pa.Table]:
            for rows in samples(
                book.tables, book.span, self.step, self.depth, book.unknown, by_venue=by_venue
            ):
                if scope.members is not None:
                    rows = rows.filter(contain(scope.members[book.symbol], integers(rows["time"])))
                if regular:
                    rows = rows.filter(scope.calendar.hours.contain(integers(rows["time"])))
                yield rows.append_column("symbol", pa.repeat(book.symbol, len(rows)))

        if len(books) == 1:
            return filter(len, of_symbol(books[0]))
        tables = merged([as_runs(of_symbol(book), "time") for book in books], "time")
        return (table.sort_by([("time", "ascending"), ("symbol", "ascending")]) for table in tables)


def read_sampling(options: Options) -> Sampling | None:
    every, depth = options.get("every"), options.get("depth")
    if every is None and depth is None:
        return None
    if every is None:
        raise UsageError('depth goes with every, like every="1s".')
    if name := next(filter(options.get, _OF_RECORDS), None):
        raise UsageError(f"every samples a book, and cannot go with {name}.")
    return Sampling(
        read_length("every", every), read_depth(USUAL_DEPTH if depth is None else depth, MOST_LEVELS)
    )


def read_depth(depth: object, most: int | None = None) -> int:
    if not isinstance(depth, Integral) or not 1 <= int(depth) <= (most or int(depth)):
        raise UsageError(
            f"depth is {depth!r}. Give a whole number of levels, from 1{f' to {most:,}' if most else ''}."
        )
    return int(depth)
