"""What the ledger says of a feed's rows without reading them: where each load put them, and what has gone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from resources.core.intervals import Span, Spans, union
from resources.core.times import to_datetime
from resources.postgres.locks import Connection
from resources.settings.model import Feed

_ENTRIES = (
    "marketdata.ledger WHERE feed = %(feed)s AND (%(symbols)s::text[] IS NULL OR symbol = ANY(%(symbols)s))"
)
_RANGE = "int8range(%(start)s, %(end)s)"

# For a row of `ods` in a query that is given `feed`. A fill's source is a feed's name, a space and a symbol.
FILLED_FROM = """(
    SELECT jsonb_object_agg(id, split_part(source, ' ', 1)) FROM marketdata.ledger
    WHERE feed = %(feed)s AND event = 'fill') ->> load_id::text"""


@dataclass(frozen=True)
class Selection:
    """Some of one feed's rows, by the time field of its kind."""

    feed: Feed
    span: Span
    symbols: tuple[str, ...] | None = None  # None: all that are stored


class Commit(NamedTuple):
    """A ledger entry, as far as it bears on rows."""

    id: int
    feed: str
    symbol: str
    event: str
    at: datetime
    span: Span
    changed: Span


def commits_since(connection: Connection, feeds: Sequence[str], after: datetime) -> list[Commit]:
    rows = connection.execute(
        """SELECT id, feed, symbol, event, committed_at, from_ns, to_ns,
            coalesce(lower(changed_ns), 0), coalesce(upper(changed_ns), 0)
        FROM marketdata.ledger WHERE feed = ANY(%s) AND committed_at > %s ORDER BY committed_at""",
        [list(feeds), after],
    )
    return [Commit(*row[:5], span=Span(*row[5:7]), changed=Span(*row[7:])) for row in rows]


def last_commit_of(
    connection: Connection, feeds: Sequence[str]
) -> tuple[datetime, datetime, datetime | None]:
    """The server's time, the latest commit, and the latest of these feeds."""
    query = """SELECT now(), committed_at, (
            SELECT max((SELECT max(committed_at) FROM marketdata.ledger WHERE feed = name))
            FROM unnest(%s::text[]) AS name)
        FROM marketdata.commit_clock"""
    [(now, latest, last)] = connection.execute(query, [list(feeds)]).fetchall()
    return now, latest, last


def first_removal(
    connection: Connection, selection: Selection, as_of: datetime
) -> tuple[str, str, datetime] | None:
    """The event, symbol and time of the first prune, drop or loss that took rows known at `as_of`."""
    return connection.execute(
        f"""SELECT event, symbol, committed_at FROM (
            SELECT * FROM {_ENTRIES} AND event IN ('prune', 'drop', 'loss') OFFSET 0) AS removal
        WHERE committed_at > %(as_of)s AND EXISTS (
            SELECT FROM marketdata.ledger AS load
            WHERE (load.feed, load.symbol) = (removal.feed, removal.symbol) AND load.committed_at <= %(as_of)s
                AND load.changed_ns && {_RANGE} * int8range(removal.from_ns, removal.to_ns))
        ORDER BY committed_at LIMIT 1""",
        _parameters(selection, as_of),
    ).fetchone()


def fetched_between(
    connection: Connection, feed: Feed, span: Span, start: datetime, end: datetime
) -> Selection | None:
    """The symbols and time of the rows in `span` that were fetched from `start` up to `end`."""
    [(symbols, *bounds)] = connection.execute(
        """SELECT array_agg(DISTINCT symbol), min(lower(changed_ns)), max(upper(changed_ns))
        FROM marketdata.ledger
        WHERE feed = %s AND fetched_at >= %s AND fetched_at < %s AND changed_ns && int8range(%s, %s)""",
        [feed.name, start, end, *span],
    ).fetchall()
    return Selection(feed, Span(*bounds), tuple(symbols)) if symbols else None


def retracted_between(
    connection: Connection, feed: Feed, span: Span, start: datetime, end: datetime
) -> list[Selection]:
    """Where in `span` the loads fetched from `start` up to `end` retracted each symbol's rows."""
    rows = connection.execute(
        """SELECT symbol, lower(piece), upper(piece) FROM (
            SELECT symbol, range_agg(changed_ns * int8range(%s, %s)) AS pieces FROM marketdata.ledger
            WHERE feed = %s AND fetched_at >= %s AND fetched_at < %s AND retracted > 0 GROUP BY symbol
        ) AS retracting, unnest(pieces) AS piece""",
        [*span, feed.name, start, end],
    )
    return [Selection(feed, Span(*bounds), (symbol,)) for symbol, *bounds in rows]


def ever_pruned(connection: Connection, feed: Feed) -> Spans:
    query = "SELECT DISTINCT from_ns, to_ns FROM marketdata.ledger WHERE feed = %s AND event = 'prune'"
    return union(Span(*row) for row in connection.execute(query, [feed.name]))


def other_loads(
    connection: Connection, feed: Feed, symbol: str, span: Span, fetched_at: int
) -> tuple[list[int], list[int]]:
    """Of the loads over `span`: those fetched after that time, and those of another provider."""
    [(later, foreign)] = connection.execute(
        """SELECT array_agg(id) FILTER (WHERE fetched_at > %s), array_agg(id) FILTER (WHERE provider <> %s)
        FROM marketdata.ledger WHERE feed = %s AND symbol = %s AND to_ns > %s AND from_ns < %s""",
        [to_datetime(fetched_at), feed.provider, feed.name, symbol, *span],
    ).fetchall()
    return later or [], foreign or []


def changed_since(connection: Connection, selection: Selection, as_of: datetime) -> dict[str, Spans]:
    """By symbol, the time in which later commits stored or retracted rows."""
    rows = connection.execute(
        f"""SELECT symbol, lower(piece), upper(piece) FROM (
            SELECT symbol, range_agg(changed_ns * {_RANGE}) AS pieces FROM {_ENTRIES}
            AND committed_at > %(as_of)s AND changed_ns && {_RANGE} GROUP BY symbol
        ) AS changing, unnest(pieces) AS piece""",
        _parameters(selection, as_of),
    )
    spans: dict[str, list[Span]] = defaultdict(list)
    for symbol, *bounds in rows:
        spans[symbol].append(Span(*bounds))
    return {symbol: union(each) for symbol, each in spans.items()}


def exclusions(connection: Connection, feed: Feed, symbol: str) -> list[int]:
    query = "SELECT id FROM marketdata.ledger WHERE feed = %s AND symbol = %s AND event = 'exclude'"
    return [load for (load,) in connection.execute(query, [feed.name, symbol])]


def later_loads(connection: Connection, selection: Selection, as_of: datetime) -> list[int]:
    """The loads whose rows and retractions were not yet known at `as_of`."""
    query = f"SELECT id FROM {_ENTRIES} AND committed_at > %(as_of)s AND changed_ns && {_RANGE}"
    return [load for (load,) in connection.execute(query, _parameters(selection, as_of))]


def revised_spans(connection: Connection, selection: Selection, as_of: datetime) -> Spans:
    """Outside these, every bar had one revision."""
    query = f"""SELECT lower(changed_ns), upper(changed_ns) FROM {_ENTRIES}
        AND committed_at <= %(as_of)s AND revised > 0 AND changed_ns && {_RANGE}"""
    return union(Span(*row) for row in connection.execute(query, _parameters(selection, as_of)))


def correcting_loads(connection: Connection, selection: Selection, as_of: datetime) -> dict[int, int]:
    """When each load that retracted or replaced rows was committed."""
    query = f"""SELECT id, marketdata.to_ns(committed_at) FROM {_ENTRIES}
        AND committed_at <= %(as_of)s AND revised + retracted > 0 AND changed_ns && {_RANGE}"""
    return dict(connection.execute(query, _parameters(selection, as_of)).fetchall())


def fewest_records(connection: Connection, selection: Selection, as_of: datetime) -> int:
    """A floor for the count of rows, with none of them read: the loads that lie wholly in the range."""
    # IS TRUE keeps the planner from reading the whole ledger in the order of its commits.
    query = f"""SELECT
        coalesce(sum(inserted) FILTER (WHERE changed_ns <@ {_RANGE}) - sum(retracted), 0)::bigint
        FROM {_ENTRIES} AND committed_at <= %(as_of)s AND changed_ns && {_RANGE} AND (committed_at > (
            SELECT coalesce(max(committed_at), '-infinity') FROM {_ENTRIES}
            AND event IN ('prune', 'drop') AND to_ns > %(start)s AND from_ns < %(end)s)
        ) IS TRUE"""
    return connection.execute(query, _parameters(selection, as_of)).fetchall()[0][0]


def stored_rows(connection: Connection) -> dict[str, int]:
    """By feed, those loaded since each symbol was last dropped. Some may have been pruned."""
    query = """SELECT feed, sum(inserted)::bigint FROM (
            SELECT feed, inserted,
                bool_or(event = 'drop') OVER (PARTITION BY feed, symbol ORDER BY committed_at DESC) AS gone
            FROM marketdata.ledger WHERE inserted > 0 OR event = 'drop'
        ) AS loads WHERE NOT gone GROUP BY feed"""
    return dict(connection.execute(query).fetchall())


def _parameters(selection: Selection, as_of: datetime) -> dict[str, object]:
    symbols = None if selection.symbols is None else list(selection.symbols)
    return {"feed": selection.feed.name, "symbols": symbols, "as_of": as_of, **selection.span._asdict()}
