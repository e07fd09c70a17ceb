"""A segment's blocks as a table of messages, and the messages that are set aside as unreadable."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.live.segments import Block
from resources.core.home import private_folder
from resources.core.times import to_datetime
from resources.records.tables import pc

NO_CONNECTION = 0  # of a snapshot
UNREADABLE = "unreadable"
_DIGITS = 19  # of an arrival time
_LINE_FEED = 10


def messages_of(blocks: Sequence[Block], lost_before: Sequence[bool]) -> pa.Table:
    """`received_ns`, `message` as bytes, `connection`, and whether messages were `lost` just before it."""
    text = b"".join(block.lines for block in blocks)
    ends = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == _LINE_FEED) + 1)
    buffers = [None, pa.py_buffer(ends.astype(np.int32)), pa.py_buffer(text)]
    lines = pa.Array.from_buffers(pa.binary(), len(ends) - 1, buffers)
    firsts = ends.searchsorted(np.cumsum([0, *(len(block.lines) for block in blocks)]))
    connections = np.array([block.header.get("connection", NO_CONNECTION) for block in blocks], np.int64)
    lost = np.zeros(len(lines), bool)
    lost[firsts[:-1][np.array(lost_before, bool)]] = True
    arrivals = pc.binary_slice(lines, 0, _DIGITS).cast(pa.string()).cast(pa.int64())
    table = pa.table(
        {
            "received_ns": arrivals,
            "message": pc.binary_slice(lines, _DIGITS + 1, -1),
            "connection": np.repeat(connections, np.diff(firsts)),
            "lost": lost,
        }
    )
    return table.sort_by("received_ns") if (np.diff(arrivals.to_numpy()) < 0).any() else table


def as_text(messages: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return messages.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.chunked_array([[message.decode(errors="replace") for message in messages.to_pylist()]])


def set_aside(folder: Path, messages: pa.Table) -> Path:
    """In a file for each day, as they came."""
    arrivals, texts = (messages[name].to_pylist() for name in ("received_ns", "message"))
    path = private_folder(folder, UNREADABLE) / f"{to_datetime(arrivals[0]):%Y-%m-%d}.txt"
    with path.open("ab") as file:
        file.writelines(b"%d %b\n" % line for line in zip(arrivals, texts, strict=True))
    return path
