"""What runs, checks and alerts leave for the scheduler: a JSON object for each feed and topic."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from psycopg.types.json import Jsonb

from resources.postgres.locks import Connection

V = TypeVar("V")


@dataclass(frozen=True)
class Topic(Generic[V]):
    """Text keys with values of one type. What concerns the whole project is kept under no feed."""

    name: str

    def read(self, connection: Connection, feed: str = "") -> dict[str, V]:
        query = "SELECT said FROM marketdata.reports WHERE feed = %s AND audience = %s"
        row = connection.execute(query, [feed, self.name]).fetchone()
        return row[0] if row else {}

    def update(
        self, connection: Connection, values: Mapping[str, V], feed: str = "", remove: Collection[str] = ()
    ) -> None:
        """Other keys stay as they are."""
        connection.execute(
            """INSERT INTO marketdata.reports AS reports VALUES (%s, %s, %s)
            ON CONFLICT (feed, audience) DO UPDATE SET said = (reports.said - %s::text[]) || excluded.said""",
            [feed, self.name, Jsonb(values), list(remove)],
        )


LAST_RUNS = Topic[str]("runs")  # by asset: the last run that got far enough to record how it went
LAST_RECORDS = Topic[str]("records")  # by asset: the last run of `record_days` that got through it
STOPPED_SENSORS = Topic[list[str]]("sensors")  # by key prefix: those that the last tick found switched off
LAST_TICK = Topic[int]("ticks")  # `at` when a daemon last ran one of the sensors
OPEN_ALERTS = Topic[Any]("webhook")  # by problem: the alert that was sent
WEBHOOK_PAUSE = Topic[int]("webhook")  # `not_before`, for the whole project
OVERDUE = Topic[int | None]("waiting")  # `since` when a repair has been due
LISTINGS_FILE = Topic[str]("listings")  # its `version` when it was last read, and any `problem` with it
# The `version` of what decides them, the commit that they have `seen`, any `problem`.
ROLLS = Topic[str]("rolls")
UNIVERSE_FILES = Topic[str]("universes")  # by universe: its file's version when it was last read
CATALOG = Topic[str]("catalog")  # the `symbols` that were last looked for, `at` when, and any `problem`
UNTOLD_DELISTINGS = Topic[int]("delistings")  # by symbol: the end that an upgrade wrote down
FILLS_COMPARED = Topic[str]("fills")  # by source: the commit up to which its corrections were followed
RECORDER = Topic[Any]("recorder")  # the report that a live feed's loader leaves after each batch
LAKE = Topic[str]("lake")  # the `owner` that this database left in it
_PROJECT = Topic[str]("project")


def read_project_id(connection: Connection) -> str | None:
    """It tells this project's runs from another's in a Dagster instance that both use."""
    return _PROJECT.read(connection).get("id")


def ensure_project_id(connection: Connection) -> str:
    insert = "INSERT INTO marketdata.reports VALUES ('', %s, %s) ON CONFLICT DO NOTHING"
    connection.execute(insert, [_PROJECT.name, Jsonb({"id": uuid.uuid4().hex})])
    return _PROJECT.read(connection)["id"]
