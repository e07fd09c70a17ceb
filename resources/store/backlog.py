"""Which loads each DWD table has still to merge. It follows `committed_at`, so no slow load is missed."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from resources.core.intervals import DayRange, DayRanges, union
from resources.core.times import EPOCH, day_number
from resources.postgres.locks import Connection
from resources.store.ledger import latest_commit

_UNSEEN = """
    SELECT fetched_at, changed_days AS days FROM marketdata.ledger
    WHERE feed = %(feed)s AND NOT isempty(changed_days) AND committed_at > coalesce((
        SELECT seen_until FROM marketdata.dwd_progress WHERE target = %(target)s AND feed = %(feed)s
    ), '-infinity')"""


@dataclass(frozen=True)
class Window:
    """Picks the rows with `start <= fetched_at < end`."""

    start: datetime
    end: datetime


@dataclass(frozen=True)
class Backlog:
    days: DayRanges
    window: Window


def read_backlog(connection: Connection, target: str, feed: str, overlap_seconds: int) -> Backlog | None:
    rows = connection.execute(
        f"""SELECT lower(piece), upper(piece), earliest, latest FROM (
            SELECT range_agg(days) AS days, min(fetched_at) AS earliest, max(fetched_at) AS latest FROM (
                SELECT fetched_at, days FROM marketdata.dwd_backlog
                WHERE target = %(target)s AND feed = %(feed)s
                UNION ALL {_UNSEEN}
            ) AS loads
        ) AS waiting, unnest(days) AS piece""",
        {"target": target, "feed": feed},
    ).fetchall()
    if not rows:
        return None
    window = Window(rows[0][2] - timedelta(seconds=overlap_seconds), rows[0][3] + timedelta(microseconds=1))
    return Backlog(union(DayRange(day_number(first), day_number(end)) for first, end, *_ in rows), window)


def strike_off(
    connection: Connection, target: str, feeds: Iterable[str], window: Window, first: date, last: date
) -> None:
    """Call it in the merge's transaction before any row is read, so the merge sees all it strikes off."""
    until = latest_commit(connection)
    for feed in feeds:
        values = {
            "target": target,
            "feed": feed,
            "until": until,
            "first": first,
            "last": last,
            **vars(window),
        }
        ours = "target = %(target)s AND feed = %(feed)s"
        connection.execute(
            f"""INSERT INTO marketdata.dwd_backlog SELECT %(target)s, %(feed)s, fetched_at, range_agg(days)
            FROM ({_UNSEEN} AND committed_at <= %(until)s) AS loads GROUP BY fetched_at""",
            values,
        )
        mark_seen(connection, target, feed, until)
        connection.execute(
            f"""UPDATE marketdata.dwd_backlog
            SET days = days - datemultirange(daterange(%(first)s, %(last)s, '[]'))
            WHERE {ours} AND fetched_at >= %(start)s AND fetched_at < %(end)s""",
            values,
        )
        connection.execute(f"DELETE FROM marketdata.dwd_backlog WHERE {ours} AND isempty(days)", values)


def mark_seen(connection: Connection, target: str, feed: str, until: datetime) -> None:
    connection.execute(
        """INSERT INTO marketdata.dwd_progress VALUES (%s, %s, %s)
        ON CONFLICT (target, feed) DO UPDATE SET seen_until = excluded.seen_until""",
        [target, feed, until],
    )


def forget_progress(connection: Connection, target: str, feed: str) -> None:
    """So that all of the feed's loads are merged again, should it come to fill the table."""
    for table in ("dwd_progress", "dwd_backlog"):
        connection.execute(f"DELETE FROM marketdata.{table} WHERE target = %s AND feed = %s", [target, feed])


def seen_until(connection: Connection, target: str, feed: str) -> datetime:
    query = "SELECT seen_until FROM marketdata.dwd_progress WHERE target = %s AND feed = %s"
    return (connection.execute(query, [target, feed]).fetchone() or [EPOCH])[0]
