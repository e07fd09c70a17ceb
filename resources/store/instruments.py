"""What providers have said of each symbol, with a row for each change."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from psycopg import sql

from resources.core.times import to_datetime
from resources.postgres.locks import Connection
from resources.postgres.statements import json_rows
from resources.settings.model import Feed

# To select from: feed, venue, symbol, attributes and committed_at.
OBSERVED_INSTRUMENTS = sql.SQL(
    """(SELECT instruments.*, committed_at FROM ods.instruments JOIN marketdata.ledger ON id = load_id)
    AS instruments"""
)


class Observed(NamedTuple):
    """What a load's provider said of its symbol."""

    symbol: str
    load_id: int
    at: int
    attributes: Mapping[str, str]


def note_instruments(connection: Connection, feed: Feed, observed: Sequence[Observed]) -> None:
    """Each is of a symbol of its own."""
    rows = (
        {"load_id": each.load_id, "feed": feed.name, "venue": feed.venue, "symbol": each.symbol}
        | {"attributes": {str(k): str(v) for k, v in each.attributes.items() if v is not None}}
        | {"fetched_at": to_datetime(each.at)}
        for each in observed
    )
    connection.execute(
        """INSERT INTO ods.instruments SELECT * FROM json_populate_recordset(NULL::ods.instruments, %s) AS new
        WHERE coalesce((
            SELECT attributes <> new.attributes AND fetched_at <= new.fetched_at FROM ods.instruments
            WHERE feed = new.feed AND symbol = new.symbol ORDER BY fetched_at DESC, load_id DESC LIMIT 1
        ), true)""",
        [json_rows(rows)],
    )


def attributes_as_of(connection: Connection, feed: str, as_of: datetime) -> dict[str, dict[str, str]]:
    query = sql.SQL(
        """SELECT DISTINCT ON (symbol) symbol, attributes FROM {}
        WHERE feed = %s AND committed_at <= %s AND attributes <> '{{}}' ORDER BY symbol, committed_at DESC"""
    )
    return dict(connection.execute(query.format(OBSERVED_INSTRUMENTS), [feed, as_of]).fetchall())


def instruments_changed_since(connection: Connection, commit: datetime) -> bool:
    """Their attributes or their listings."""
    query = sql.SQL(
        """SELECT FROM {} WHERE committed_at > %(commit)s UNION ALL
        SELECT FROM marketdata.feeds JOIN marketdata.ledger ON feed = name
        WHERE committed_at > %(commit)s AND event IN ('listing', 'delist', 'reopen') LIMIT 1"""
    ).format(OBSERVED_INSTRUMENTS)
    return bool(connection.execute(query, {"commit": commit}).rowcount)
