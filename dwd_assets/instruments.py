"""`dim_instrument`: a version of each instrument for every change of its attributes (SCD2)."""

from resources.postgres.locks import Connection, lock
from resources.postgres.statements import statement
from resources.store.backlog import mark_seen, seen_until
from resources.store.instruments import OBSERVED_INSTRUMENTS, instruments_changed_since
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
        query = statement(__file__, "instruments").format(observed=OBSERVED_INSTRUMENTS)
        [(inserted, updated)] = connection.execute(query, {"number": _NUMBER}).fetchall()
        return inserted, updated


def instruments_are_behind(connection: Connection) -> bool:
    return instruments_changed_since(connection, seen_until(connection, DIM_INSTRUMENT, _ALL_FEEDS))
