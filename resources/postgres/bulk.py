"""Streaming Arrow tables into PostgreSQL with COPY."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.csv
from psycopg import sql
from psycopg.copy import QueuedLibpqWriter

from resources.postgres.locks import Connection

_ROWS_PER_WRITE = 20_000


def names(columns: Iterable[str], table: str | None = None) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier(*filter(None, [table, name])) for name in columns)


def copy_in(
    connection: Connection, table: sql.Composable, columns: Sequence[str], rows: Iterable[pa.Table]
) -> None:
    """The next rows are prepared while the server takes in the last."""
    # An empty cell is null, but for `exchange`, where it is the empty text that stands for none.
    empty = sql.SQL(", FORCE_NOT_NULL (exchange)" if "exchange" in columns else "")
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv{})").format(table, names(columns), empty)
    with connection.cursor() as cursor:
        writer = QueuedLibpqWriter(cursor)
        writer._queue.maxsize = 128  # of 128 KiB each; the default would hold 128 MiB
        with cursor.copy(statement, writer=writer) as copy:
            for part in rows:
                for batch in part.select(columns).to_batches(_ROWS_PER_WRITE):
                    copy.write(_as_csv(batch))


def _as_csv(batch: pa.RecordBatch) -> bytes:
    """The server reads quoted text much slower, so there are quotes only where some value needs them."""
    text = pa.BufferOutputStream()
    try:
        pyarrow.csv.write_csv(
            batch, text, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        )
    except pa.ArrowInvalid:
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
    return text.getvalue().to_pybytes()
