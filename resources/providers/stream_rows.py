"""The records of a stream whose messages are parsed one at a time, as a user's own is."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from resources.kinds import Kind
from resources.readers.recordings.messages import Parsed
from resources.records.columns import provider_schema
from resources.records.tables import conform

_Rows = list[dict[str, Any]]


def parse_each(kind: Kind, messages: pa.Table, parse: Callable[[str], Iterable[Mapping[str, Any]]]) -> Parsed:
    schema = provider_schema(kind).insert(0, pa.field("symbol", pa.string()))
    by_message: dict[int, _Rows] = {}
    arrivals = messages["received_ns"].to_pylist()
    for position, message in enumerate(messages["message"].to_pylist()):
        arrival = {"received_at": arrivals[position]} if "received_at" in schema.names else {}
        try:
            by_message[position] = [{**record, **arrival} for record in parse(message)]
        except Exception:  # the loader keeps and names it
            continue
    tables, read = _conformed(kind, list(by_message.items()))
    records = pa.concat_tables([schema.empty_table(), *tables])
    positions = np.repeat(np.array(read, np.int64), [len(by_message[position]) for position in read])
    channels = pa.chunked_array([pa.nulls(len(records), pa.string())])
    return Parsed(records, np.setdiff1d(np.arange(len(messages)), read), positions, channels)


def _conformed(kind: Kind, messages: list[tuple[int, _Rows]]) -> tuple[list[pa.Table], list[int]]:
    """With the positions of those that would do. They are halved until each at fault stands alone."""
    try:
        rows = [row for _, its in messages for row in its]
        return [_table(kind, rows)] if rows else [], [position for position, _ in messages]
    except Exception:
        if not (half := len(messages) // 2):
            return [], []
    (tables, read), (more_tables, more) = _conformed(kind, messages[:half]), _conformed(kind, messages[half:])
    return tables + more_tables, read + more


def _table(kind: Kind, rows: _Rows) -> pa.Table:
    given = pa.Table.from_struct_array(pa.array(rows))
    records = conform(kind, given.drop_columns("symbol"))
    for name in kind.decimals:
        records[name].cast(pa.float64())
    if given["symbol"].null_count:
        raise ValueError("a record has no symbol")
    return records.add_column(0, "symbol", given["symbol"].cast(pa.string()))
