"""What follows a live feed's commits, in threads that hold none up: repair, review and tidying."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.ingest.amend.amendments import record_review
from marketdata_assets.loader import Loader, connected_loader
from marketdata_assets.operations.alerts import send_alerts
from marketdata_assets.scheduling.work import RetryMode, is_wanted
from resources.core.intervals import Span, Spans, subtract, union
from resources.core.redaction import redacted
from resources.core.times import DAY, HOUR, SECOND
from resources.coverage.entries import Entry, Event
from resources.coverage.gap_rules import find_gaps
from resources.coverage.gaps import Gap
from resources.postgres.database import Database
from resources.settings.model import Feed, Settings
from resources.store.backends import record_store
from resources.store.ledger import now_ns, read_coverage

_REPAIR_SECONDS, _TIDY_SECONDS, _REVIEW_SECONDS = 1, 10, 120
_REACH = 2 * DAY  # older gaps are history, which `sync` and the sensors load
_FIRST_WAIT = 2 * SECOND
_NEAR = 30 * SECOND  # holes so close are asked for together, as each costs several requests


class Upkeep:
    def __init__(
        self, settings: Settings, database: Database, feed: Feed, say: Callable[[str], None]
    ) -> None:
        self._settings, self._database, self._feed, self._say = settings, database, feed, say
        self._reviewed_at: dict[str, float] = {}

    def keep_repairing(self, stopping: threading.Event) -> None:
        self._repeat(self.repair, _REPAIR_SECONDS, stopping)

    def keep_tidying(self, stopping: threading.Event) -> None:
        self._repeat(self.tidy, _TIDY_SECONDS, stopping)

    def _repeat(self, chore: Callable[[Loader], None], seconds: float, stopping: threading.Event) -> None:
        """A failure is said once, and the chore goes on with a new connection."""
        said = False
        while not stopping.wait(seconds):
            try:
                with connected_loader(self._settings, self._database, self._feed) as loader:
                    while not stopping.is_set():
                        chore(loader)
                        said = False
                        stopping.wait(seconds)
            except Exception as error:
                if not said:
                    self._say(redacted(f"It cannot {chore.__name__} now: {error}"))
                said = True

    def repair(self, loader: Loader) -> None:
        """Asks for the holes behind the stream at once, since `delay` is for time that may yet be filled."""
        provider = loader.provider
        if self._feed.only_recorded or provider.defaults(provider.feed).delay > HOUR:
            return
        if not (holes := dict(self._holes(loader))):
            return
        # A new one, since a provider gives up on a host for as long as it lives.
        with connected_loader(self._settings, self._database, self._feed) as asking:
            asking.committer = replace(asking.committer, feed=self._feed.model_copy(update={"delay": 0}))
            asking.load_all(holes)
        if failure := next(iter(asking.outcome.failures), None):
            self._say(f"A break in {failure.symbol} could not be repaired yet: {failure.cause}")

    def _holes(self, loader: Loader) -> Iterator[tuple[str, Spans]]:
        policy = self._settings.backfill.model_copy(update={"first_wait": _FIRST_WAIT})
        for symbol, state in read_coverage(loader.connection, self._feed.name).items():
            if not (state.streamed and state.held and state.records):
                continue
            behind = Span(max(state.held[0].start, state.passed_until - _REACH), state.passed_until)
            if not subtract([behind], state.whole):
                continue
            alone = self._feed.model_copy(update={"symbols": (symbol,)})
            gaps = find_gaps(alone, loader.calendar, {symbol: state}, behind, policy)
            if due := union(gap.span for gap in gaps if _is_due(gap, state.records)):
                between = (Span(one.end, other.start) for one, other in pairwise(due))
                yield symbol, union(due, (span for span in between if span.end - span.start < _NEAR))

    def tidy(self, loader: Loader) -> None:
        self.review(loader, _REVIEW_SECONDS)
        record_store(loader.connection, self._feed).tidy(now_ns())
        send_alerts(
            loader.connection, read_feed_state(loader.connection, self._settings, self._feed), self._say
        )

    def review(self, loader: Loader, seconds: float) -> None:
        """The symbols take turns, so that each is judged about that often."""
        coverage = read_coverage(loader.connection, self._feed.name)
        waiting = sorted((s for s, state in coverage.items() if state.unjudged), key=self._last_review)
        share = -(-len(coverage) * _TIDY_SECONDS // seconds) if seconds else len(coverage)
        for symbol in waiting[: int(share)]:
            if time.monotonic() - self._last_review(symbol) >= seconds:
                record_review(loader.committer, symbol, Entry(Event.REVIEW, Span(0, 0), now_ns()))
                self._reviewed_at[symbol] = time.monotonic()

    def _last_review(self, symbol: str) -> float:
        return self._reviewed_at.get(symbol, -_REVIEW_SECONDS)


def _is_due(gap: Gap, records: Span) -> bool:
    """REST proves a quiet end only by a later record, so asking again at once would exhaust it."""
    is_quiet_end = gap.attempts and gap.span.start >= records.end - 1
    return not is_quiet_end and is_wanted(gap, RetryMode.DUE, now_ns())
