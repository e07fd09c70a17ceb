"""What loads noticed about their records: odd values, repeats and conflicts, each with an example."""

from collections.abc import Collection, Sequence
from datetime import date, datetime
from typing import NamedTuple

from resources.core.intervals import DayRange, Span
from resources.coverage.findings import REPEATED, RETRACTIONS, SILENCE, Finding
from resources.postgres.locks import Connection
from resources.postgres.statements import day_ranges, json_rows


class Found(NamedTuple):
    """What one load found in `span`, and the days that it saw again."""

    symbol: str
    load_id: int
    findings: Sequence[Finding]
    span: Span = Span(0, 0)
    days: Sequence[tuple[date, date]] = ()


def replace_findings(connection: Connection, feed: str, loads: Sequence[Found]) -> None:
    """Each load, of a symbol of its own, supersedes what was found on its days. Retractions stay."""
    if again := [load for load in loads if load.days]:
        seen = (
            {"symbol": load.symbol, "id": load.load_id, "days": day_ranges(load.days)}
            | {"from_ns": load.span.start, "to_ns": load.span.end}
            for load in again
        )
        connection.execute(
            """UPDATE marketdata.findings SET superseded_by = seen.id
            FROM json_to_recordset(%s)
                AS seen (symbol text, id bigint, days datemultirange, from_ns bigint, to_ns bigint)
            WHERE feed = %s AND findings.symbol = ANY(%s) AND findings.symbol = seen.symbol
                AND superseded_by IS NULL AND first_ns >= from_ns AND last_ns < to_ns
                AND trading_day <@ days AND finding <> ALL(%s)""",
            [json_rows(seen), feed, [load.symbol for load in again], list(RETRACTIONS)],
        )
    if rows := [
        finding._asdict() | {"load_id": load.load_id, "feed": feed, "symbol": load.symbol}
        for load in loads
        for finding in load.findings
    ]:
        connection.execute(
            """INSERT INTO marketdata.findings
            SELECT * FROM json_populate_recordset(NULL::marketdata.findings, %s)""",
            [json_rows(rows)],
        )


def finding_totals(connection: Connection, feed: str, symbols: Collection[str], span: Span) -> dict[str, int]:
    """The count of each kind that stands now, without silences and retractions, which are no faults."""
    rows = connection.execute(
        """SELECT finding, sum(count)::bigint FROM marketdata.findings
        WHERE feed = %s AND symbol = ANY(%s) AND superseded_by IS NULL AND finding <> ALL(%s)
            AND last_ns >= %s AND first_ns < %s
        GROUP BY finding ORDER BY finding""",
        [feed, list(symbols), [SILENCE, *RETRACTIONS], *span],
    )
    return dict(rows.fetchall())


def findings_on(connection: Connection, feed: str, symbols: Collection[str], days: DayRange) -> list[Finding]:
    """Those that stand now, the highest counts first."""
    rows = connection.execute(
        """SELECT finding, trading_day, count, first_ns, last_ns, example, symbol FROM marketdata.findings
        WHERE feed = %s AND symbol = ANY(%s) AND superseded_by IS NULL AND trading_day BETWEEN %s AND %s
        ORDER BY count DESC, first_ns, symbol""",
        [feed, list(symbols), days.first, days.last],
    )
    return [Finding(*row) for row in rows]


def standing(connection: Connection, feed: str, symbol: str, names: Collection[str]) -> list[Finding]:
    rows = connection.execute(
        """SELECT finding, trading_day, count, first_ns, last_ns, example, symbol FROM marketdata.findings
        WHERE feed = %s AND symbol = %s AND superseded_by IS NULL AND finding = ANY(%s)""",
        [feed, symbol, list(names)],
    )
    return [Finding(*row) for row in rows]


def findings_as_of(connection: Connection, feed: str, span: Span, as_of: datetime) -> list[Finding]:
    """Those in `span` that stood at `as_of`, without silences."""
    rows = connection.execute(
        """SELECT finding, trading_day, count, first_ns, last_ns, example, findings.symbol
        FROM marketdata.findings
        JOIN marketdata.ledger AS found ON found.id = load_id
        LEFT JOIN marketdata.ledger AS superseded ON superseded.id = superseded_by
        WHERE findings.feed = %s AND finding <> %s AND last_ns >= %s AND first_ns < %s
            AND found.committed_at <= %s AND coalesce(superseded.committed_at > %s, true)
        ORDER BY findings.symbol, first_ns, finding""",
        [feed, SILENCE, *span, as_of, as_of],
    )
    return [Finding(*row) for row in rows]


def days_with_repeats(connection: Connection, feed: str, first: date, last: date) -> set[date]:
    rows = connection.execute(
        """SELECT DISTINCT trading_day FROM marketdata.findings
        WHERE feed = %s AND finding = %s AND superseded_by IS NULL AND trading_day BETWEEN %s AND %s""",
        [feed, REPEATED, first, last],
    )
    return {day for (day,) in rows}


def forget_findings(connection: Connection, feed: str, until: date) -> None:
    connection.execute("DELETE FROM marketdata.findings WHERE feed = %s AND trading_day <= %s", [feed, until])
    connection.execute("DELETE FROM marketdata.minutes WHERE feed = %s AND trading_day <= %s", [feed, until])
