"""A small memory for each feed: what was last said about it, and which runs were asked for in vain."""

from collections.abc import Collection, Mapping
from typing import Any

from psycopg.types.json import Jsonb

from resources.core.times import HOUR
from resources.coverage.gaps import wait_after
from resources.postgres.locks import Connection
from resources.settings.model import BackfillSettings

LAUNCHES = "launches"


def recall(connection: Connection, feed: str, audience: str) -> dict[str, Any]:
    query = "SELECT said FROM marketdata.reports WHERE feed = %s AND audience = %s"
    row = connection.execute(query, [feed, audience]).fetchone()
    return row[0] if row else {}


def remember(
    connection: Connection, feed: str, audience: str, said: Mapping[str, Any], forget: Collection[str] = ()
) -> None:
    """Other keys stay as they are."""
    connection.execute(
        """INSERT INTO marketdata.reports AS reports VALUES (%s, %s, %s)
        ON CONFLICT (feed, audience) DO UPDATE SET said = (reports.said - %s::text[]) || excluded.said""",
        [feed, audience, Jsonb(said), list(forget)],
    )


def may_launch(connection: Connection, subject: str, now: int, policy: BackfillSettings) -> bool:
    """A run that dies records nothing, so the waits between such runs are kept here."""
    launches = recall(connection, subject, LAUNCHES)
    return not launches or now >= launches["at"] + min(wait_after(launches["count"], policy), HOUR)


def note_launch(connection: Connection, subject: str, now: int) -> None:
    count = recall(connection, subject, LAUNCHES).get("count", 0)
    remember(connection, subject, LAUNCHES, {"count": count + 1, "at": now})


def note_landing(connection: Connection, subject: str) -> None:
    """A run got far enough to record how it went."""
    connection.execute(
        "DELETE FROM marketdata.reports WHERE feed = %s AND audience = %s", [subject, LAUNCHES]
    )
