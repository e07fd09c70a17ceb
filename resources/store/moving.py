"""Moving a feed's records from one store to the other. Wherever it is killed, the feed reads the same."""

from collections.abc import Callable
from contextlib import closing, suppress

from resources.calendars.calendar import feed_calendar
from resources.core.errors import TooManyDigitsError
from resources.core.times import FOREVER
from resources.coverage.state import ALL_TIME
from resources.postgres.locks import Connection, LockTimeoutError, alone, limited_wait, lock_feed
from resources.postgres.partitions import remove_rows, shrink
from resources.records.decimals import Scales
from resources.settings.model import Feed
from resources.store import ledger
from resources.store.backends import scan
from resources.store.backlog import forget_progress
from resources.store.changes import Selection
from resources.store.feeds import set_store
from resources.store.parquet import catalogue
from resources.store.parquet.encoding import USUAL_DIGITS
from resources.store.parquet.filing import Filing
from resources.store.parquet.ownership import own_lake
from resources.store.parquet.upkeep import UPKEEP, still_current, tidy
from resources.store.records import RecordQuery


def switch_store(
    connection: Connection,
    before: Feed,
    after: Feed,
    on_switch: Callable[[], None],
    on_progress: Callable[[str], None],
) -> None:
    """`on_switch` is called while no other reads the feed. `finish_move` does the rest."""
    filing = Filing(connection, after)
    if after.store == "parquet":
        _refuse_long_numbers(connection, before)
        own_lake(connection, filing.lake)
        _begin_filing(filing, before, on_switch)
    else:
        own_lake(connection, filing.lake)
        _unfile(filing, on_switch, on_progress)


def finish_move(connection: Connection, feed: Feed, on_progress: Callable[[str], None]) -> None:
    """It may be done again."""
    if feed.store == "parquet" or feed.name in catalogue.feeds_with_files(connection):
        tidy(Filing(connection, feed), ledger.now_ns(), on_progress)
    if feed.store == "parquet":
        facts = (f"dwd.{fact}" for fact in feed.kind.spec.facts if fact not in feed.facts)
        for table in (f"ods.{feed.kind}", *facts):
            with suppress(LockTimeoutError), limited_wait(connection, table):
                shrink(connection, table, feed.name)


def _refuse_long_numbers(connection: Connection, feed: Feed) -> None:
    way_out = (
        f"{feed.name} stays in PostgreSQL. Correct that record in its source, "
        "or retract it with `marketdata gaps exclude`, and move the feed again."
    )

    def check(symbols: tuple[str] | None) -> None:
        scales = Scales(way_out, USUAL_DIGITS)
        query = RecordQuery([Selection(feed, ALL_TIME, symbols)], ledger.latest_commit(connection))
        with closing(scan(connection, query)) as tables:
            for table in tables:
                scales.add(table)

    try:
        check(None)
    except TooManyDigitsError:  # symbols have files of their own, so each may still fit
        for symbol in ledger.stored_symbols(connection, feed.name):
            check((symbol,))


def _begin_filing(filing: Filing, before: Feed, on_switch: Callable[[], None]) -> None:
    """The Parquet store reads rows that are still in PostgreSQL too, so the switch comes first."""
    connection, feed = filing.connection, filing.feed
    with limited_wait(connection, f"{feed.name} was not moved"), connection.transaction():
        lock_feed(connection, feed.name, exclusive=True)
        set_store(connection, feed)
        for symbol, state in ledger.read_coverage(connection, feed.name).items():
            if state.records:
                days = feed_calendar(feed).whole_days(state.records)
                catalogue.add_waiting(connection, feed.name, {symbol: days})
        for fact in set(before.facts) - set(feed.facts):
            remove_rows(connection, f"dwd.{fact}", feed.name, None, ALL_TIME)
            forget_progress(connection, fact, feed.name)
        on_switch()


def _unfile(filing: Filing, on_switch: Callable[[], None], on_progress: Callable[[str], None]) -> None:
    connection, name = filing.connection, filing.feed.name
    with alone(connection, UPKEEP, name):
        for file in catalogue.current_files(connection, name):
            with still_current(filing, file) as current:
                if current:
                    filing.unfile(file)
            on_progress(file.symbol)
        with limited_wait(connection, f"{name} is not yet moved"), connection.transaction():
            lock_feed(connection, name, exclusive=True)
            for file in catalogue.current_files(connection, name):  # that were loaded meanwhile
                filing.unfile(file)
            catalogue.end_waiting(connection, name, None, FOREVER)
            set_store(connection, filing.feed.model_copy(update={"lake": None}))
            on_switch()
