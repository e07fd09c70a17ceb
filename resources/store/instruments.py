"""What providers have said of each symbol, with a row for each change."""

from collections.abc import Mapping
from datetime import datetime

from psycopg import sql
from psycopg.types.json import Jsonb

from resources.core.times import to_datetime
from resources.postgres.locks import Connection
from resources.settings.model import Feed

# To select from: feed, venue, symbol, attributes and committed_at.
OBSERVED_INSTRUMENTS = sql.SQL(
    """(SELECT instruments.*, committed_at FROM ods.instruments JOIN marketdata.ledger ON id = load_id)
    AS instruments"""
)


def note_instrument(
    connection: Connection, feed: Feed, symbol: str, load_id: int, at: int, attributes: Mapping[str, str]
) -> None:
    connection.execute(
        """INSERT INTO ods.instruments (load_id, feed, venue, symbol, attributes, fetched_at)
        SELECT %(load_id)s, %(feed)s, %(venue)s, %(symbol)s, %(attributes)s, %(at)s
        WHERE coalesce((
            SELECT attributes <> %(attributes)s AND fetched_at <= %(at)s FROM ods.instruments
            WHERE feed = %(feed)s AND symbol = %(symbol)s ORDER BY fetched_at DESC, load_id DESC LIMIT 1
        ), true)""",
        {
            "load_id": load_id,
            "feed": feed.name,
            "venue": feed.venue,
            "symbol": symbol,
            "attributes": Jsonb({str(k): str(v) for k, v in attributes.items() if v is not None}),
            "at": to_datetime(at),
        },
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
