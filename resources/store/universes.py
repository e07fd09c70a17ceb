"""What each universe's file has said, on the ledger's clock."""

from datetime import date, datetime
from typing import NamedTuple

from psycopg.types.json import Jsonb

from resources.coverage.listings import Listing
from resources.postgres.locks import Connection
from resources.store.ledger import next_commit


class Membership(NamedTuple):
    members: dict[str, list[Listing]]
    problem: str = ""  # why the file could not be read


def read_universe(connection: Connection, name: str, as_of: datetime | None = None) -> Membership | None:
    row = connection.execute(
        """SELECT members, problem FROM marketdata.universes
        WHERE name = %s AND committed_at <= coalesce(%s, timestamptz 'infinity')
        ORDER BY committed_at DESC LIMIT 1""",
        [name, as_of],
    ).fetchone()
    if not row:
        return None
    days = date.fromisoformat
    return Membership({s: [Listing(days(a), days(b)) for a, b in its] for s, its in row[0].items()}, row[1])


def append_universe(connection: Connection, name: str, said: Membership) -> None:
    """Unless it says nothing new. It is the last step of a transaction."""
    members = {s: [Listing(each.first, each.last) for each in its] for s, its in said.members.items()}
    if read_universe(connection, name) != Membership(members, said.problem):
        days = {s: [[str(each.first), str(each.last)] for each in its] for s, its in members.items()}
        values = [name, next_commit(connection), Jsonb(days), said.problem]
        connection.execute("INSERT INTO marketdata.universes VALUES (%s, %s, %s, %s)", values)
