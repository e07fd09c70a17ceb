"""A recording's lines, each a time of arrival and a message, and what they show of the stream's breaks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.core.intervals import Span, clip, hull, union
from resources.coverage.entries import IdRun
from resources.coverage.recordings import Chain, Recorded, jumps
from resources.coverage.state import merge_id_runs
from resources.readers import limits
from resources.readers.errors import ParseError
from resources.readers.formats.archives import SourceFile
from resources.readers.formats.cells import LINE, Skipped, matches
from resources.readers.formats.detection import STAMP, URL_LINE
from resources.readers.recordings.messages import OWN_LINE
from resources.records.tables import pc
from resources.records.trading_days import spanning

_PIECE, _BLOCK = 2**14, 2**23  # characters
_KEPT_SILENCES = 100
_NO_MESSAGES = {
    "empty rows": "^$",
    "comments": "^#",
    "lines of connections and requests": f"^{URL_LINE}",
    "the recorder's own lines": rf"^{STAMP}\s+{re.escape(OWN_LINE)}",
}


def blocks(source: SourceFile, encoding: str, skipped: Skipped) -> Iterator[pa.Table]:
    """`LINE`, `received_ns` and `message`. A line that is not a stamp and a whole message has no time."""
    count = 0
    for text in _whole_lines(source, encoding):
        lines = pc.split_pattern(pa.array([text]), "\n").values
        block = pa.table({LINE: np.arange(len(lines)) + count + 1, "text": pc.utf8_trim_whitespace(lines)})
        count += len(lines)
        if (lengths := pc.binary_length(lines).to_numpy()).max() > limits.LINE_BYTES:
            problem = f"it is longer than the limit of {limits.LINE_BYTES:,} bytes. Delete it."
            raise ParseError(problem, line=block[LINE][int(lengths.argmax())].as_py())
        for what, pattern in _NO_MESSAGES.items():
            block = skipped.drop(block, matches(block["text"], pattern), what)
        if block:
            yield _parted(block)


def _whole_lines(source: SourceFile, encoding: str) -> Iterator[str]:
    """Some at a time, without the last line end."""
    pieces, size, is_cut = [], 0, False
    with source.open_text(encoding) as stream:
        try:
            while piece := stream.read(_PIECE):
                pieces.append(piece)
                if (size := size + len(piece)) >= _BLOCK:
                    text, ended, rest = "".join(pieces).rpartition("\n")
                    yield text if ended else rest
                    pieces, size = [rest], len(rest)
        except EOFError:  # a recorder that is killed leaves its compressed stream open
            is_cut = True
    text = "".join(pieces)
    if is_cut:
        yield text + "…"  # so that its last line is seen to be cut, wherever it ends
    elif text:
        yield text.removesuffix("\n")


def _parted(block: pa.Table) -> pa.Table:
    text = block["text"].combine_chunks()
    whole = matches(text, rf"^{STAMP}\s+[\[{{]") & matches(text, r"[\]}]$")
    parts = pc.ascii_split_whitespace(pc.if_else(whole, text, "0 "), max_splits=1)
    stamps = pc.replace_substring(pc.ascii_rtrim(pc.list_element(parts, 0), ":"), ".", "")
    arrivals = pc.ascii_rpad(stamps, 19, "0").cast(pa.int64()).to_numpy()
    columns = {"received_ns": pa.array(arrivals, mask=~whole), "message": pc.list_element(parts, 1)}
    return pa.table({LINE: block[LINE], **columns})


class _Silence(NamedTuple):
    length: int
    end: int


class Breaks:
    """Gathers `Recorded`, a block at a time."""

    def __init__(self) -> None:
        self._span, self._last = Span(0, 0), 0
        self._runs: dict[tuple[str, str], list[IdRun]] = defaultdict(list)
        self._unreadable: list[tuple[Span, int]] = []
        self._waiting: int | None = None  # the first of the unreadable lines that no sound one has followed
        self._silences: list[_Silence] = []
        self._lags: list[int] = []

    def add_lines(self, numbers: Ints, arrivals: Ints, sound: np.ndarray) -> None:
        times = arrivals[sound]
        # For each stretch of unreadable lines: the place in `times` of the line after it, and its first.
        places, firsts = np.unique(np.cumsum(sound)[~sound], return_index=True)
        waiting = {0: self._waiting} if self._waiting else {}
        stretches = dict(zip(places.tolist(), numbers[~sound][firsts].tolist(), strict=True)) | waiting
        self._waiting = stretches.pop(len(times), None)
        if not len(times):
            return
        before = np.append(self._last or times[0] - 1, times[:-1])
        for at, line in stretches.items():
            first, last = sorted((int(before[at]), int(times[at])))
            self._unreadable.append((Span(first, last + 1), line))
        longest = np.argsort(times - before)[-_KEPT_SILENCES:]
        silences = map(_Silence, (times - before)[longest].tolist(), times[longest].tolist())
        self._silences = sorted([*self._silences, *silences])[-_KEPT_SILENCES:]
        self._span = hull([self._span, spanning(times)])
        self._last = int(times[-1])

    def add_links(self, links: pa.Table) -> None:
        """Each message's `symbol`, `channel` and `received_ns`, and the `first` and `last` id that it has."""
        if not links:
            return
        links = links.sort_by([(name, "ascending") for name in ("symbol", "channel", "first")])
        first, last, times = (links[name].to_numpy() for name in ("first", "last", "received_ns"))
        goes_on = first[1:] == last[:-1] + 1
        for name in ("symbol", "channel"):
            goes_on &= pc.equal(links[name][1:], links[name][:-1]).to_numpy()
        starts = np.flatnonzero(np.append(True, ~goes_on))
        ends = np.append(starts[1:], len(links)) - 1
        runs = np.column_stack([first[starts], last[ends], times[starts], times[ends]]).tolist()
        for chain, run in zip(links.take(starts).to_pylist(), runs, strict=True):
            self._runs[chain["symbol"], chain["channel"]].append(IdRun(*run))
        for chain, its in self._runs.items():
            self._runs[chain] = list(merge_id_runs(its))

    def add_lags(self, lags: Ints) -> None:
        if len(lags):
            self._lags += [int(lags.min()), int(lags.max())]

    def recorded(self) -> Recorded | None:
        if self._span.empty:
            return None
        chains = tuple(Chain(*chain, tuple(runs)) for chain, runs in self._runs.items())
        at_the_end = [(Span(self._last, self._span.end + 1), self._waiting)] if self._waiting else []
        unreadable = (*self._unreadable, *at_the_end)
        lost = union((flag.span for _, flag in jumps(chains)), (span for span, _ in unreadable))
        usual = (length for length, end in self._silences if not clip(lost, Span(end - 1, end)))
        lag = min(self._lags, default=0), max(self._lags, default=0)
        return Recorded(self._span, chains, unreadable, max(usual, default=0), lag)
