"""`history --at`, which prints an order book."""

import warnings
from collections.abc import Iterator, Mapping
from itertools import zip_longest

import pyarrow as pa

from marketdata_assets.cli.common import note, project_to_read
from replay.history.arguments import Clock, Options
from replay.history.shaping.depth import USUAL_DEPTH
from replay.results import output
from replay.store import History
from resources.books.book import Book
from resources.core.errors import UsageError

_OWN = ("symbols", "as_of", "depth", "clock")
_UNSET = {"session": "all", "members_only": True}
_NUMBERS = dict.fromkeys(("bid_price", "bid_size", "ask_price", "ask_size"), pa.string())


def book_lines(
    feed: str, at: str, options: Options, others: Mapping[str, object], *, jsonl: bool
) -> Iterator[bytes]:
    """A line for each level. `others` are the command's options that are not a frame's."""
    for name, value in {**options, **others}.items():
        if name not in _OWN and (value or None) != _UNSET.get(name):
            raise UsageError(f"--at prints one book, and cannot go with --{name.replace('_', '-')}.")
    symbol, *more = options.get("symbols") or [None]
    if more:
        raise UsageError("--at prints one book. Give one --symbol.")
    depth = USUAL_DEPTH if options.get("depth") is None else options.get("depth")
    clock, as_of = options.get("clock") or Clock.ARRIVAL, options.get("as_of")
    with warnings.catch_warnings(record=True) as doubts:
        book = History(*project_to_read()).book(
            feed, at, symbol=symbol, depth=depth, as_of=as_of, clock=clock
        )
    for doubt in doubts:
        note(str(doubt.message).replace("store.gaps()", f"`marketdata gaps {feed}`"))
    if book.known_depth < len(levels := _levels(book)):
        note(f"Only {book.known_depth} levels are known to be whole, as the last snapshot ends there.")
    return (
        output.json_rows(levels)
        if jsonl
        else output.aligned_lines(filter(len, [levels]), levels.column_names)
    )


def _levels(book: Book) -> pa.Table:
    rows = []
    for level, (bid, ask) in enumerate(zip_longest(book.bids, book.asks, fillvalue=(None, None)), 1):
        texts = (None if number is None else f"{number:f}" for number in (*bid, *ask))
        rows.append({"level": level, **dict(zip(_NUMBERS, texts, strict=True))})
    return pa.Table.from_pylist(rows, pa.schema({"level": pa.int64(), **_NUMBERS}))
