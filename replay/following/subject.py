"""What is followed: the feeds with their actions, their instruments, and the gaps to warn of."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime

from replay.errors import IncompleteDataWarning
from replay.history.gaps import calendar_over
from replay.history.ledger import Ledger
from replay.history.scope import Scope
from replay.history.selection import after_any_move, feed_of_series, find_feed, select
from replay.notes import GapNote, span_of
from replay.plans.build import with_actions
from resources.core.errors import UsageError
from resources.core.times import FOREVER
from resources.coverage.entries import Event
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.changes import Commit
from resources.store.ledger import now_ns

_REFRESH_SECONDS = 5


class Subject:
    def __init__(
        self,
        settings: Settings,
        names: Sequence[str],
        start: date | int | None,
        symbols: Sequence[str] | None,
    ) -> None:
        self.settings, self.names, self.start, self._symbols = settings, names, start, symbols
        self.scopes: list[Scope] = []
        self._gaps_since = now_ns() if start is None else -FOREVER
        self._gaps_seen: set[tuple[str, str, str]] = set()
        self._new_gaps: list[GapNote] = []
        self._next_refresh, self._has_changed = 0.0, False

    @property
    def needs_refresh(self) -> bool:
        return self._has_changed and time.monotonic() >= self._next_refresh

    def refresh(self, connection: Connection, commit: datetime) -> None:
        """It reads every symbol's coverage, so it is given no more than a twentieth of the time."""
        began, settings = time.monotonic(), self.settings
        for name in self.names:
            if feed_of_series(connection, settings, name):
                raise UsageError(f"{name} is a continuous series, which cannot be followed. Follow its feed.")
        ledger = Ledger(connection, settings, commit, now_ns())
        feeds = [find_feed(connection, settings, name) for name in self.names]
        linked = {actions.name: actions for actions in filter(None, map(ledger.actions_feed, feeds))}
        own = {name: self._scope(ledger, name) for name in self.names if name not in linked}
        self.scopes = with_actions(ledger, own, linked)
        for gap in (gap for scope in self.scopes for gap in scope.lacking):
            key = gap["feed"], gap["symbol"], gap["from"]
            if key not in self._gaps_seen and span_of(gap).end > self._gaps_since:
                self._gaps_seen.add(key)
                self._new_gaps.append(gap)
        self._has_changed = False
        self._next_refresh = time.monotonic() + max(_REFRESH_SECONDS, 20 * (time.monotonic() - began))

    def _scope(self, ledger: Ledger, name: str) -> Scope:
        asked = select(ledger.connection, self.settings, name, self.start, None, self._symbols)
        moments = [] if self.start is None else [self.start]
        return ledger.scope(asked, calendar_over(asked.feed, *moments, until=ledger.now), None)

    def among(self, connection: Connection, commits: Sequence[Commit], latest: datetime) -> list[Commit]:
        """Those of the symbols that are followed, once the scopes are fit to read them."""
        self._has_changed = True
        if self.needs_refresh or self._alter_names(commits):
            self.refresh(connection, latest)
        self.scopes = [
            replace(s, feed=after_any_move(connection, self.settings, s.feed)) for s in self.scopes
        ]
        chosen = {scope.feed.name: set(scope.selection.symbols or ()) for scope in self.scopes}
        return [each for each in commits if not chosen[each.feed] or each.symbol in chosen[each.feed]]

    def _alter_names(self, commits: Sequence[Commit]) -> bool:
        """A listing may rename an instrument, and a new symbol of a feed of prices brings its actions."""
        known = {s.feed.name: set(s.symbols) for s in self.scopes if s.feed.actions and not s.named}
        has_new = any(each.symbol not in known[each.feed] for each in commits if each.feed in known)
        return has_new or any(each.event in (Event.LISTING, Event.CATALOG) for each in commits)

    def warn_of_gaps(self, stacklevel: int) -> None:
        """Once for each."""
        new, self._new_gaps = self._new_gaps, []
        if new:
            first = "{feed} has a gap in what is followed: {symbol} from {from} to {to}, {reason}."
            more = f" There are {len(new) - 1:,} more." if len(new) > 1 else ""
            said = f"{first.format_map(new[0])}{more} store.gaps() lists them."
            warnings.warn(said, IncompleteDataWarning, stacklevel=stacklevel + 1)
