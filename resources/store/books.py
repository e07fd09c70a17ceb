"""Checkpoints of order books, which keep a read from going back far."""

import json
from dataclasses import dataclass

import pyarrow as pa
from pydantic import TypeAdapter

from resources.books.audit import Checkpoint, Progress
from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.postgres.locks import Connection

_PROGRESS = TypeAdapter(Progress)
_PACKED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_OWN = "marketdata.book_checkpoints WHERE feed = %s AND symbol = %s"


@dataclass(frozen=True)
class Checkpoints:
    """Of one symbol. To change them, hold its lock."""

    connection: Connection
    feed: str
    symbol: str

    def latest(self, until: int) -> Checkpoint:
        """The last that holds no message from `until` on, or else one of no book."""
        query = f"SELECT progress::text, levels FROM {_OWN} AND until_ns <= %s ORDER BY until_ns DESC LIMIT 1"
        if row := self.connection.execute(query, [self.feed, self.symbol, until], binary=True).fetchone():
            progress, levels = row
            return Checkpoint(_PROGRESS.validate_json(progress), pa.ipc.open_stream(levels).read_all())
        return Checkpoint(Progress())

    def save(self, checkpoint: Checkpoint, *, passing: bool = False) -> None:
        """One that is `passing` is there for the next append to go on from, so it is kept for a minute."""
        packed, own = pa.BufferOutputStream(), [self.feed, self.symbol, checkpoint.until]
        with pa.ipc.new_stream(packed, checkpoint.levels.schema, options=_PACKED) as stream:
            stream.write_table(checkpoint.levels)
        self.connection.execute(
            """INSERT INTO marketdata.book_checkpoints AS kept VALUES (%s, %s, %s, %s, %s, %b)
            ON CONFLICT (feed, symbol, until_ns) DO UPDATE SET (passing, progress, levels) =
                (kept.passing AND excluded.passing, excluded.progress, excluded.levels)""",
            [*own, passing, json.dumps(vars(checkpoint.progress)), packed.getvalue().to_pybytes()],
        )
        query = f"DELETE FROM {_OWN} AND passing AND until_ns < %s"
        self.connection.execute(query, [self.feed, self.symbol, checkpoint.until - MINUTE])

    def forget(self, span: Span) -> None:
        """Those whose last message is in it."""
        query = f"DELETE FROM {_OWN} AND until_ns > %s AND until_ns <= %s"
        self.connection.execute(query, [self.feed, self.symbol, *span])


def remove_checkpoints(
    connection: Connection, feed: str, symbols: list[str] | None, until: int | None
) -> None:
    """All of them, or those before the one that the rows from `until` on need."""
    connection.execute(
        """DELETE FROM marketdata.book_checkpoints AS old
        WHERE feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))
            AND (%(until)s::bigint IS NULL OR until_ns < (
                SELECT max(until_ns) FROM marketdata.book_checkpoints
                WHERE (feed, symbol) = (old.feed, old.symbol) AND until_ns <= %(until)s))""",
        {"feed": feed, "symbols": symbols, "until": until},
    )
