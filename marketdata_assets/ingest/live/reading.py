"""A feed's segments as loads for the commit, from where the last batch ended."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from marketdata_assets.ingest.commit.summary import numeric_ids
from marketdata_assets.ingest.fetch.batch import Streamed
from marketdata_assets.ingest.live.coverage import EVERY_SYMBOL, VENUE_SLACK, Edge, Heard, covered
from marketdata_assets.ingest.live.messages import as_text, messages_of
from marketdata_assets.ingest.live.records import least_latency, records_of
from marketdata_assets.ingest.live.segments import Block, Position, blocks_after, retire_segments
from resources.calendars.calendar import Ints
from resources.core.intervals import Span, union
from resources.core.times import FOREVER, SECOND
from resources.coverage.gaps import feed_symbols
from resources.providers.stream import Stream
from resources.readers.recordings.stamps import Stamps
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

BYTES_PER_BATCH = 32 * 2**20
_QUIET = 30 * SECOND  # a symbol with no records has its coverage brought up to date this often
_PROGRESS_FILE = "progress.json"


@dataclass
class Progress:
    """It is saved after each commit. What is read again after a kill is found to be stored already."""

    position: Position = Position()  # noqa: RUF009
    connections: dict[int, Heard] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)


_PROGRESS = TypeAdapter(Progress)


def start_afresh_if_changed(folder: Path, feed: Feed) -> None:
    """What was recorded under another meaning, such as another market's, must not be stored as this one's."""
    keys = {"provider", *feed.meaning} - {"store"}
    meaning, file = feed.model_dump_json(include=keys, exclude_defaults=True), folder / "meaning.json"
    if (before := file.read_text() if file.exists() else "") == meaning:
        return
    if before:
        retire_segments(folder, None, feed.keep_raw)
        (folder / _PROGRESS_FILE).unlink(missing_ok=True)
    file.write_text(meaning)


class Arrived(NamedTuple):
    """One symbol's part of a batch."""

    symbol: str
    rows: pa.Table
    streamed: Streamed
    may_be_stored: bool  # its ids go back, as when two connections overlap


@dataclass(frozen=True)
class Reading:
    blocks: Sequence[Block]
    arrived: Sequence[Arrived]
    unreadable: pa.Table  # `received_ns` and `message`
    outside: int  # the records that are of days outside the feed
    latency: int | None  # the least time from the venue's stamp to ours
    has_more: bool


class SegmentReader:
    def __init__(self, stream: Stream, folder: Path) -> None:
        self._stream, self._folder, self._feed = stream, folder, stream.feed
        self.progress = Progress()
        with suppress(OSError, ValueError):  # then all of the segments are read again
            self.progress = _PROGRESS.validate_json((folder / _PROGRESS_FILE).read_bytes())
        # One that has left the feed may still be recorded, but its records are not stored.
        own = feed_symbols(self._feed, self.progress.edges)
        self.progress.edges = {symbol: edge for symbol, edge in self.progress.edges.items() if symbol in own}
        spec, self._stamps = self._feed.kind.spec, Stamps()
        self._slack = 0 if spec.time_field == "received_at" or spec.cumulative else VENUE_SLACK

    def finish_batch(self, *, is_last: bool = False) -> None:
        """Call it once the batch is stored. After the last, the recorder has ended, and no segment grows."""
        # Segments go first, so that a full disk has room for the rest.
        retire_segments(self._folder, None if is_last else self.progress.position, self._feed.keep_raw)
        if is_last:
            self.progress.position = Position()
        draft = self._folder / f"{_PROGRESS_FILE}.new"
        draft.write_bytes(_PROGRESS.dump_json(self.progress))
        draft.replace(self._folder / _PROGRESS_FILE)

    def read(self) -> Reading:
        """The next batch. It must be stored before another is read."""
        blocks, size = [], 0
        for block, position in blocks_after(self._folder, self.progress.position):
            blocks.append(block)
            self.progress.position, size = position, size + len(block.lines)
            if size >= BYTES_PER_BATCH:
                break
        lost = [self._follow(block) for block in blocks]
        with_lines = [at for at, block in enumerate(blocks) if block.lines]
        messages = messages_of([blocks[at] for at in with_lines], [lost[at] for at in with_lines])
        rows, positions, unreadable, outside = records_of(self._stream, messages, self._stamps)
        self._hear(messages, rows, positions, unreadable)
        irregular = len(unreadable) > 0 or any(lost) or any(each.closed for each in self._connections)
        connections = messages["connection"].to_numpy()[positions]
        arrived = list(self._by_symbol(rows, connections, all_symbols=irregular))
        self.progress.connections = {
            id: each for id, each in self.progress.connections.items() if not each.closed
        }
        latency, has_more = least_latency(self._feed, rows), size >= BYTES_PER_BATCH
        return Reading(blocks, arrived, messages.take(unreadable), outside, latency, has_more)

    @property
    def _connections(self) -> Sequence[Heard]:
        return list(self.progress.connections.values())

    def _follow(self, block: Block) -> bool:
        """Takes note of its header. Whether blocks of its connection were lost before it."""
        event, header = block.header["recorder"], block.header
        if event == "started":  # the recorder before it may have been killed
            for each in self._connections:
                each.closed = True
        if "connection" not in header:
            return False
        heard = self.progress.connections.setdefault(header["connection"], Heard())
        heard.firsts |= dict.fromkeys(header.get("symbols", ()), FOREVER)
        heard.closed |= event == "closed"
        if event != "messages":
            return False
        expected, heard.next_block = heard.next_block, header["block"] + 1
        return header["block"] != expected

    def _hear(self, messages: pa.Table, rows: pa.Table, positions: Ints, unreadable: Ints) -> None:
        connections, times = messages["connection"].to_numpy(), integers(rows["time_ns"])
        breaks = [(at, EVERY_SYMBOL) for at in np.flatnonzero(messages["lost"].to_numpy()).tolist()]
        starts = as_text(pc.binary_slice(messages["message"].take(unreadable), 0, 1000)).to_pylist()
        names = {name.casefold(): name for each in self._connections for name in each.firsts}
        for at, start in zip(unreadable.tolist(), starts, strict=True):
            breaks.append((at, names.get((self._stream.symbol_of(start) or "").casefold(), EVERY_SYMBOL)))
        for id, heard in self.progress.connections.items():
            own = connections[positions] == id
            its = (
                (int(positions[own].searchsorted(at)), symbol)
                for at, symbol in breaks
                if connections[at] == id
            )
            heard.hear(times[own], its, self._slack)

    def _by_symbol(self, rows: pa.Table, connections: Ints, *, all_symbols: bool) -> Iterator[Arrived]:
        coded = rows["symbol"].combine_chunks().dictionary_encode()
        order = np.argsort(codes := integers(coded.indices), kind="stable")
        rows, connections = rows.drop_columns("symbol").take(order), connections[order]
        times, ids = integers(rows["time_ns"]), self._ids(rows)
        ends = np.cumsum(np.bincount(codes)).tolist()
        places = dict(zip(coded.dictionary.to_pylist(), map(slice, [0, *ends], ends), strict=False))
        quiet = self._quiet(0 if all_symbols else _QUIET)
        for symbol, place in (dict.fromkeys(quiet, slice(0, 0)) | places).items():
            its = None if ids is None else ids[place]
            if arrived := self._arrived(symbol, rows[place], times[place], its, connections[place]):
                yield arrived

    def _ids(self, rows: pa.Table) -> Ints | None:
        """A bar's time stands for its id."""
        if self._feed.on_grid:
            return integers(rows["time_ns"])
        identity = self._feed.kind.spec.identity
        return numeric_ids(rows[identity[0]]) if identity and self._stream.has_ids else None

    def _quiet(self, behind: int) -> Iterator[str]:
        for heard in self._connections:
            for symbol in heard.firsts.keys() & self.progress.edges.keys():
                edge = self.progress.edges[symbol]
                if heard.span.end - self._slack > max(edge.until, edge.last_ns) + behind:
                    yield symbol

    def _arrived(
        self, symbol: str, rows: pa.Table, times: Ints, ids: Ints | None, connections: Ints
    ) -> Arrived | None:
        edge = self.progress.edges.get(symbol, Edge())
        connected = union(self._connected(symbol, edge, times, connections))
        # A book is unknown until its next message shows that the chain holds.
        opened = [each.span.start + self._slack for each in self._connections if symbol in each.firsts]
        opened = [] if self._feed.kind.spec.cumulative else opened
        new = covered(edge, connected, opened, times, ids, dense=self._stream.dense_ids, slack=self._slack)
        self.progress.edges[symbol], streamed = new.edge, Streamed(new.spans, new.jumps)
        if ids is not None and (np.diff(ids, prepend=edge.last_id or -1) <= 0).any():
            firsts = np.unique(ids, return_index=True)[1]
            rows = rows.take(firsts[np.argsort(times[firsts], kind="stable")])
            return Arrived(symbol, rows, streamed, may_be_stored=True)
        return Arrived(symbol, rows, streamed, may_be_stored=False) if len(rows) or new.spans else None

    def _connected(self, symbol: str, edge: Edge, times: Ints, connections: Ints) -> Iterator[Span]:
        if self._feed.on_grid:  # a bar covers its own slot, and no more
            return
        for id, heard in self.progress.connections.items():
            if len(own := times[connections == id]) or symbol in heard.firsts:
                yield from heard.covers(symbol, own, self._slack)
        if self._feed.kind.spec.cumulative and len(times):  # its own chain shows any break
            yield Span(edge.until if edge.recent else int(times.min()), int(times.max()) + 1)
