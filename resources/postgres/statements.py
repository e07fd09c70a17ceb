"""The pieces that SQL statements are built from."""

import json
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from psycopg import sql

from resources.core.intervals import Interval


@cache
def statement(module_file: str, name: str) -> sql.SQL:
    """The file `sql/<name>.sql` beside a module."""
    text: Any = (Path(module_file).with_name("sql") / f"{name}.sql").read_text()
    return sql.SQL(text)


def names(columns: Iterable[str], table: str | None = None) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier(*filter(None, [table, name])) for name in columns)


def json_rows(rows: Iterable[Mapping[str, Any]]) -> str:
    """Many rows as one parameter, for `json_to_recordset` or `json_populate_recordset`."""
    return json.dumps(list(rows), default=str)


def multirange(spans: Iterable[Interval]) -> str:
    return "{" + ",".join(f"[{start},{end})" for start, end in spans) + "}"


def day_ranges(runs: Iterable[tuple[date, date]]) -> str:
    """First-and-last pairs as the text of a `datemultirange`."""
    return "{" + ",".join(f"[{first},{last}]" for first, last in runs) + "}"
