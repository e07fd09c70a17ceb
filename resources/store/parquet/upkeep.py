"""What follows a commit: filing the days that are over, and making the folders agree with the catalogue.

Each step can be killed and done again. Call them outside any transaction.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.postgres.locks import alone, lock_symbol, try_lock
from resources.store.parquet import catalogue
from resources.store.parquet.catalogue import LakeFile
from resources.store.parquet.filing import ROWS_IN_PIECES, ROWS_PER_FILE, Filing
from resources.store.parquet.ownership import own_lake

UPKEEP = "lake upkeep"  # a feed's lock, for whoever moves its rows or files about
_MANY_PIECES = 40


def tidy(filing: Filing, now: int, on_progress: Callable[[str], None] = lambda symbol: None) -> None:
    """A symbol whose rows no file can hold is refused last, so that it holds up no other."""
    connection, feed, refusal = filing.connection, filing.feed, None
    own_lake(connection, filing.lake)
    with alone(connection, UPKEEP, feed.name):
        if feed.store == "parquet":
            for symbol in catalogue.waiting_spans(connection, feed.name):
                try:
                    while _file_finished_days(filing, symbol, now):
                        on_progress(symbol)
                except ProviderError as error:
                    refusal = error
            _join_pieces(filing, now)
            _share_digits(filing)
        _publish(filing)
    _sweep(filing)
    if refusal:
        raise refusal


def tidy_if_changed(filing: Filing, now: int) -> None:
    """It leaves the lake alone, and so any rubbish in it, unless the catalogue shows something to do."""
    connection, feed = filing.connection, filing.feed.name
    _join_pieces(filing, now)
    if catalogue.waiting_spans(connection, feed) or catalogue.is_untidy(connection, feed):
        tidy(filing, now)


def _sweep(filing: Filing) -> None:
    """Delete retired files, and a crash's leavings, unless a reader or a writer is at work."""
    connection, feed = filing.connection, filing.feed.name
    # Listed first: once the lock is free, whoever wrote one of these has committed or failed.
    names = filing.lake.private_names(feed)
    with connection.transaction():
        if not try_lock(connection, "lake files", feed):
            return
        unseen = catalogue.unseen_files(connection, feed)
        names -= {file.name for file in catalogue.all_files(connection, feed)}
    for name in {*names, *(file.name for file in unseen)}:
        filing.lake.delete(feed, name)
    # Last, since a feed that has left the lake is swept only while the catalogue has some file of it.
    catalogue.forget(connection, unseen)


@contextmanager
def still_current(filing: Filing, file: LakeFile) -> Iterator[bool]:
    """A transaction in which no other changes the file's symbol, and whether none has replaced the file."""
    with filing.connection.transaction():
        lock_symbol(filing.connection, file.feed, file.symbol)
        yield file in filing.files([file.symbol], file.span)


def _file_finished_days(filing: Filing, symbol: str, now: int) -> bool:
    """Some of them, and whether there were any."""
    connection, feed = filing.connection, filing.feed
    with connection.transaction():
        lock_symbol(connection, feed.name, symbol)
        waiting = catalogue.waiting_spans(connection, feed.name, symbol).get(symbol, Span(0, 0))
        if (over := waiting.within(Span(waiting.start, filing.finished_until(now)))).empty:
            return False
        some = Span(over.start, filing.table.end_of_first(symbol, over, ROWS_PER_FILE))
        filing.refile(symbol, some)
        catalogue.end_waiting(connection, feed.name, [symbol], some.end)
    return True


def _join_pieces(filing: Filing, now: int) -> None:
    connection, feed, over = filing.connection, filing.feed.name, filing.finished_until(now)
    for symbol in catalogue.with_pieces_to_join(
        connection, feed, before=over, rows=ROWS_IN_PIECES, count=_MANY_PIECES
    ):
        own_lake(connection, filing.lake)
        with connection.transaction():
            lock_symbol(connection, feed, symbol)
            filing.join_pieces(symbol, now)


def _share_digits(filing: Filing) -> None:
    """Over files of different scales DuckDB rounds in silence, and Polars refuses them."""
    connection, feed = filing.connection, filing.feed.name
    shared = catalogue.shared_digits(connection, feed)
    for file in catalogue.current_files(connection, feed, pieces=False):
        if not file.has(shared):
            with still_current(filing, file) as current:
                if current:
                    filing.give_digits(file, shared)


def _publish(filing: Filing) -> None:
    """The old go before the new come, so a direct reader never sees a record twice, or two scales."""
    files = catalogue.all_files(filing.connection, filing.feed.name)
    shared = catalogue.shared_digits(filing.connection, filing.feed.name)
    if filing.feed.store == "parquet" and any(file.lags(shared) for file in files if not file.retired):
        return  # a load has just widened them again, and tidies when it ends
    # Also one that is not marked as published, since a crash may have come between the move and the mark.
    retired = [file for file in files if file.retired]
    filing.lake.withdraw(retired)
    catalogue.mark_published(filing.connection, retired, False)
    drafts = [file for file in files if not (file.retired or file.published)]
    filing.lake.publish(drafts)
    catalogue.mark_published(filing.connection, drafts, True)
