"""Streaming Arrow tables into PostgreSQL with COPY."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.csv
from psycopg import sql
from psycopg.copy import QueuedLibpqWriter

from resources.postgres.locks import Connection

_CSV = pyarrow.csv.WriteOptions(include_header=False)
_ROWS_PER_WRITE = 20_000


def names(columns: Iterable[str], table: str | None = None) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier(*filter(None, [table, name])) for name in columns)


def copy_in(
    connection: Connection, table: sql.Composable, columns: Sequence[str], rows: Iterable[pa.Table]
) -> None:
    """The next rows are prepared while the server takes in the last."""
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(table, names(columns))
    with connection.cursor() as cursor:
        writer = QueuedLibpqWriter(cursor)
        writer._queue.maxsize = 128  # of 128 KiB each; the default would hold 128 MiB
        with cursor.copy(statement, writer=writer) as copy:
            for part in rows:
                for batch in part.select(columns).to_batches(_ROWS_PER_WRITE):
                    text = pa.BufferOutputStream()
                    pyarrow.csv.write_csv(batch, text, _CSV)
                    copy.write(text.getvalue().to_pybytes())
