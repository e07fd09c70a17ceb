"""The files in which a recorder keeps its messages until they are stored.

A segment is a series of gzip members, so `zcat` and `marketdata add` read it, and the loader can follow it
as it grows. Each member is a block: a line of the recorder's own, then any messages of one connection.
Every line is `NANOSECONDS JSON`.
"""

import json
import os
import time
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from resources.core.home import private_folder
from resources.core.times import MINUTE

_SEGMENT_LENGTH = MINUTE
_SEGMENT_BYTES = 16 * 2**20
_BYTES_HELD = 64 * 2**20  # while the disk is full. Later blocks are lost, and their numbers show it
_GZIP, _BYTES_PER_READ = 31, 2**16


class Block(NamedTuple):
    at: int
    # `recorder` is one of started, opened, messages, snapshot, closed, alive and stopped.
    header: dict[str, Any]
    lines: bytes


class Position(NamedTuple):
    segment: str = ""
    offset: int = 0


def recording_folder(home: Path, feed: str) -> Path:
    return private_folder(private_folder(home, "recordings"), feed)


def segments_in(folder: Path) -> list[Path]:
    """Oldest first. Each is named for the time at which it began."""
    return sorted(folder.glob("[0-9]*.gz"))


class SegmentWriter:
    """One at a time in a folder. It never adds to a segment that another began, which may end in a stump."""

    def __init__(self, folder: Path) -> None:
        self.trouble = ""
        self._folder, self._unwritten, self._held = folder, deque[bytes](), 0
        self._file: int | None = None
        self._size = 0
        self._name = max((int(path.stem) for path in segments_in(folder)), default=0)

    def add(self, event: str, lines: bytes = b"", **details: object) -> None:
        header = json.dumps({"recorder": event, **details}, separators=(",", ":")).encode()
        if self._held < _BYTES_HELD:
            block = zlib.compress(b"%d %b\n%b" % (time.time_ns(), header, lines), 1, _GZIP)
            self._unwritten.append(block)
            self._held += len(block)

    def flush(self) -> None:
        try:
            while self._unwritten:
                self._write(self._unwritten[0])
                self._held -= len(self._unwritten.popleft())
            self.trouble = ""
        except OSError as error:
            self.trouble = f"{self._folder} cannot be written: {error.strerror}"
            self.close()

    def close(self) -> None:
        if (file := self._file) is not None:
            self._file = None
            with suppress(OSError):
                os.close(file)
            if not self._size:
                (self._folder / f"{self._name}.gz").unlink(missing_ok=True)

    def _write(self, block: bytes) -> None:
        if self._size > _SEGMENT_BYTES or time.time_ns() > self._name + _SEGMENT_LENGTH:
            self.close()
        if self._file is None:
            self._name, self._size = max(time.time_ns(), self._name + 1), 0  # the clock may have gone back
            self._file = os.open(
                self._folder / f"{self._name}.gz", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600
            )
        rest = memoryview(block)
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self._size += len(block)


def blocks_after(folder: Path, position: Position) -> Iterator[tuple[Block, Position]]:
    """Each whole block, with the position after it. A stump ends its segment."""
    # Listed first: a segment that has a successor is finished.
    for path in segments_in(folder):
        offset = position.offset if path.name == position.segment else 0
        if path.name >= position.segment:
            for block, end in _blocks(path, offset):
                yield block, Position(path.name, end)


def _blocks(path: Path, offset: int) -> Iterator[tuple[Block, int]]:
    with suppress(FileNotFoundError, zlib.error), path.open("rb") as file:
        file.seek(offset)
        member, parts, unread = zlib.decompressobj(_GZIP), [], b""
        while packed := unread or file.read(_BYTES_PER_READ):
            parts.append(member.decompress(packed))
            unread = member.unused_data
            if member.eof:
                first_line, _, lines = b"".join(parts).partition(b"\n")
                at, _, header = first_line.partition(b" ")
                yield Block(int(at), json.loads(header), lines), file.tell() - len(unread)
                member, parts = zlib.decompressobj(_GZIP), []


def retire_segments(folder: Path, position: Position | None, keep_raw: int) -> None:
    """Those before `position`, or all. With `keep_raw` they wait in `raw` for that long."""
    raw = folder / "raw"
    for path in segments_in(folder):
        if position and path.name >= position.segment:
            break
        if keep_raw:
            path.rename(private_folder(folder, raw.name) / path.name)
        else:
            path.unlink()
    for path in segments_in(raw):
        if int(path.stem) + _SEGMENT_LENGTH + keep_raw > time.time_ns():
            break
        path.unlink()
