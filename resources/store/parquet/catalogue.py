"""PostgreSQL's list of a lake's files. A file is part of its feed once, and only while, it has a row here.

A day that is not over comes a few rows at a time, too few for a file in the lake. They wait as pieces: small
files whose content is here too. A piece may overlap others in time, and is never published.
"""

import re
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from psycopg.types.json import Jsonb

from resources.core.intervals import Span
from resources.core.times import DAY, to_datetime
from resources.coverage.state import ALL_TIME
from resources.postgres.locks import Connection, lock
from resources.records.decimals import NO_DIGITS, PRECISION, Digits

FILE_NAME = r"[-\d]{10}_[\da-f]{32}"  # its first day, its first time of day, and a random part
_COLUMNS = """feed, symbol, name, first_ns, last_ns, rows, bytes, sha256, digits, published,
    retired_by IS NOT NULL, content"""
_IN_LAKE = "content IS NULL"


@dataclass(frozen=True)
class LakeFile:
    """Some of one symbol's current records, in replay order. Its content never changes."""

    feed: str
    symbol: str
    name: str
    first_ns: int
    last_ns: int
    rows: int
    bytes: int
    sha256: str
    digits: Mapping[str, Sequence[int]]  # of each DECIMAL column, before and after the point
    published: bool = field(default=False, compare=False)
    retired: bool = False
    content: Any = field(default=None, compare=False, repr=False)  # of a piece

    def has(self, digits: Mapping[str, Digits]) -> bool:
        return all(Digits(*its) == digits.get(name) for name, its in self.digits.items())

    def lags(self, digits: Mapping[str, Digits]) -> bool:
        """Whether a column has fewer than these. One with more decimals may need them."""
        pairs = ((Digits(*own), digits.get(name, NO_DIGITS)) for name, own in self.digits.items())
        return any(own != wanted and own.scale <= wanted.scale for own, wanted in pairs)

    @property
    def span(self) -> Span:
        return Span(self.first_ns, self.last_ns + 1)


def new_name(first_ns: int) -> str:
    """A symbol's files sort by name as they do by time, which is how other tools take them."""
    return f"{to_datetime(first_ns):%Y-%m-%d}_{first_ns % DAY:012x}{secrets.token_hex(10)}"


def keep_files(connection: Connection, feed: str, *, until_closed: bool = False) -> None:
    """None of the feed's files is deleted while anyone holds this, whether to read them or to add one."""
    lock(connection, "lake files", feed, shared=True, until_closed=until_closed)


def current_files(
    connection: Connection,
    feed: str,
    symbols: Collection[str] | None = None,
    span: Span = ALL_TIME,
    *,
    pieces: bool = True,
) -> list[LakeFile]:
    chosen = None if symbols is None else list(symbols)
    return _read(
        connection,
        f"""feed = %s AND retired_by IS NULL AND (%s::text[] IS NULL OR symbol = ANY(%s))
        AND last_ns >= %s AND first_ns < %s AND (%s OR {_IN_LAKE})""",
        [feed, chosen, chosen, *span, pieces],
    )


def pieces_of(connection: Connection, feed: str, symbol: str) -> list[LakeFile]:
    return _read(connection, "feed = %s AND symbol = %s AND content IS NOT NULL", [feed, symbol])


def with_pieces_to_join(
    connection: Connection, feed: str, *, before: int, rows: int, count: int
) -> list[str]:
    """The symbols that have a piece `before` that time, or so many rows in pieces, or so many pieces."""
    query = """SELECT symbol FROM marketdata.lake_files WHERE feed = %s AND content IS NOT NULL
        GROUP BY symbol HAVING min(first_ns) < %s OR sum(rows) >= %s OR count(*) >= %s"""
    return [symbol for (symbol,) in connection.execute(query, [feed, before, rows, count])]


def all_files(connection: Connection, feed: str) -> list[LakeFile]:
    """Without pieces."""
    return _read(connection, f"feed = %s AND {_IN_LAKE}", [feed])


def files_around(connection: Connection, feed: str, spans: Mapping[str, Span]) -> dict[str, list[LakeFile]]:
    """By symbol, the files that begin in its span, and the nearest on each side."""
    own = f"""SELECT name FROM marketdata.lake_files
        WHERE feed = %(feed)s AND symbol = asked AND retired_by IS NULL AND {_IN_LAKE}"""
    condition = f"""name = ANY(ARRAY(
        SELECT name FROM unnest(%(symbols)s::text[], %(starts)s::bigint[], %(ends)s::bigint[])
            AS spans (asked, from_ns, to_ns),
        LATERAL (({own} AND first_ns < from_ns ORDER BY first_ns DESC LIMIT 1)
            UNION ALL ({own} AND first_ns >= from_ns AND first_ns < to_ns)
            UNION ALL ({own} AND first_ns >= to_ns ORDER BY first_ns LIMIT 1)) AS near))"""
    starts, ends = map(list, zip(*spans.values(), strict=True))
    values: dict[str, object] = {"feed": feed, "symbols": list(spans), "starts": starts, "ends": ends}
    files: dict[str, list[LakeFile]] = {symbol: [] for symbol in spans}
    for file in _read(connection, condition, values):
        files[file.symbol].append(file)
    return files


def unseen_files(connection: Connection, feed: str) -> list[LakeFile]:
    """Those that were retired before the oldest snapshot that any session has."""
    return _read(
        connection,
        """feed = %s AND retired_by IS NOT NULL AND NOT published AND NOT EXISTS (
            SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
                AND backend_type IS DISTINCT FROM 'autovacuum worker'
                AND age(backend_xmin) >= age(retired_by))""",
        [feed],
    )


def shared_digits(connection: Connection, feed: str) -> dict[str, Digits]:
    """Those that all the feed's files should have: the most of any, less the decimals that do not fit."""
    query = """SELECT key, max((value ->> 0)::integer), max((value ->> 1)::integer) FROM (
            SELECT DISTINCT digits FROM marketdata.lake_files
            WHERE feed = %s AND retired_by IS NULL AND content IS NULL
        ) AS kinds, jsonb_each(digits) GROUP BY key"""
    widest = connection.execute(query, [feed])
    return {name: Digits(whole, min(scale, PRECISION - whole)) for name, whole, scale in widest}


def is_untidy(connection: Connection, feed: str) -> bool:
    query = """SELECT FROM marketdata.lake_files
        WHERE feed = %s AND content IS NULL AND (retired_by IS NOT NULL OR NOT published) LIMIT 1"""
    return bool(connection.execute(query, [feed]).rowcount)


def is_own_path(path: str) -> bool:
    """Whether it is a feed's name and then a file's."""
    return bool(re.fullmatch(rf"[\w-]+/{FILE_NAME}", path))


def feeds_with_files(connection: Connection) -> list[str]:
    query = f"SELECT DISTINCT feed FROM marketdata.lake_files WHERE {_IN_LAKE}"
    return [feed for (feed,) in connection.execute(query)]


def add(connection: Connection, files: Sequence[LakeFile]) -> None:
    columns = "feed, symbol, name, first_ns, last_ns, rows, bytes, sha256, digits, content"
    with (
        connection.cursor() as cursor,
        cursor.copy(f"COPY marketdata.lake_files ({columns}) FROM STDIN BINARY") as copy,
    ):
        copy.set_types(["text"] * 3 + ["int8"] * 4 + ["text", "jsonb", "bytea"])
        for file in files:
            copy.write_row([getattr(file, name) for name in columns.split(", ")])


def retire(connection: Connection, files: Sequence[LakeFile]) -> None:
    """A reader has a piece's content with its row, so nothing need wait for that."""
    forget(connection, (file for file in files if file.content))
    in_lake = (file for file in files if not file.content)
    _change(connection, "UPDATE marketdata.lake_files SET retired_by = pg_current_xact_id()::xid", in_lake)


def mark_published(connection: Connection, files: Iterable[LakeFile], published: bool) -> None:
    _change(connection, f"UPDATE marketdata.lake_files SET published = {published}", files)


def start_afresh(connection: Connection, location: str) -> None:
    """After a restore, which brings the current files alone, and puts them in this lake's private folder."""
    connection.execute("DELETE FROM marketdata.lake_files WHERE retired_by IS NOT NULL")
    connection.execute("UPDATE marketdata.lake_files SET published = false")
    query = "UPDATE marketdata.feeds SET settings = settings || %s WHERE settings ? 'lake'"
    connection.execute(query, [Jsonb({"lake": location})])


def forget(connection: Connection, files: Iterable[LakeFile]) -> None:
    _change(connection, "DELETE FROM marketdata.lake_files", files)


def waiting_spans(connection: Connection, feed: str, symbol: str | None = None) -> dict[str, Span]:
    """By symbol, the time in which current records may be in PostgreSQL alone."""
    query = """SELECT symbol, from_ns, to_ns FROM marketdata.lake_backlog
        WHERE feed = %s AND symbol = coalesce(%s, symbol) ORDER BY symbol"""
    return {name: Span(*bounds) for name, *bounds in connection.execute(query, [feed, symbol])}


def add_waiting(connection: Connection, feed: str, spans: Mapping[str, Span]) -> None:
    connection.execute(
        """INSERT INTO marketdata.lake_backlog AS backlog
        SELECT %s, * FROM unnest(%s::text[], %s::bigint[], %s::bigint[])
        ON CONFLICT (feed, symbol) DO UPDATE SET
            from_ns = least(backlog.from_ns, excluded.from_ns),
            to_ns = greatest(backlog.to_ns, excluded.to_ns)""",
        [feed, list(spans), *map(list, zip(*spans.values(), strict=True))],
    )


def end_waiting(connection: Connection, feed: str, symbols: Collection[str] | None, until: int) -> None:
    own = "feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))"
    values = {"feed": feed, "symbols": None if symbols is None else list(symbols), "until": until}
    connection.execute(f"DELETE FROM marketdata.lake_backlog WHERE {own} AND to_ns <= %(until)s", values)
    connection.execute(
        f"UPDATE marketdata.lake_backlog SET from_ns = %(until)s WHERE {own} AND from_ns < %(until)s", values
    )


def _read(connection: Connection, condition: str, values: list[object] | dict[str, object]) -> list[LakeFile]:
    query = f"SELECT {_COLUMNS} FROM marketdata.lake_files WHERE {condition} ORDER BY first_ns, last_ns, name"
    return [LakeFile(*row) for row in connection.execute(query.encode(), values, binary=True)]


def _change(connection: Connection, statement: str, files: Iterable[LakeFile]) -> None:
    if names := [file.name for file in files]:
        connection.execute(f"{statement} WHERE name = ANY(%s)".encode(), [names])
