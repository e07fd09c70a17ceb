"""Examining a project, with what to do about each finding. Unlike `status`, it reads the rows themselves."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from dwd_assets.sources import is_enabled
from marketdata_assets.freshness.decision import Status, as_line
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.operations.liveness import daemon_problem, sensors_are_ticking, should_run
from marketdata_assets.operations.orphans import count_orphans
from marketdata_assets.upgrade.settings import load_settings
from resources.calendars.calendar import feed_calendar
from resources.core.errors import MarketdataError, ProviderError
from resources.core.intervals import Span, clip, union
from resources.core.times import DAY, FOREVER, day_from_number
from resources.core.wording import counted, listing
from resources.coverage.gaps import feed_span
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.postgres.migrate import schema_version
from resources.settings.model import Feed, Settings
from resources.store import ledger
from resources.store.backends import record_store
from resources.store.backlog import read_backlog
from resources.store.feeds import meaning_problem, stored_feeds
from resources.store.lake import LakeError, check_files, give_up_lake

OK, NOTE, PROBLEM = "ok", "note", "problem"


@dataclass(frozen=True)
class Diagnosis:
    level: str
    subject: str
    text: str
    exit_status: int = 0


def _problem(subject: str, text: object, exit_status: int = MarketdataError.exit_status) -> Diagnosis:
    return Diagnosis(PROBLEM, subject, str(text), exit_status)


def examine(*, lake_lost: bool = False) -> Iterator[Diagnosis]:
    subject = "settings"
    try:
        settings = load_settings()
        yield Diagnosis(OK, subject, f"{settings.file} has {counted(len(settings.feeds), 'feed')}")
        subject, database = "database", Database.at(settings.home)
        with database.connect() as connection:
            where = f"private, in {database.server.data}" if database.server else "at MARKETDATA_DATABASE_URL"
            yield Diagnosis(OK, subject, f"PostgreSQL {connection.info.server_version // 10_000}, {where}")
            yield Diagnosis(OK, "migrations", f"format {schema_version(connection)}, the newest")
            yield _disk(settings, database)
            yield _daemon(settings, connection)
            if lake_lost:
                give_up_lake(connection, settings)
            for name, feed in stored_feeds(connection).items():
                yield from _files(connection, settings, feed)
                yield from _ledger(connection, feed)
                if name not in settings.feeds and ledger.read_coverage(connection, name):
                    yield Diagnosis(
                        NOTE,
                        name,
                        f"it has left the settings and keeps its data. `marketdata drop {name}` removes it",
                    )
            for feed in settings.feeds.values():
                yield from _feed(connection, settings, feed)
    except MarketdataError as error:
        yield _problem(subject, error, error.exit_status)


def _disk(settings: Settings, database: Database) -> Diagnosis:
    disk = database.server.data if database.server else settings.folder
    free, least = shutil.disk_usage(disk).free, settings.storage.min_free
    text = f"{free / 1e9:,.1f} GB is free at {disk}"
    if free < least:
        return _problem(
            "disk",
            f"{text}, under min_free, so loads have stopped. Free some space, or run `marketdata prune`",
        )
    if not database.server:
        text += ". The database server's own disk cannot be seen from here"
    return Diagnosis(OK, "disk", text)


def _daemon(settings: Settings, connection: Connection) -> Diagnosis:
    if problem := daemon_problem(connection, settings):
        return _problem("daemon", problem)
    if sensors_are_ticking(connection, settings.home):
        return Diagnosis(OK, "daemon", "its sensors are running")
    if should_run(settings.home):
        return Diagnosis(NOTE, "daemon", "`marketdata up` is running, and no sensor has run yet")
    return Diagnosis(
        NOTE,
        "daemon",
        "it is not running, so nothing loads by itself. Run `marketdata up`, or `marketdata sync`",
    )


def _files(connection: Connection, settings: Settings, feed: Feed) -> Iterator[Diagnosis]:
    subject = f"files of {feed.name}"
    try:
        checked = check_files(connection, settings, feed)
    except (LakeError, ProviderError) as error:
        yield _problem(subject, error)
        return
    if not checked:
        return
    for file, problem in checked.lost:
        first, last = feed_calendar(feed).days_of(file.span)
        yield _problem(
            subject,
            f"{file.name}.parquet {problem}, so {file.symbol} now has a gap from {first} to {last}. "
            f"Run `marketdata sync {feed.name}` to fill it, or restore a backup",
        )
    if not checked.lost:
        yield Diagnosis(OK, subject, f"each of {checked.sound:,} is as it was written")


def _ledger(connection: Connection, feed: Feed) -> Iterator[Diagnosis]:
    subject, calendar = f"ledger of {feed.name}", feed_calendar(feed)
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        hours = calendar.expected_hours(feed)
        trading = union(map(Span, hours.opens.tolist(), hours.closes.tolist()))
        try:
            miscounts = record_store(connection, feed).miscounts(trading)
        except LakeError as error:
            yield _problem(subject, f"its rows cannot be counted. {error}")
            return
        summary = ledger.read_coverage(connection, feed.name)
        replayed = ledger.replay_ledger(connection, feed.name, summary)
    for symbol, span, recorded, stored, _ in miscounts[:10]:
        first, last = calendar.days_of(span)
        yield _problem(
            subject,
            f"a load of {symbol} stored {recorded:,} rows, and {stored:,} are there, so something else "
            f"changed the table. Run `marketdata sync {feed.name} --refetch --from {first} "
            f"--to {last + timedelta(days=1)}`, or restore a backup",
        )
    if len(miscounts) > 10:
        yield _problem(subject, f"{len(miscounts) - 10:,} more loads are like that")
    if differing := [symbol for symbol in summary if summary[symbol] != replayed.get(symbol)]:
        ledger.rebuild_coverage(connection, feed.name, differing)
        yield Diagnosis(NOTE, subject, f"the coverage of {listing(differing)} was rebuilt from its entries")
    if not miscounts:
        yield Diagnosis(OK, subject, "it agrees with the rows")


def _feed(connection: Connection, settings: Settings, feed: Feed) -> Iterator[Diagnosis]:
    if problem := meaning_problem(connection, feed):
        yield _problem("settings", problem, 2)
        return
    state = read_feed_state(connection, settings, feed)
    if error := state.observation.error:
        way_out = f"When that is mended, run `marketdata sync {feed.name}`"
        yield _problem(feed.name, f"{error.rstrip('.')}. {way_out}")
    elif state.decision.status is Status.STALE:
        way_out = (
            "`marketdata sync` asks again"
            if state.decision.retry
            else "`marketdata gaps accept` records a real hole"
        )
        yield _problem(
            feed.name, f"{as_line(state.decision)}. `marketdata gaps` lists the holes; {way_out}", 1
        )
    if state.calendar_notice:
        yield Diagnosis(NOTE, feed.name, state.calendar_notice)
    if notice := state.recorder.notice(feed, state.now):
        yield Diagnosis(NOTE, feed.name, notice)
    if feed.from_files and (orphans := count_orphans(connection, feed)):
        kept = f"it keeps {counted(orphans, 'record')} that no file holds any longer"
        yield Diagnosis(NOTE, feed.name, f"{kept}. If they are wrong, `marketdata gaps retract` removes them")
    days = state.calendar.day_range(feed_span(feed, state.calendar).within(Span(-FOREVER, state.now + DAY)))
    for fact in feed.facts:
        backlog = read_backlog(connection, fact, feed.name, 0) if is_enabled(settings, fact) else None
        if backlog and (unmerged := clip(backlog.days, days)):
            waiting = f"{fact} has loads to merge, from {day_from_number(unmerged[0].start)} on"
            yield Diagnosis(
                NOTE, feed.name, f"{waiting}. `marketdata sync` merges them, or shows why it cannot"
            )
