"""A stream's JSON messages as records, in bulk. What is particular to a venue is in its `Channel`s."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from resources.core.times import MICROSECOND, MILLISECOND
from resources.kinds import Kind
from resources.readers import limits
from resources.readers.formats.cells import matches
from resources.records.columns import provider_schema
from resources.records.tables import conform, pc

OWN_LINE = '{"recorder":'  # how our recorder begins a line that is no message
_NUMBER = r"^-?\d+(\.\d+)?$"
_SYMBOL = r"^[^\s\x00-\x1f]+$"
_OBJECT = r"(?s)^\s*\{.*\}\s*$"


@dataclass(frozen=True)
class Channel:
    """One type of message."""

    marker: str  # a pattern that its messages have, and no others
    fields: Mapping[str, pa.DataType]
    # From a table of those fields, `stream`, `received_ns` and `position`, to the kind's columns,
    # `symbol`, `channel` and `position`. A message may give any number of rows.
    columns: Callable[[pa.Table], Mapping[str, Any]]
    optional: tuple[str, ...] = ()  # a null in any other column makes its message unreadable


class Parsed(NamedTuple):
    records: pa.Table  # `symbol` and the columns of `provider_schema(kind)`, in the order of the messages
    unreadable: np.ndarray  # the positions of the messages that could not be read, rising
    positions: np.ndarray  # of each record's message
    channels: pa.ChunkedArray  # of each record, such as "aggTrade" or "kline_1m"


def parse(kind: Kind, channels: Sequence[Channel], known: str, messages: pa.Table) -> Parsed:
    """`known` is a pattern for all of the venue's messages. Broken JSON without it may be of any kind."""
    texts = messages["message"].combine_chunks().fill_null("")
    arrivals = messages["received_ns"].to_numpy()
    unclaimed = ~pc.starts_with(texts, OWN_LINE).to_numpy(zero_copy_only=False)
    tables, unreadable = [_schema(kind).empty_table()], []
    for channel in channels:
        own = unclaimed & matches(texts, channel.marker)
        if not own.any():
            continue
        unclaimed &= ~own
        fields = decode(texts, np.flatnonzero(own), channel.fields)
        read = fields["position"].to_numpy()
        rows = pa.table(channel.columns(fields.append_column("received_ns", pa.array(arrivals[read]))))
        rows, faulty = _sound(kind, rows, channel.optional)
        tables.append(_conformed(kind, rows))
        own[read] = False
        unreadable += [np.flatnonzero(own), faulty]
    strange = np.flatnonzero(unclaimed & ~matches(texts, known))
    unreadable.append(np.setdiff1d(strange, decode(texts, strange, {})["position"]))
    rows = pa.concat_tables(tables)
    if len(tables) > 2:
        rows = rows.sort_by("position")
    return Parsed(
        rows.drop_columns(["position", "channel"]),
        np.unique(np.concatenate(unreadable)),
        rows["position"].to_numpy(),
        rows["channel"],
    )


def epoch_ns(stamps: Any) -> pa.Array:
    """From milliseconds or microseconds, told apart by size. Null if it is neither, from 2001 to 2255."""
    numbers = stamps.fill_null(0).to_numpy()
    millis = (numbers >= 10**12) & (numbers < 9 * 10**12)
    micros = (numbers >= 10**15) & (numbers < 9 * 10**15)
    return pa.array(numbers * np.where(millis, MILLISECOND, MICROSECOND), mask=~(millis | micros))


def decode(texts: pa.Array, positions: np.ndarray, fields: Mapping[str, pa.DataType]) -> pa.Table:
    """The fields, `stream` and `position` of the messages there, less those that are not JSON of that shape.

    A message is bare, or wrapped in `{"stream": …, "data": …}`.
    """
    envelope = pa.struct({"stream": pa.string(), "data": pa.struct(fields)})
    schema = pa.schema({"message": envelope, "position": pa.int64()})
    tables = [schema.empty_table()]
    if len(positions):
        tables += _objects(_numbered(texts.take(positions), positions), schema)
    table = pa.concat_tables(tables).flatten().flatten()
    return table.rename_columns([name.rpartition(".")[2] for name in table.column_names])


def _numbered(texts: pa.Array, positions: np.ndarray) -> pa.Array:
    """Each as a line `{"message": {"data": …}, "position": …}`. What is plainly no object is left out."""
    wrapped = pc.match_substring_regex(texts, r'"data"\s*:')
    before = pc.if_else(wrapped, '{"message":', '{"message":{"data":')
    after = pc.if_else(wrapped, ',"position":', '},"position":')
    numbers = pa.array(positions).cast(pa.string())
    lines = pc.binary_join_element_wise(before, texts.cast(pa.string()), after, numbers, "}\n", "")
    whole = matches(texts, _OBJECT)
    return lines if whole.all() else lines.filter(whole)


def _objects(lines: pa.Array, schema: pa.Schema) -> list[pa.Table]:
    """Arrow reads all or nothing, so lines that fail are halved until each at fault stands alone."""
    if not len(lines):
        return []
    offsets = np.frombuffer(lines.buffers()[1], np.int32)[lines.offset :]
    text = lines.buffers()[2][offsets[0] : offsets[len(lines)]]
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=text.size + 1)
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(text), reading, parsing)
        if len(table) == len(lines):
            return [table]
    except pa.ArrowInvalid:
        pass
    half = len(lines) // 2
    return _objects(lines[:half], schema) + _objects(lines[half:], schema) if half else []


def _sound(kind: Kind, rows: pa.Table, optional: tuple[str, ...]) -> tuple[pa.Table, np.ndarray]:
    """The rows of the messages whose every value is there and can be read, and the others' positions."""
    sound = matches(rows["symbol"], _SYMBOL).copy()
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.null_count and name not in optional:
            sound &= column.is_valid().to_numpy()
        if name in kind.decimals:
            text = column.fill_null("0")
            sound &= matches(text, _NUMBER) & (pc.binary_length(text).to_numpy() <= limits.NUMBER_CHARACTERS)
    positions = rows["position"].to_numpy()
    faulty = positions[~sound]
    return rows.filter(~np.isin(positions, faulty)) if len(faulty) else rows, faulty


def _conformed(kind: Kind, rows: pa.Table) -> pa.Table:
    table = conform(kind, rows.drop_columns(["position", "channel"]), finite=True)
    columns = [rows["symbol"], *table.columns, rows["position"], rows["channel"]]
    return pa.table(columns, schema=_schema(kind))


def _schema(kind: Kind) -> pa.Schema:
    beside = [("position", pa.int64()), ("channel", pa.string())]
    return pa.schema([("symbol", pa.string()), *provider_schema(kind), *beside])
