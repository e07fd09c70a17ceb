"""What an asset's `completeness` check last said of each day."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from resources.core.intervals import DayRange, DayRanges, union

# What the verdict of a day that passes may begin with. Of these, only an accepted day is complete.
_PASSING = UNFINISHED, PRUNED, ACCEPTED = "unfinished", "pruned", "accepted"


@dataclass(frozen=True)
class Verdicts:
    checked: DayRanges = ()
    by_day: Mapping[int, str] = field(default_factory=dict)  # by number, but for those that are simply whole
    end: int | None = None  # just past the last day that the feed then had

    def days(self, *verdicts: str) -> DayRanges:
        """Those with one of these verdicts; with none given, those that fail."""
        return union(
            DayRange(day, day + 1)
            for day, verdict in self.by_day.items()
            if (verdict in verdicts if verdicts else not verdict.startswith(_PASSING))
        )
