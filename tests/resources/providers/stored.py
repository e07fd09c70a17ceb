"""Short ways to load the feed `f` and to read back what was stored."""

from marketdata_assets.loader import open_loader
from resources.core.times import format_time
from resources.coverage.gaps import feed_symbols
from resources.store.ledger import read_coverage


def load(project, *days, **options):
    failures = project.load("f", *days, **options).failures
    assert failures == [], failures


def failure(project, *days, **options):
    """The cause of the load's one failure."""
    [failed] = project.load("f", *days, **options).failures
    return failed.cause


def gaps(project, **options):
    """(from, to, reason), with times as short as `01-04T12:00`."""
    return [(start[5:16], end[5:16], reason) for _, start, end, reason, _ in project.gaps("f", **options)]


def count(project, kind="candles"):
    return project.value(f"SELECT count(*) FROM ods.{kind}")


def column(project, name, kind):
    return [
        value for [value] in project.sql(f"SELECT {name} FROM ods.{kind} ORDER BY time_ns, replay_sequence")
    ]


def ids(project):
    return [int(number) for number in column(project, "trade_id", "trades")]


def vouched(project):
    with project.database.connect() as connection:
        [coverage] = read_coverage(connection, "f").values()
    return [(format_time(start)[5:16], format_time(end)[5:16]) for start, end in coverage.vouched]


def actions(project):
    """Those that stand, as (ex-date, action, ratio or amount)."""
    query = """SELECT DISTINCT ON (ex_date, action) ex_date::text, action::text, coalesce(ratio, amount)
        FROM ods.actions ORDER BY ex_date, action, revision DESC"""
    return project.sql(query)


def load_together(project, name="f"):
    """All of a feed's symbols in one request to its loader, as a run asks for them."""
    settings = project.settings
    with open_loader(settings, project.database, feed := settings.feed(name)) as loader:
        loader.prepare()
        symbols = feed_symbols(feed, read_coverage(loader.connection, name))
        loader.load_all(dict.fromkeys(symbols, (loader.calendar.span_of(feed.start, feed.end),)))
        return loader.outcome
