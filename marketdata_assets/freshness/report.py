"""Reading a feed's picture from the ledger. Nothing here looks at the records themselves."""

from marketdata_assets.freshness.picture import Picture
from resources.calendars import feed_calendar
from resources.coverage.gaps import Gap, feed_span, feed_symbols, join_gaps, quiet_gaps
from resources.intervals import Span
from resources.postgres.feeds import meaning_problem
from resources.postgres.file_index import read_survey
from resources.postgres.findings import finding_totals
from resources.postgres.ledger import now_ns, read_coverage, read_present
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings


def read_picture(connection: Connection, settings: Settings, feed: Feed, now: int | None = None) -> Picture:
    calendar, coverage = feed_calendar(feed), read_coverage(connection, feed.name)
    findings = finding_totals(connection, feed.name, feed_symbols(feed, coverage), feed_span(feed, calendar))
    survey = read_survey(connection, feed.name) if feed.provider == "files" else None
    problems = (*filter(None, [meaning_problem(connection, feed)]), *(survey.problems if survey else ()))
    return Picture(
        feed, calendar, coverage, now or now_ns(), settings.backfill, findings, problems, bool(survey)
    )


def read_quiet(connection: Connection, picture: Picture, span: Span) -> list[Gap]:
    """The `no_trades` gaps, which can be so many that they are read only when wanted."""
    feed, span = picture.feed, span.within(picture.window)
    if span.empty or (feed.step and not feed.sparse):
        return []
    return [
        gap
        for symbol in picture.symbols
        if (state := picture.coverage.get(symbol))
        for gap in join_gaps(
            quiet_gaps(symbol, state, read_present(connection, feed.name, symbol, span), picture.hours, span),
            picture.hours,
        )
    ]
