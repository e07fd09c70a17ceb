"""What is on record about each feed's files: their versions, and the days that each symbol has in them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import LiteralString, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from resources.calendars.calendar import Ints
from resources.core.intervals import DayRange, Span, Spans, hull
from resources.coverage.recordings import Recorded
from resources.postgres.locks import Connection
from resources.postgres.statements import json_rows

# Readings of a file whose trade ids need not run on by one: by its layout, or since its symbols share them.
SKIPPING_IDS, SHARED_IDS = ("ids", "skip"), ("ids", "shared")
UNREAD = "unread"  # the columns that files had unread and some of their values, and an empty one for any file
NO_DAYS = np.empty((0, 3), np.int64)
_RECORDED = TypeAdapter(Recorded)


@dataclass(frozen=True)
class FileFacts:
    """Of a file as a whole."""

    path: str
    version: str = ""
    modified_ns: int = 0
    dense_ids: bool = False
    gone: bool = False
    pattern: int = 0
    size: int = 0
    arrived_ns: int = 0  # when it was first read, under any name
    records: int = 0  # of all its symbols, once it is on record


class FileDays(NamedTuple):
    """One symbol in one file. A day that the file once had and has no longer stays, with no rows."""

    file: FileFacts
    symbol: str
    days: Ints  # a row for each day, in order: its number, its rows, and the CRC-32 of their text
    error: str | None = None
    span: Span = Span(0, 0)  # from its first record to just past its last
    left_behind: Spans = ()  # the time that it spans no longer, and whose records stay stored
    beside: int = 0  # of a file that is gone: the rows that others had in its span when it went
    replaced: bool = False  # and whether another has taken its place

    @property
    def rows(self) -> int:
        return int(self.days[0, 1] if len(self.days) == 1 else self.days[:, 1].sum())

    @property
    def held(self) -> Ints:
        """The rows of `days` that have records."""
        return self.days[self.days[:, 1] > 0]

    @property
    def sound(self) -> bool:
        return not (self.error or self.file.gone)


@dataclass(frozen=True)
class IndexedFile:
    file: FileFacts
    symbols: Mapping[str, FileDays]
    replaces: str | None = None  # its name before it was renamed
    recorded: Recorded | None = None  # of a recording that was read


@dataclass(frozen=True)
class IndexState:
    version: str  # of the listing that was last indexed in full
    problems: tuple[str, ...]


class Stretch(NamedTuple):
    """The time that a source spans, and how many records it has in it."""

    span: Span
    rows: int


def read_index_state(connection: Connection, feed: str) -> IndexState | None:
    query = "SELECT version, problems FROM marketdata.surveys WHERE feed = %s"
    row = connection.execute(query, [feed]).fetchone()
    return IndexState(row[0], tuple(row[1])) if row else None


def write_index_state(connection: Connection, feed: str, state: IndexState) -> None:
    connection.execute(
        """INSERT INTO marketdata.surveys VALUES (%s, %s, %s)
        ON CONFLICT (feed) DO UPDATE SET (version, problems) = (excluded.version, excluded.problems)""",
        [feed, state.version, list(state.problems)],
    )


def file_versions(
    connection: Connection, feed: str, *, broken_as_unread: bool = False
) -> dict[str, str | None]:
    """None for a file that has gone."""
    rows = connection.execute(
        """SELECT path, CASE WHEN gone THEN NULL WHEN %(broken)s AND path IN (
            SELECT path FROM marketdata.source_days WHERE feed = %(feed)s AND error <> ''
        ) THEN '' ELSE version END
        FROM marketdata.source_files WHERE feed = %(feed)s""",
        {"feed": feed, "broken": broken_as_unread},
    )
    return dict(rows.fetchall())


def file_errors(connection: Connection, feed: str) -> list[str]:
    query = "SELECT DISTINCT error FROM marketdata.source_days WHERE feed = %s AND error <> '' ORDER BY 1"
    return [error for (error,) in connection.execute(query, [feed])]


def empty_files(connection: Connection, feed: str) -> list[str] | None:
    """Those with no record and no error. None if the feed has no file at all."""
    [(files, empty)] = connection.execute(
        """SELECT count(*), array_agg(path ORDER BY path) FILTER (WHERE NOT EXISTS (
            SELECT FROM marketdata.source_days AS part
            WHERE (part.feed, part.path) = (file.feed, file.path) AND (days <> '' OR error <> '')))
        FROM marketdata.source_files AS file WHERE feed = %s AND NOT gone""",
        [feed],
    )
    return empty or [] if files else None


def write_readings(connection: Connection, feed: str, readings: Collection[tuple[str, str]]) -> None:
    query = """INSERT INTO marketdata.readings
        SELECT %s, * FROM unnest(%s::text[], %s::text[]) ON CONFLICT DO NOTHING"""
    if readings:
        connection.execute(query, [feed, *map(list, zip(*sorted(readings), strict=True))])


def read_readings(connection: Connection, feed: str, setting: str) -> list[str]:
    """The values of the setting by which the feed's files have been read, given or worked out."""
    query = "SELECT value FROM marketdata.readings WHERE feed = %s AND setting = %s ORDER BY 1"
    return [value for (value,) in connection.execute(query, [feed, setting])]


def recordings(connection: Connection, feed: str) -> dict[str, Recorded]:
    query = "SELECT path, recorded FROM marketdata.source_files WHERE feed = %s AND recorded IS NOT NULL"
    return {path: _RECORDED.validate_python(facts) for path, facts in connection.execute(query, [feed])}


def days_in_files(
    connection: Connection, feed: str, paths: Collection[str]
) -> dict[str, dict[str, FileDays]]:
    """By path, and then by symbol."""
    parts: dict[str, dict[str, FileDays]] = {path: {} for path in paths}
    for part in _read(connection, feed, "path = ANY(%s)", list(paths)):
        parts[part.file.path][part.symbol] = part
    return parts


def days_of_symbols(
    connection: Connection,
    feed: str,
    symbols: Collection[str],
    days: DayRange | None = None,
    *,
    several: bool = False,
) -> dict[str, list[FileDays]]:
    """Each one's from the lowest rank to the highest. Sound files that lie outside `days` may be left out.

    With `several`, a symbol that has only one file is given none.
    """
    wanted = "symbol = ANY(%s) AND reach && int4range(%s, %s)"
    values = [list(symbols), *(days or (None, None))]
    if several:
        wanted += """ AND symbol IN (
            SELECT symbol FROM marketdata.source_days WHERE feed = %s AND symbol = ANY(%s)
            GROUP BY 1 HAVING count(*) > 1)"""
        values += [feed, list(symbols)]
    parts: dict[str, list[FileDays]] = {symbol: [] for symbol in symbols}
    for part in _read(connection, feed, wanted, *values):
        parts[part.symbol].append(part)
    return parts


def any_share_days(connection: Connection, feed: str, days: DayRange) -> bool:
    """Whether two of the files that reach these days reach the same day."""
    query = """SELECT FROM (
            SELECT reach, lag(reach) OVER (ORDER BY reach) AS previous FROM marketdata.source_files
            WHERE feed = %s AND reach && int4range(%s, %s)
        ) AS files WHERE reach && previous LIMIT 1"""
    return bool(connection.execute(query, [feed, *days]).rowcount)


def whole_files(connection: Connection, feed: str, symbol: str, days: DayRange) -> list[Stretch]:
    """Those that have the symbol and reach these days, each with the records of all its symbols."""
    rows = connection.execute(
        """SELECT first_ns, end_ns, records
        FROM marketdata.source_days JOIN marketdata.source_files USING (feed, path)
        WHERE feed = %s AND symbol = %s AND reach && int4range(%s, %s) AND records > 0""",
        [feed, symbol, *days],
    )
    return [Stretch(Span(first, end), records) for first, end, records in rows]


def _read(connection: Connection, feed: str, condition: LiteralString, *values: object) -> list[FileDays]:
    rows = connection.execute(
        f"""SELECT symbol, days, error, span, left_behind, beside, replaced,
            path, version, modified_ns, dense_ids, gone, pattern, size, arrived_ns, records
        FROM marketdata.source_days JOIN marketdata.source_files USING (feed, path)
        WHERE feed = %s AND {condition} ORDER BY pattern DESC, modified_ns, path""",
        [feed, *values],
        binary=True,
    )
    facts = cache(FileFacts)  # a file's symbols share them
    return [
        FileDays(facts(*file), symbol, _unpacked(days), error, Span(*span), _paired(left), beside, replaced)
        for symbol, days, error, span, left, beside, replaced, *file in rows
    ]


def write_files(connection: Connection, feed: str, files: Collection[IndexedFile]) -> None:
    replaced = {each.replaces for each in files if each.replaces}
    forget = "DELETE FROM marketdata.source_files WHERE feed = %s AND path = ANY(%s) RETURNING path, recorded"
    recorded = dict(connection.execute(forget, [feed, [*replaced, *(each.file.path for each in files)]]))
    for each in files:  # the records of one that is gone or broken stay, and so does what it showed of them
        if any(part.sound for part in each.symbols.values()):
            recorded[each.file.path] = each.recorded and _RECORDED.dump_python(each.recorded, mode="json")
    rows = (
        vars(each.file)
        | _extent(each.symbols.values())
        | {"feed": feed, "recorded": recorded.get(each.file.path)}
        for each in files
    )
    connection.execute(
        """INSERT INTO marketdata.source_files
        SELECT * FROM json_populate_recordset(NULL::marketdata.source_files, %s)""",
        [json_rows(rows)],
    )
    statement = "COPY marketdata.source_days FROM STDIN (FORMAT binary)"
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        copy.set_types(["text", "text", "text", "bytea", "text", "int8[]", "int8[]", "int8", "bool"])
        for part in (part for each in files for part in each.symbols.values()):
            days, left = part.days.astype("<i4").tobytes(), [*chain(*part.left_behind)]
            place = feed, part.file.path, part.symbol
            copy.write_row((*place, days, part.error, [*part.span], left, part.beside, part.replaced))


def write_left_behind(connection: Connection, feed: str, parts: Iterable[FileDays]) -> None:
    """Of files that are on record already."""
    rows = (
        {"path": part.file.path, "symbol": part.symbol, "left_behind": [*chain(*part.left_behind)]}
        | {"span": part.span, "beside": part.beside, "replaced": part.replaced}
        for part in parts
    )
    connection.execute(
        """UPDATE marketdata.source_days AS part
        SET (span, left_behind, beside, replaced) =
            (given.span, given.left_behind, given.beside, given.replaced)
        FROM json_populate_recordset(NULL::marketdata.source_days, %s) AS given
        WHERE (part.feed, part.path, part.symbol) = (%s, given.path, given.symbol)""",
        [json_rows(rows), feed],
    )


def _unpacked(days: bytes) -> Ints:
    return np.frombuffer(days, "<i4").reshape(-1, 3).astype(np.int64)


def _paired(edges: list[int]) -> Spans:
    return tuple(map(Span, edges[::2], edges[1::2])) if edges else ()


def _extent(parts: Collection[FileDays]) -> dict[str, object]:
    days = [part.days[at, 0] for part in parts if len(part.days) for at in (0, -1)]
    known = days and not any(part.error for part in parts)  # any day may lie in the unread part of a file
    span = hull(part.span for part in parts)
    return {
        "reach": f"[{min(days)},{max(days)}]" if known else "(,)",
        "first_ns": span.start,
        "end_ns": span.end,
        "records": sum(part.rows for part in parts),
    }
