"""Reading on from where text files ended, when their digests show that they were only appended to."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

# The reader tells a file's layout from its start, so that is put before the new lines.
_HEAD_BYTES = 2**17
WORTH_IT_BYTES = 8 * _HEAD_BYTES  # a smaller file gains only by sharing that with others


class Mark(NamedTuple):
    """A file's content when it was read."""

    size: int
    sha256: str


def mark_of(path: Path) -> Mark | None:
    """None where it does not end with a whole line."""
    with path.open("rb") as stream:
        size = stream.seek(0, 2)
        stream.seek(max(size - 1, 0))
        return Mark(size, _digest(stream, size)) if stream.read(1) == b"\n" else None


def has_grown(path: Path, mark: Mark) -> bool:
    with path.open("rb") as stream:
        return stream.seek(0, 2) > mark.size and _digest(stream, mark.size) == mark.sha256


def new_lines(path: Path, mark: Mark) -> int | None:
    """Of a small file. None if the last is not whole."""
    tail = path.read_bytes()[mark.size :]
    return len(tail.splitlines()) if tail.endswith(b"\n") else None


def splice(files: Sequence[tuple[Path, Mark]], folder: Path) -> tuple[Path, Path]:
    """Two files under `folder`: the first file's first lines, and those with all that follows the marks.

    They keep its whole path, from which a layout may be told.
    """
    first, mark = files[0]
    with first.open("rb") as stream:
        start = (stream.read(_HEAD_BYTES) + stream.readline())[: mark.size]
    head, joined = (folder / part / first.absolute().relative_to(first.anchor) for part in "ab")
    for file in (head, joined):
        file.parent.mkdir(parents=True)
        file.write_bytes(start)
    with joined.open("ab") as end:
        for path, mark in files:
            with path.open("rb") as stream:
                stream.seek(mark.size)
                shutil.copyfileobj(stream, end)
    shutil.copystat(first, head)
    shutil.copystat(first, joined)
    return head, joined


def _digest(stream: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    stream.seek(0)
    while size and (block := stream.read(min(size, 2**18))):
        digest.update(block)
        size -= len(block)
    return digest.hexdigest()
