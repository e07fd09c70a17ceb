"""Running a user's query so that it changes nothing and runs no program, even as a superuser."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import chain, islice
from typing import Any

import psycopg
from psycopg.types.composite import RecordLoader
from psycopg.types.string import TextLoader

from resources.core.errors import UsageError
from resources.core.times import format_time, to_ns
from resources.postgres.locks import Connection
from resources.postgres.side_effects import ONLY_QUERIES, parse, refuse_side_effects

# Only one query can be opened as a cursor, and inside a SECURITY DEFINER function no role can be taken back.
_RUNNER = """
    CREATE FUNCTION pg_temp.rows_of(query text) RETURNS SETOF text LANGUAGE plpgsql SECURITY DEFINER AS $$
    DECLARE found_rows refcursor; found_row record;
    BEGIN
        OPEN found_rows NO SCROLL FOR EXECUTE query;
        LOOP
            FETCH found_rows INTO found_row;
            EXIT WHEN NOT FOUND;
            RETURN NEXT found_row::text;
        END LOOP;
    END $$"""


def _time(text: str) -> str:
    try:
        return format_time(to_ns(datetime.fromisoformat(text)))
    except ValueError:  # infinity, or before the year 1
        return text


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("int2", "int4", "int8"), int),
    **dict.fromkeys(("float4", "float8"), lambda text: float(text) if text[-1].isdigit() else text),
    **dict.fromkeys(("json", "jsonb"), lambda text: json.loads(text, parse_float=str)),
    "bool": lambda text: text == "t",
    "timestamptz": _time,
}


@contextmanager
def read_only_query(connection: Connection, query: str) -> Iterator[tuple[list[str], Iterator[list[Any]]]]:
    """The columns' names, and rows of JSON values: decimals and NaN are text. The connection is spent."""
    [(on_standby,)] = connection.execute("SELECT pg_is_in_recovery()").fetchall()
    is_superuser = connection.info.parameter_status("is_superuser") == "on"
    if not on_standby:
        connection.execute(_RUNNER)
    if is_superuser:
        owner = "SET ROLE" if on_standby else "ALTER FUNCTION pg_temp.rows_of OWNER TO"
        connection.execute(f"{owner} pg_read_all_data")
    try:
        connection.execute("SET search_path = dwd, ods, public; RESET statement_timeout")
        names, readers = _describe(connection, query)
        refuse_side_effects(connection, query, on_standby=on_standby)

        def values(row: Sequence[str | None]) -> list[Any]:
            return [None if text is None else read(text) for read, text in zip(readers, row, strict=True)]

        with closing((_streamed if on_standby else _confined)(connection, query)) as rows:
            first = list(islice(rows, 1))  # so that a query which fails prints nothing
            yield names, map(values, chain(first, rows))
    except psycopg.Error as error:
        if connection.broken:
            raise
        raise UsageError(
            " ".join(filter(None, [f"{error.diag.message_primary}.", error.diag.message_hint]))
        ) from None


def _confined(connection: Connection, query: str) -> Generator[Sequence[str | None], None, None]:
    with connection.transaction(force_rollback=True), connection.cursor("result") as cursor:
        connection.execute("SET TRANSACTION READ ONLY")
        cursor.itersize = 10_000
        cursor.execute("SELECT * FROM pg_temp.rows_of(%s)", [query])
        split = RecordLoader(0, connection).load
        yield from (split(row.encode()) or [None] for (row,) in cursor)


def _streamed(connection: Connection, query: str) -> Generator[Sequence[str | None], None, None]:
    """For a standby, which can make no function, and on which nothing can write."""
    with connection.cursor() as cursor:
        for kind in psycopg.postgres.types:
            for oid in (kind.oid, kind.array_oid):
                cursor.adapters.register_loader(oid, TextLoader)
        yield from cursor.stream(query.encode())


def _describe(connection: Connection, query: str) -> tuple[list[str], list[Callable[[str], Any]]]:
    """It is only parsed here. Columns of one name are numbered, so that none is lost as a JSON key."""
    parse(connection, query)
    shape = connection.pgconn.describe_prepared(b"")
    if not shape.nfields:
        raise UsageError(ONLY_QUERIES)
    given = [(shape.fname(at) or b"").decode() for at in range(shape.nfields)]
    names = [f"{name}_{at + 1}" if name in given[:at] else name for at, name in enumerate(given)]
    types = [psycopg.postgres.types.get(shape.ftype(at)) for at in range(shape.nfields)]
    scalars = [kind.name if kind and kind.oid == shape.ftype(at) else "" for at, kind in enumerate(types)]
    return names, [_READERS.get(name, str) for name in scalars]
