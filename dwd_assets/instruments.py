"""`dim_instrument`: a version of each instrument for every change of its attributes (SCD2)."""

from pathlib import Path

from dwd_assets.backlog import mark_seen
from resources.postgres.locks import Connection, lock
from resources.store.ledger import latest_commit

DIM_INSTRUMENT = "dim_instrument"
_ALL_FEEDS = ""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"


def merge_instruments(connection: Connection) -> tuple[int, int]:
    """The versions inserted and updated."""
    with connection.transaction():
        lock(connection, "schema", shared=True)
        lock(connection, "merge", DIM_INSTRUMENT)
        mark_seen(connection, DIM_INSTRUMENT, _ALL_FEEDS, latest_commit(connection))
        statement = (Path(__file__).with_name("sql") / "instruments.sql").read_bytes()
        [(inserted, updated)] = connection.execute(statement, {"number": _NUMBER}).fetchall()
        return inserted, updated


def instruments_are_behind(connection: Connection) -> bool:
    newer = connection.execute(
        """SELECT FROM ods.instruments JOIN marketdata.ledger ON id = load_id WHERE committed_at > coalesce(
            (SELECT seen_until FROM marketdata.dwd_progress WHERE target = %s), '-infinity') LIMIT 1""",
        [DIM_INSTRUMENT],
    )
    return bool(newer.rowcount)
