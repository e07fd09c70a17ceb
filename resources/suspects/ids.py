"""Trade ids that are seen to run on by one, in a layout that does not promise it. A jump is then a gap."""

from collections.abc import Iterator

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.coverage.flags import Flag, Label
from resources.settings.model import Feed
from resources.suspects.cells import NO_ID, Cells, windows

_FEWEST_STEPS = 10
_ROUND = 100_000  # an id just past a multiple of this begins a new series, as 20240102000001 does


def id_flags(feed: Feed, calendar: Calendar, cells: Cells) -> Iterator[tuple[Label, Flag]]:
    if not len(cells) or (cells["last_id"] == NO_ID).all():
        return
    # Ids may be a little out of order, so cells whose ids interleave are taken together.
    lows, highs = cells["first_id"], cells["last_id"]
    interleaves = (lows[1:] > lows[:-1]) & (lows[1:] <= highs[:-1]) & (highs[1:] > highs[:-1])
    starts = np.flatnonzero(np.append(True, ~interleaves))
    lows, highs = lows[starts], np.maximum.reduceat(highs, starts)
    firsts, lasts = cells["first_ns"][starts], np.maximum.reduceat(cells["last_ns"], starts)
    counts, known = np.add.reduceat(cells["count"], starts), lows != NO_ID

    whole, holed = known & (highs - lows + 1 == counts), known & (highs - lows + 1 > counts)
    both = np.append(False, known[:-1] & known[1:])
    before = np.append(0, highs[:-1])
    follows = both & (lows == before + 1)
    new_day = np.diff(calendar.day_numbers(firsts), prepend=0) != 0
    jumps = both & (lows > before + 1) & ~(new_day & (lows % _ROUND <= 1))
    faults = (~whole).astype(np.int64) + jumps

    for chosen, window in windows(feed, calendar, firsts, np.arange(len(firsts))):
        steps, groups = counts[window].sum() - 1, window.stop - window.start
        dense = steps >= _FEWEST_STEPS and faults[window].sum() <= max(
            min(2, steps / 10), min(steps / 100, groups / 10)
        )
        if not (dense or feed.dense_ids):
            continue
        earlier = lasts[chosen - 1]
        # The time strictly between two trades that follow each other is whole, and so is the second's own.
        linked = np.column_stack([earlier + ~whole[chosen - 1], firsts[chosen] + whole[chosen]])[
            follows[chosen]
        ]
        inside = np.column_stack([firsts[chosen] + 1, lasts[chosen]])[whole[chosen]]
        yield from ((Label.ID_RUN, Flag(span)) for span in _joined(np.concatenate([linked, inside])))
        between = np.column_stack([earlier, firsts[chosen]])[jumps[chosen]]
        inside = np.column_stack([firsts[chosen], np.maximum(lasts, firsts + 1)[chosen]])[holed[chosen]]
        yield from ((Label.ID_JUMP, Flag(span)) for span in _joined(np.concatenate([between, inside])))


def _joined(pairs: Ints) -> Iterator[Span]:
    """Starts and ends that do not overlap, as spans that do not touch."""
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    starts, ends = np.sort(pairs[:, 0]), np.sort(pairs[:, 1])
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    return map(
        Span, np.append(starts[:1], starts[apart + 1]).tolist(), np.append(ends[apart], ends[-1:]).tolist()
    )
