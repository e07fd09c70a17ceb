"""Choosing the container that a file is, by what it holds."""

import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from resources.readers.formats.archives import Content, content_of
from resources.readers.formats.cells import RawTable, Unreadable
from resources.readers.formats.columnar import feather_grid, parquet_grid
from resources.readers.formats.delimited import START_BYTES, delimited_grid, encoding_of
from resources.readers.formats.json_rows import json_grid
from resources.readers.formats.workbooks import sheet_grids
from resources.readers.options import FileOptions

_SEEKING = (b"PAR1", b"ARROW1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_KNOWN = "Give CSV, JSON, Parquet, Feather or xlsx, by itself or in a zip, gz or zst."


def grids_of(content: Content, options: FileOptions, stack: ExitStack) -> dict[str, RawTable]:
    """The file's tables by name. Only a spreadsheet has more than one."""
    if content.workbook:
        return sheet_grids(content.path, options.sheet)
    with content.open() as stream:
        start = stream.read(START_BYTES)
    if content.packing and start.startswith(_SEEKING):
        unpacked = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "unpacked"
        with content.open() as stream, unpacked.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        if (inner := content_of(unpacked)).packing:
            raise Unreadable("it is an archive inside an archive. Unpack the outer one.")
        return grids_of(inner, options, stack)
    if start.startswith(b"PAR1"):
        return {"": parquet_grid(content.path)}
    if start.startswith(b"ARROW1"):
        return {"": feather_grid(content.path)}
    encoding = options.encoding or encoding_of(start)
    text = start.decode(encoding, errors="replace").lstrip()
    if len(re.findall(r"[\x00-\x08]", text[:1000])) * 100 > len(text[:1000]):
        raise Unreadable(f"it is not text, nor any other format that can be read. {_KNOWN}")
    if re.match(r"<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise Unreadable(f"it is a web page or XML, as a failed download leaves. {_KNOWN}")
    # A comment above it is named as a fault of the JSON, not read as the title of a CSV.
    if re.match(r'((```|//|#).*\n)*(\{\s*["}]|\[\s*([-\d"\[\]{]|$))', text):
        return {"": json_grid(content, encoding)}
    return {"": delimited_grid(content, encoding, options.separator)}
