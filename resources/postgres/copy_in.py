"""Streaming Arrow tables into PostgreSQL with COPY."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.csv
from psycopg import sql
from psycopg.copy import QueuedLibpqWriter

from resources.postgres.binary_rows import HEADER, TRAILER, binary_rows
from resources.postgres.locks import Connection
from resources.postgres.statements import names

_ROWS_PER_WRITE = 20_000


def copy_in(
    connection: Connection,
    table: sql.Composable,
    columns: Sequence[str],
    rows: Iterable[pa.Table],
    decimals: Collection[str],
) -> None:
    """In order. The next rows are encoded while the server takes in the last."""
    batches = (
        batch for part in rows for batch in part.select(columns).to_batches(_ROWS_PER_WRITE) if len(batch)
    )
    for binary, blocks in groupby(
        (_encoded(batch, decimals) for batch in batches), key=lambda block: block[0]
    ):
        statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT {})")
        form = sql.SQL("binary" if binary else "csv")
        with connection.cursor() as cursor:
            writer = QueuedLibpqWriter(cursor)
            writer._queue.maxsize = 128  # of 128 KiB each; the default would hold 128 MiB
            with cursor.copy(statement.format(table, names(columns), form), writer=writer) as copy:
                copy.write(HEADER * binary)
                for _, block in blocks:
                    copy.write(block)
                copy.write(TRAILER * binary)


def _encoded(batch: pa.RecordBatch, decimals: Collection[str]) -> tuple[bool, bytes]:
    """Whether it is binary, and the bytes."""
    if block := binary_rows(batch, decimals):
        return True, block
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
    return False, text.getvalue().to_pybytes()
