"""What one reading of a file found: a digest of each symbol's days, and the time that it spans."""

import zlib
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, hull
from resources.coverage.recordings import Recorded
from resources.kinds import Kind
from resources.records.columns import TIME
from resources.records.tables import pc
from resources.records.trading_days import integers

ANY_SYMBOL = ""
# For each day number: its rows, and the CRC-32 of their text.
Digests: TypeAlias = dict[int, tuple[int, int]]


class Arranged(NamedTuple):
    """Some of a file's records, by symbol and then by day."""

    rows: pa.Table
    days: Ints
    starts: Ints  # of the time that each stands for, which for a daily record is its whole day
    ends: Ints
    by_symbol: dict[str, tuple[int, int]]  # where each one's rows lie


@dataclass
class Scan:
    """A symbol with an error has the days that were seen before it."""

    digests: dict[str, Digests] = field(default_factory=lambda: defaultdict(dict))
    spans: dict[str, Span] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    dense_ids: bool = False
    shares_instants: bool = False  # whether a symbol may have several records at one time
    is_list: bool = False  # of all the actions that there are
    at_rest: bool = True
    forming: bool = False  # it has a bar that was left out as unfinished
    readings: set[tuple[str, str]] = field(default_factory=set)
    since: dict[str, int] = field(default_factory=dict)  # these symbols' earlier days are as they were
    recorded: Recorded | None = None

    def add(self, kind: Kind, records: Arranged) -> None:
        if not records.by_symbol:
            return
        offsets, text = _as_lines(kind, records.rows)
        days, firsts = records.days, [start for start, _ in records.by_symbol.values()]
        is_edge = np.ones(len(days) + 1, bool)
        is_edge[1:-1] = days[1:] != days[:-1]
        is_edge[firsts] = True
        all_edges = np.flatnonzero(is_edge)
        starts, ends = np.minimum.reduceat(records.starts, firsts), np.maximum.reduceat(records.ends, firsts)
        spans = map(Span, starts.tolist(), ends.tolist())
        edges, places = all_edges.tolist(), offsets[all_edges].tolist()
        by_day = zip(
            days[all_edges[:-1]].tolist(), np.diff(all_edges).tolist(), places, places[1:], strict=False
        )
        for (symbol, (start, end)), span in zip(records.by_symbol.items(), spans, strict=True):
            self.spans[symbol] = hull([span, self.spans[symbol]]) if symbol in self.spans else span
            digests = self.digests[symbol]
            for day, count, at, until in islice(by_day, bisect_left(edges, end) - bisect_left(edges, start)):
                rows_before, crc = digests.get(day, (0, 0))
                digests[day] = rows_before + count, zlib.crc32(text[at:until], crc)


def symbols_share_ids(kind: Kind, batch: pa.Table) -> bool:
    """Whether the ids run on across symbols, as a table's row numbers do. Each symbol's own then skip."""
    ids = next(iter(kind.spec.identity), "")
    if not {"symbol", ids} <= set(batch.column_names) or len(batch) < 2:
        return False
    differs = pc.not_equal(batch["symbol"][1:], batch["symbol"][:-1]).fill_null(False)
    changes = np.flatnonzero(differs.to_numpy())[:1000]
    with suppress(pa.ArrowInvalid):
        before, after = (integers(batch[ids].take(at).fill_null("0")) for at in (changes, changes + 1))
        return len(changes) > 0 and (after == before + 1).mean() >= 0.9
    return False


def _as_lines(kind: Kind, rows: pa.Table) -> tuple[np.ndarray, memoryview]:
    """Where each row's text begins, and the text."""
    texts = []
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.null_count < len(column):
            texts.append((column.cast(pa.int64()) if column.type == TIME else column).cast(pa.string()))
        # A second clock or a remark counts only in a file that has one, so other files keep their digests.
        elif not (column.type == TIME or name in kind.spec.remarks):
            texts.append("")
    lines = pc.binary_join_element_wise(*texts, "", ",", null_handling="replace")
    _, offsets, data = lines.combine_chunks().buffers()
    return np.frombuffer(offsets, np.int32), memoryview(data)
