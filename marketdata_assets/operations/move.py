"""Moving a feed's records from one store to the other. Wherever it is killed, the feed reads the same."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from marketdata_assets.operations.lake import lake_store
from resources.calendars.calendar import feed_calendar
from resources.core.errors import MarketdataError, UsageError
from resources.core.times import FOREVER
from resources.coverage.state import ALL_TIME
from resources.postgres.locks import Connection, LockTimeoutError, alone, limited_wait, lock_feed
from resources.postgres.partitions import remove_rows, shrink
from resources.settings.model import Feed, Settings, StoreName
from resources.store import ledger
from resources.store.backlog import forget_progress
from resources.store.feeds import meaning_problem, set_store, stored_feeds
from resources.store.parquet import catalogue
from resources.store.parquet.ownership import own_lake
from resources.store.parquet.store import ParquetStore
from resources.store.parquet.upkeep import UPKEEP, still_current, tidy


def move_feed(
    connection: Connection, settings: Settings, feed: Feed, to: StoreName, on_progress: Callable[[str], None]
) -> None:
    """`on_progress` is given a symbol whenever some of its rows have moved."""
    stored = stored_feeds(connection).get(feed.name)
    before = feed.model_copy(update={"store": stored.store if stored else to})
    if problem := meaning_problem(connection, before):
        raise UsageError(problem)
    if not os.access(settings.file, os.W_OK):
        raise UsageError(f"{settings.file} cannot be written, and the move must edit it.")
    store = lake_store(connection, settings, feed.model_copy(update={"store": to}))
    if before.store != to:
        own_lake(connection, store.lake)
        if to == "parquet":
            _begin_filing(store, before)
        else:
            _unfile(store, on_progress)
    if feed.store != to:
        _edit_setting(settings.file, feed.name, to)
    if stored and (to == "parquet" or feed.name in catalogue.feeds_with_files(connection)):
        tidy(store, ledger.now_ns(), on_progress)
        if to == "parquet":
            _give_disk_back(store)


def _begin_filing(store: ParquetStore, before: Feed) -> None:
    """The Parquet store reads rows that are still in PostgreSQL too, so the switch comes first."""
    connection, feed = store.connection, store.feed
    with limited_wait(connection, f"{feed.name} was not moved"), connection.transaction():
        lock_feed(connection, feed.name, exclusive=True)
        set_store(connection, feed)
        for symbol, state in ledger.read_coverage(connection, feed.name).items():
            if state.records:
                catalogue.add_waiting(
                    connection, feed.name, symbol, feed_calendar(feed).whole_days(state.records)
                )
        for fact in set(before.facts) - set(feed.facts):
            remove_rows(connection, f"dwd.{fact}", feed.name, None, ALL_TIME)
            forget_progress(connection, fact, feed.name)


def _unfile(store: ParquetStore, on_progress: Callable[[str], None]) -> None:
    connection, name = store.connection, store.feed.name
    with alone(connection, UPKEEP, name):
        for file in catalogue.current_files(connection, name):
            with still_current(store, file) as current:
                if current:
                    store.unfile(file)
            on_progress(file.symbol)
        with limited_wait(connection, f"{name} is not yet moved"), connection.transaction():
            lock_feed(connection, name, exclusive=True)
            for file in catalogue.current_files(connection, name):  # that were loaded meanwhile
                store.unfile(file)
            catalogue.end_waiting(connection, name, None, FOREVER)
            set_store(connection, store.feed.model_copy(update={"lake": None}))


def _give_disk_back(store: ParquetStore) -> None:
    facts = (f"dwd.{fact}" for fact in store.feed.kind.spec.facts if fact not in store.feed.facts)
    for table in (f"ods.{store.feed.kind}", *facts):
        with suppress(LockTimeoutError), limited_wait(store.connection, table):
            shrink(store.connection, table, store.feed.name)


def _edit_setting(file: Path, feed: str, to: StoreName) -> None:
    """The rest of the file stays as it is, and it is replaced in one step."""
    file = file.resolve()
    draft = file.with_name(f".{file.name}.new")
    try:
        document: Any = tomlkit.parse(file.read_bytes().decode("utf-8-sig"))
        document["feeds"][feed]["store"] = to
        draft.write_bytes(tomlkit.dumps(document).encode())
        shutil.copymode(file, draft)
        draft.replace(file)
    except OSError as error:
        raise MarketdataError(
            f'{file} cannot be written: {error.strerror}. Set store = "{to}" there.'
        ) from error
