"""Reading on from where a text file ended, when its digest shows that it was only appended to."""

import hashlib
import shutil
from pathlib import Path
from typing import IO, NamedTuple

# The reader tells a file's layout from its start, so that is put before the new lines.
_HEAD_BYTES = 2**17
WORTH_IT_BYTES = 8 * _HEAD_BYTES


class Mark(NamedTuple):
    """A file's content when it was read."""

    size: int
    sha256: str


def mark_of(path: Path) -> Mark | None:
    """None where reading on could not work or would not pay."""
    with path.open("rb") as stream:
        if (size := stream.seek(0, 2)) < WORTH_IT_BYTES:
            return None
        stream.seek(size - 1)
        return Mark(size, _digest(stream, size)) if stream.read(1) == b"\n" else None


def splice(path: Path, mark: Mark, folder: Path) -> tuple[Path, Path] | None:
    """Two files under `folder`: its first lines, and those with all that follows the mark.

    They keep its whole path, from which a layout may be told.
    """
    with path.open("rb") as stream:
        if stream.seek(0, 2) <= mark.size or _digest(stream, mark.size) != mark.sha256:
            return None
        stream.seek(0)
        start = stream.read(_HEAD_BYTES) + stream.readline()
        head, joined = (folder / part / path.absolute().relative_to(path.anchor) for part in "ab")
        for file in (head, joined):
            file.parent.mkdir(parents=True)
            file.write_bytes(start)
        stream.seek(mark.size)
        with joined.open("ab") as end:
            shutil.copyfileobj(stream, end)
    shutil.copystat(path, head)
    shutil.copystat(path, joined)
    return head, joined


def _digest(stream: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    stream.seek(0)
    while size and (block := stream.read(min(size, 2**18))):
        digest.update(block)
        size -= len(block)
    return digest.hexdigest()
