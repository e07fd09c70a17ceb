"""What a feed's loads left on each of its days, by the day's number."""

from collections.abc import Collection

from resources.coverage.findings import RETRACTIONS, SILENCE
from resources.postgres.locks import Connection


def read_day_changes(connection: Connection, feed: str) -> dict[int, int]:
    """The commit, in nanoseconds, at which each day's records last changed."""
    query = """SELECT day - '1970-01-01', (extract(epoch FROM committed_at) * 1e9)::bigint
        FROM marketdata.day_changes WHERE feed = %s"""
    return dict(connection.execute(query, [feed]).fetchall())


def read_odd_days(connection: Connection, feed: str, symbols: Collection[str]) -> dict[int, dict[str, int]]:
    """The count of each finding that stands, without silences and retractions, which are no faults."""
    rows = connection.execute(
        """SELECT trading_day - '1970-01-01', jsonb_object_agg(finding, count) FROM (
            SELECT trading_day, finding, sum(count) AS count FROM marketdata.findings
            WHERE feed = %s AND symbol = ANY(%s) AND superseded_by IS NULL AND finding <> ALL(%s)
            GROUP BY 1, 2) AS counts GROUP BY 1""",
        [feed, list(symbols), [SILENCE, *RETRACTIONS]],
    )
    return dict(rows.fetchall())
