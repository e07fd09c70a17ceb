"""Records that an earlier release stored. Each symbol's are brought up to date once, before its next load."""

from marketdata_assets.ingest.amend.amendments import record_review, stored_parts
from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.fetch.request import Fetcher
from marketdata_assets.upgrade.late_closes import mend_late_closes
from marketdata_assets.upgrade.old_faults import has_conditions, old_faults, round_lots
from marketdata_assets.upgrade.old_files import bring_files_up_to_date
from marketdata_assets.upgrade.second_clocks import add_second_clocks
from resources.core.intervals import Span
from resources.coverage.state import Coverage
from resources.kinds import Kind
from resources.postgres.locks import lock
from resources.records.bar_times import bells, on_the_bell
from resources.store.backlog import forget_progress
from resources.store.minutes import read_minutes
from resources.suspects.rollups import by_minute


def upgrade_records(committer: Committer, fetcher: Fetcher, symbol: str, state: Coverage) -> None:
    """Call it before the symbol is judged by the present rules. Until it has been, this starts again."""
    if not state.rules:
        _from_0_1(committer, fetcher, symbol, state)
    elif state.rules.startswith(("1 ", "outdated")):
        _from_0_2(committer, symbol, state)
    elif committer.feed.closed:  # a new pause is a new bell
        _merge_bells_again(committer, symbol, state)


def _from_0_1(committer: Committer, fetcher: Fetcher, symbol: str, state: Coverage) -> None:
    """It kept no minutes, and only one of a tick's two times."""
    feed = committer.feed
    has_clocks = feed.from_files and feed.kind.spec.clocks
    for part in stored_parts(committer, state):
        if has_clocks:
            add_second_clocks(committer, fetcher, symbol, part)
        _recount(committer, symbol, part)
    if has_clocks:
        forget_progress(committer.connection, feed.kind.spec.facts[0], feed.name)
    record_review(committer, symbol, old_faults(committer, symbol, state))
    _from_either(committer, symbol, state)


def _from_0_2(committer: Committer, symbol: str, state: Coverage) -> None:
    """Its minutes took no notice of sale conditions, or of the flaws of short bars."""
    if (committer.feed.on_grid and by_minute(committer.feed)) or has_conditions(committer):
        for part in stored_parts(committer, state):
            _recount(committer, symbol, part)
    _from_either(committer, symbol, state)


def _from_either(committer: Committer, symbol: str, state: Coverage) -> None:
    feed = committer.feed
    mend_late_closes(committer, symbol, state)
    _merge_bells_again(committer, symbol, state)
    if (feed.provider, feed.kind) == ("alpaca", Kind.QUOTES):
        record_review(committer, symbol, round_lots(committer, state))
    if feed.from_files:
        bring_files_up_to_date(committer, symbol, state)


def _recount(committer: Committer, symbol: str, part: Span) -> None:
    with committer.transaction([symbol]) as transaction:
        transaction.reviewer(symbol).recount(part)


def _merge_bells_again(committer: Committer, symbol: str, state: Coverage) -> None:
    """A trade on the bell used to begin a minute of `fact_bar`, and now ends the one before."""
    connection, feed, calendar = committer.connection, committer.feed, committer.calendar
    if "fact_bar" not in feed.facts or not len(bells(calendar)):
        return
    for part in stored_parts(committer, state):
        firsts = read_minutes(connection, feed.name, symbol, calendar, part)["first_ns"]
        if rung := firsts[on_the_bell(calendar, firsts)].tolist():
            with connection.transaction():
                lock(connection, "merge", "fact_bar")
                query = "DELETE FROM dwd.fact_bar WHERE feed = %s AND symbol = %s AND time_ns = ANY(%s)"
                connection.execute(query, [feed.name, symbol, rung])
                forget_progress(connection, "fact_bar", feed.name)
