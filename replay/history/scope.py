"""One feed's part in a frame or a plan: all that is known of it besides its rows.

The ledger gives one to the store and to a new plan, and a manifest gives it back to a plan's frames.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from replay.history.instruments import Instruments, Members, Naming
from replay.notes import GapNote, is_lacking
from resources.calendars.calendar import Calendar, Hours
from resources.core.intervals import Span
from resources.core.wording import counted
from resources.futures.rolls import Holding
from resources.settings.model import Feed
from resources.store.changes import Selection


@dataclass(frozen=True)
class Scope:
    feed: Feed
    load_calendar: Callable[[], Calendar]  # an exchange's takes a second, and many readings need none
    span: Span  # as it was asked for, with no bound where none was given
    bounds: Span  # the same, with the feed's own bound there
    reach: Span  # the records to read, which adjusting may need beyond the span
    symbols: Sequence[str]
    named: bool  # the symbols were asked for by name
    naming: Naming
    now: int
    due: int  # the records before this should be there
    gaps: Sequence[GapNote] = ()  # settled ones too, and for a frame those of its actions
    undue: Sequence[GapNote] = ()  # more that a bar may span, in time that is not yet owed
    members: Members | None = None  # only these symbols' records are kept and owed, and only then
    universe: Members | None = None  # when each was in the universe that was asked for
    series: Mapping[str, Sequence[Holding]] = field(default_factory=dict)  # the continuous ones that are read
    splits: pa.Table | None = None  # of actions whose amounts must be put on the basis of their prices
    action_types: tuple[str, ...] = ()  # of actions that come with prices: those that are left in them
    # By instrument, the `STEP`s that a plan keeps.
    pinned: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def calendar(self) -> Calendar:
        return self.load_calendar()

    @property
    def hours(self) -> Hours:
        return self.calendar.expected_hours(self.feed)

    @cached_property
    def instruments(self) -> Instruments:
        return Instruments(self.naming)

    @property
    def selection(self) -> Selection:
        """No symbols at all would stand for every one, so the empty name stands for none."""
        chosen = self.named or self.members is not None
        return Selection(self.feed, self.reach, (tuple(self.symbols) or ("",)) if chosen else None)

    @property
    def holes(self) -> list[GapNote]:
        """Every gap in its own records."""
        return [gap for gap in (*self.gaps, *self.undue) if gap["feed"] == self.feed.name]

    @cached_property
    def lacking(self) -> list[GapNote]:
        """The gaps for which a plan is refused."""
        return list(filter(is_lacking, self.gaps))

    @property
    def warning(self) -> str | None:
        if not self.lacking:
            return None
        first = "{symbol} from {from} to {to}: {reason}".format_map(self.lacking[0])
        if (feed := self.lacking[0]["feed"]) != self.feed.name:
            first += f", in {feed}"
        which = "It is" if len(self.lacking) == 1 else "The first is"
        return f"{self.feed.name} has {counted(len(self.lacking), 'gap')} in this range. {which} {first}."
