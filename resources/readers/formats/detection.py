"""Which format a file is in, told from what it holds."""

import re
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import charset_normalizer

from resources.readers.errors import OtherContent, ParseError
from resources.readers.formats.archives import SourceFile, source_file
from resources.readers.formats.cells import RawTable
from resources.readers.formats.columnar import read_feather, read_parquet
from resources.readers.formats.dbn import write_as_csv
from resources.readers.formats.delimited import read_delimited
from resources.readers.formats.json_rows import read_json
from resources.readers.formats.workbooks import read_sheets
from resources.readers.layouts.column_names import known_words
from resources.readers.options import FileOptions

RECORDING = "recording"  # the format of a file that has messages, and no table
# A recording's line begins with nanoseconds, or with cryptofeed's `SECONDS:` or its address.
STAMP, URL_LINE = r"([1-8]\d{18}|[1-8]\d{9}(\.\d{1,9})?:)", r"(wss?|https?)://\S+ (<-|->|<->) \d"
_START_BYTES = 1 << 16
_NEED_SEEKING = (b"PAR1", b"ARROW1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_KNOWN = "Give CSV, JSON, Parquet, Feather, xlsx or DBN, by itself or in a zip, gz or zst."
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_ENCODINGS = [*_UNICODE, "cp1252", "cp1251", "cp949", "gb18030", "big5", "cp932"]


def open_tables(source: SourceFile, options: FileOptions, stack: ExitStack) -> dict[str, RawTable]:
    """The file's tables by name. Only a spreadsheet has more than one."""
    if source.workbook:
        return read_sheets(source.path, options.sheet)
    with source.open() as stream:
        start = stream.read(_START_BYTES)
    if re.match(rb"DBN[\x01-\x08]", start):
        write_as_csv(source, copy := _scratch_file(stack))
        table = read_delimited(SourceFile(copy, copy.stat().st_size), "utf-8", ",")
        return {"": replace(table, format="DBN", appendable=False)}
    if source.packing and start.startswith(_NEED_SEEKING):
        unpacked = _scratch_file(stack)
        with source.open() as stream, unpacked.open("wb") as target:
            shutil.copyfileobj(stream, target)
        if (inner := source_file(unpacked)).packing:
            raise ParseError("it is an archive inside an archive. Unpack the outer one.")
        return open_tables(inner, options, stack)
    if start.startswith(b"PAR1"):
        return {"": read_parquet(source.path)}
    if start.startswith(b"ARROW1"):
        return {"": read_feather(source.path)}
    return {"": _open_text(source, options, start)}


def first_table(path: Path, stack: ExitStack) -> RawTable:
    """Of a file that no settings describe."""
    return next(iter(open_tables(source_file(path), FileOptions(), stack).values()))


def _open_text(source: SourceFile, options: FileOptions, start: bytes) -> RawTable:
    encoding = options.encoding or _encoding_of(start)
    text = start.decode(encoding, errors="replace").lstrip()
    if len(re.findall(r"[\x00-\x08]", text[:1000])) * 100 > len(text[:1000]):
        raise ParseError(f"it is not text, nor any other format that can be read. {_KNOWN}")
    if re.match(r"<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise ParseError(f"it is a web page or XML, as a failed download leaves. {_KNOWN}")
    if re.search(
        rf'^\s*({STAMP}\s+(\{{\s*"|\[)|{URL_LINE})', "\n".join(text.splitlines()[:20]), re.MULTILINE
    ):
        return RawTable(RECORDING, [], lambda *_: iter(()), encoding=encoding)
    if re.match(r'\d[\d:.TZ+-]{9,}\s+\{\s*"', text):
        raise OtherContent("a recording whose lines do not begin with nanoseconds since 1970")
    # A comment above it is named as a fault of the JSON, not read as the title of a CSV.
    if re.match(r'((```|//|#).*\n)*(\{\s*["}]|\[\s*([-\d"\[\]{]|$))', text):
        return read_json(source, encoding)
    return read_delimited(source, encoding, options.separator)


def _scratch_file(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory())) / "unpacked"


def _encoding_of(start: bytes) -> str:
    """Among the library's candidates: UTF-8, or else the one that spells most words that we know.

    A header is too short for its statistics, which take the usual Chinese one for Korean, and "Noë" too.
    """
    if start.isascii() and b"\0" not in start:
        return "utf-8-sig"
    while len(start) > _START_BYTES // 2 and start[-1] > 127:  # it ends inside a character
        start = start[:-4]
    candidates = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=100)
    # UTF-16 may pass for UTF-8 with many NULs.
    if any(text.encoding == "utf_8" for text in candidates) and start.count(0) * 10 <= len(start):
        return "utf-8-sig"
    best = max(candidates, key=lambda text: known_words(str(text)), default=None)
    return best.encoding if best else "utf-8-sig"
