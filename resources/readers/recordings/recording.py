"""A recording as a file of records. It has several kinds, and is read once for each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from resources.core.times import parse_duration
from resources.coverage.recordings import Recorded
from resources.kinds import Kind
from resources.readers import limits
from resources.readers.errors import Advice, OtherContent, ParseError
from resources.readers.formats.archives import SourceFile
from resources.readers.formats.cells import LINE, Skipped, matches
from resources.readers.layouts.catalog import RECORDED_AGGREGATES, RECORDING
from resources.readers.layouts.layout import Form
from resources.readers.matching.layout_match import LayoutMatch
from resources.readers.options import ReadRequest
from resources.readers.parsing.records import OUTLIERS
from resources.readers.parsing.spacing import times_of
from resources.readers.recordings import binance
from resources.readers.recordings.binance_depth import DepthReader
from resources.readers.recordings.lines import Breaks, blocks
from resources.readers.recordings.messages import Parsed
from resources.records.tables import pc

UNREADABLE = "lines that are cut off or cannot be read"
_KINDS = (*binance.CHANNELS, Kind.BOOK)
_SETTINGS_OF_TABLES = ("columns", "time_format", "price_scale", "where")


class Recording:
    def __init__(self, source: SourceFile, encoding: str, request: ReadRequest) -> None:
        self._source, self._encoding = source, encoding
        _check_settings(request)
        self.venue = _venue(next(self._blocks(Skipped()), None))
        # What else it holds, as the requests that read it.
        requests = [] if _is_settled(request) else list(self._requests(request))
        self.request, *self.others = requests or [request]
        self.kind = self.request.kind or Kind.TRADES
        aggregates = self.kind is Kind.TRADES and self.request.options.layout == RECORDED_AGGREGATES.name
        self._channel = "aggTrade" if aggregates else "trade"
        self.match = LayoutMatch(
            RECORDED_AGGREGATES if aggregates else RECORDING, Form(self.kind), (), 0, 0, {}
        )
        self.recorded: Recorded | None = None  # once it has been read for a load

    def _blocks(self, skipped: Skipped) -> Iterator[pa.Table]:
        return blocks(self._source, self._encoding, skipped)

    def _requests(self, request: ReadRequest) -> Iterator[ReadRequest]:
        """One for each kind and length of bar that `request` leaves open. Aggregates yield to trades."""
        kinds = [request.kind] if request.kind else list(_KINDS)
        channels = self._channels(kinds)
        if "trade" in channels:
            channels.pop("aggTrade", None)
        for kind in kinds:
            own = [channel for channel, its in channels.items() if its is kind]
            if kind.spec.on_grid:
                steps = [step for step in map(_step, own) if step and request.step in (None, step)]
                yield from (replace(request, kind=kind, step=step) for step in sorted(steps))
            elif own == ["aggTrade"] and request.options.layout == "auto":
                options = request.options.model_copy(update={"layout": RECORDED_AGGREGATES.name})
                yield replace(request, kind=kind, step=None, options=options)
            elif own:
                yield replace(request, kind=kind, step=None)

    def _channels(self, kinds: list[Kind]) -> dict[str, Kind]:
        """Those on which it has records."""
        found: dict[str, Kind] = {}
        for block in self._blocks(Skipped()):
            messages = block.drop_null()
            for kind in kinds:
                channels = pc.unique(_reader(kind)(messages).channels).to_pylist()
                found |= dict.fromkeys(channels, kind)
            seen = {
                kind for channel, kind in found.items() if channel != "aggTrade" and not kind.spec.on_grid
            }
            if not (kinds := [kind for kind in kinds if kind not in seen]):
                break
        return found

    def tables(self, skipped: Skipped) -> Iterator[pa.Table]:
        """The columns of `provider_schema(kind)`, and `symbol`."""
        breaks, for_a_load = Breaks(), not (self.request.guess or self.kind.spec.on_grid)
        read = _reader(self.kind)
        for block in self._blocks(skipped):
            sound = block["received_ns"].is_valid().to_numpy().copy()
            messages = block.filter(sound)
            parsed = read(messages)
            sound[np.flatnonzero(sound)[parsed.unreadable]] = False
            _note_unreadable(block, sound, skipped)
            wanted = self._are_wanted(parsed.channels)
            records, positions = parsed.records.filter(wanted), parsed.positions[wanted]
            records = records.select([*records.column_names[1:], "symbol"])
            if for_a_load:
                breaks.add_lines(block[LINE].to_numpy(), block["received_ns"].fill_null(0).to_numpy(), sound)
                breaks.add_links(binance.links(messages))
                breaks.add_lags(messages["received_ns"].to_numpy()[positions] - times_of(records))
            else:
                _note_others(messages, np.append(positions, parsed.unreadable), records, skipped)
            yield self._within(records.append_column(LINE, messages[LINE].take(positions)), skipped)
        self.recorded = breaks.recorded()

    def _are_wanted(self, channels: pa.ChunkedArray) -> np.ndarray:
        wanted = names = pc.unique(channels).to_pylist()
        if self.kind.spec.on_grid:
            wanted = [name for name in names if _step(name) == self.request.step]
        elif self.kind is Kind.TRADES:
            wanted = [self._channel]
        return pc.is_in(channels, pa.array(wanted, pa.string())).to_numpy()

    def _within(self, records: pa.Table, skipped: Skipped) -> pa.Table:
        if within := self.request.within:
            times = times_of(records)
            records = skipped.drop(records, (times < within.start) | (times >= within.end), OUTLIERS)
        return records.drop_columns(LINE)


def _reader(kind: Kind) -> Callable[[pa.Table], Parsed]:
    """For consecutive blocks."""
    return DepthReader().records if kind is Kind.BOOK else partial(binance.records, kind)


def _is_settled(request: ReadRequest) -> bool:
    """Whether it names one channel, as a feed's does."""
    if request.kind is Kind.TRADES:
        return request.options.layout != "auto"
    return bool(request.kind and (request.step or not request.kind.spec.on_grid))


def _check_settings(request: ReadRequest) -> None:
    if request.kind and request.kind not in _KINDS:
        raise ParseError(f"it is a recording of a stream, from which no {request.kind} are read.")
    if request.options.layout not in ("auto", RECORDING.name, RECORDED_AGGREGATES.name):
        problem = f"it is a recording of a stream, and not of the layout {request.options.layout}. Set"
        raise ParseError(Advice(problem, "layout", RECORDING.name, ", or leave it out of path."))
    if given := [name for name in _SETTINGS_OF_TABLES if getattr(request.options, name)]:
        raise ParseError(f"it is a recording of a stream, to which {given[0]} does not apply. Remove that.")


def _venue(first: pa.Table | None) -> str:
    """Another venue's recording is refused."""
    messages = first.drop_null()["message"] if first else pa.array([], pa.string())
    if len(messages) and not matches(messages, binance.OWN).any():
        raise OtherContent("a recording of a venue other than Binance")
    return binance.venue(messages)


def _step(channel: str) -> int | None:
    """Of a channel of bars, unless they are weeks or months long."""
    length = re.fullmatch(r"kline_([1-9]\d?[smh]|1d)", channel)
    return parse_duration(length[1]) if length else None


def _note_unreadable(block: pa.Table, sound: np.ndarray, skipped: Skipped) -> None:
    skipped.drop(block, ~sound, UNREADABLE)
    count, line = skipped.get(UNREADABLE, (0, None))
    if count > limits.UNREADABLE_LINES:
        problem = f"this and over {limits.UNREADABLE_LINES:,} other lines cannot be read, which is the limit."
        raise ParseError(f"{problem} Copy the file again, or delete them.", line=line)


def _note_others(messages: pa.Table, read: np.ndarray, records: pa.Table, skipped: Skipped) -> None:
    others = messages.filter(~np.isin(np.arange(len(messages)), read))
    named = pa.table({"name": binance.names(others["message"]), LINE: others[LINE]})
    for each in (
        named.group_by("name", use_threads=False).aggregate([(LINE, "count"), (LINE, "min")]).to_pylist()
    ):
        skipped.add(f"{each['name']} messages", each[f"{LINE}_count"], each[f"{LINE}_min"])
    if "void" in records.column_names:
        skipped.add("invalidated trades", pc.sum(records["void"], min_count=0).as_py())
