"""A file's bytes: checked against its checksum, and unpacked within the limit."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from resources.readers import limits
from resources.readers.errors import ParseError

_MAGIC = {"gz": b"\x1f\x8b", "zst": b"\x28\xb5\x2f\xfd", "bz2": b"BZh", "xz": b"\xfd7zXZ"}
_zstd_open = partial(pa.CompressedInputStream, compression="zstd")
_UNPACK = {"gz": gzip.open, "zst": _zstd_open, "bz2": bz2.open, "xz": lzma.open}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_NOTES = (".txt", ".md", ".pdf", ".html")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    size: int  # when it was opened
    packing: str | None = None
    member: str | None = None
    workbook: bool = False
    beside: tuple[str, ...] = ()  # the archive's other files

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member))
            elif self.packing:
                unpacked = stack.enter_context(_UNPACK[self.packing](stream))
                stream = stack.enter_context(io.BufferedReader(_Metered(unpacked, self.size)))
            yield stream

    @contextmanager
    def open_text(self, encoding: str) -> Iterator[IO[str]]:
        """Every kind of line end becomes a line feed."""
        with self.open() as stream, io.TextIOWrapper(stream, encoding, errors="replace") as text:
            yield text


class _Metered(io.RawIOBase):
    """A stream that does not declare its size is measured as it is unpacked."""

    def __init__(self, stream: IO[bytes], packed: int) -> None:
        self.stream, self.packed, self.unpacked = stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(len(buffer))
        self.unpacked += len(data)
        check_expansion(self.packed, self.unpacked)
        buffer[: len(data)] = data
        return len(data)


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(limits.EXPANSION_ALLOWANCE, packed * limits.EXPANSION_RATIO):
        raise ParseError(
            f"it unpacks to more than the limit of {limits.EXPANSION_RATIO} times its size. "
            "If you trust it, unpack it yourself, or save it as CSV."
        )


def source_file(path: Path) -> SourceFile:
    """What the file holds, told from its first bytes and never from its name."""
    size = path.stat().st_size
    _verify_checksum(path)
    with path.open("rb") as stream:
        magic = stream.read(8)
    if not magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        packing = next((name for name, start in _MAGIC.items() if magic.startswith(start)), None)
        return SourceFile(path, size, packing, workbook=magic.startswith(b"\xd0\xcf\x11\xe0"))
    return _zipped(path, size)


def _zipped(path: Path, size: int) -> SourceFile:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    check_expansion(size, sum(member.file_size for member in members))
    if any(member.flag_bits & 1 for member in members):
        raise ParseError("it is protected by a password. Unpack it first.")
    names = [member.filename for member in members]
    if _WORKBOOK_PARTS.intersection(names):
        return SourceFile(path, size, workbook=True)
    names = [name for name in names if not re.search(r"(^|/)(\.[^./]|__MACOSX/)|\.CHECKSUM$", name)]
    # Vendors pack a report or a licence beside the data.
    data = [name for name in names if not name.lower().endswith(_NOTES)] or names
    if len(data) != 1:
        raise ParseError(f"it holds {len(data)} files, not one. Unpack it, and give the files inside.")
    return SourceFile(path, size, "zip", data[0], beside=tuple(sorted({*names} - {*data})))


def _verify_checksum(path: Path) -> None:
    beside = path.with_name(f"{path.name}.CHECKSUM")
    if not beside.is_file():
        return
    with beside.open("rb") as stream:
        stated = re.search(rb"\b[0-9a-f]{64}\b", stream.read(4096).lower())
    if not stated:
        raise ParseError(f"{beside.name} holds no SHA-256 checksum. Download it again, or delete it.")
    with path.open("rb") as stream:
        actual = hashlib.file_digest(stream, "sha256").hexdigest()
    if actual != stated[0].decode():
        raise ParseError(
            f"it does not match the checksum in {beside.name}, so it is damaged or incomplete. "
            "Download both again."
        )
