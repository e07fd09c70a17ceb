"""How one symbol's files bear on each other: which outranks which, and which replaces one that is gone."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span, Spans, intersect, subtract, union
from resources.store.file_index import NO_DAYS, FileDays

_PATCH_ROWS = 2


def contested_days(parts: Sequence[FileDays], reranked: Collection[str]) -> Ints:
    """Where files differ, the one of higher rank wins.

    So a change or a deletion can alter days that it did not touch, and they are loaded now, and not at some
    later reload.
    """
    moved = np.concatenate([NO_DAYS, *(part.days for part in parts if part.file.path in reranked)])
    present = np.concatenate([NO_DAYS, *(part.days for part in parts if part.sound)])
    moved, present = (days[days[:, 1] > 0] for days in (moved, present))
    days, versions = np.unique(np.unique(np.concatenate([moved, present]), axis=0)[:, 0], return_counts=True)
    return days[(versions > 1) & np.isin(days, moved[:, 0]) & np.isin(days, present[:, 0])]


def sharing_time(parts: Iterable[FileDays]) -> Callable[[FileDays], list[FileDays]]:
    """Finds those that overlap a given one. Thousands of files of a day each may be replaced at once."""
    parts = list(parts)
    starts, ends = np.array([part.span for part in parts], np.int64).reshape(-1, 2).T
    return lambda one: [
        parts[at]
        for at in np.flatnonzero(np.maximum(starts, one.span.start) < np.minimum(ends, one.span.end))
    ]


def rows_beside(gone: FileDays, others: Sequence[FileDays], calendar: Calendar) -> int:
    """Those that other files had in its span as it went. They were loaded with it, so cannot replace it.

    A later copy of it is no such file, since people save a new version before they delete the old.
    """
    separate = (part for part in others if part.sound and not _is_later_copy(part, gone))
    return round(sum(_rows_in(part, gone.span, calendar) for part in separate))


def replacements(parts: Sequence[FileDays], calendar: Calendar) -> Iterator[tuple[FileDays, Spans]]:
    """Each file that is gone and that others now replace, with the time for which they have come to speak."""
    present = sharing_time(part for part in parts if part.sound)
    for gone in parts:
        if not (gone.file.gone and gone.left_behind):
            continue
        heirs = [
            part for part in present(gone) if not _is_patch(part, gone) and _is_as_dense(part, gone, calendar)
        ]
        held = sum(_rows_in(part, gone.span, calendar) for part in heirs) - gone.beside
        taken = intersect(gone.left_behind, union(part.span for part in heirs))
        if taken and (gone.replaced or 2 * held > gone.rows):
            yield gone._replace(left_behind=subtract(gone.left_behind, taken), replaced=True), taken


def _is_later_copy(part: FileDays, gone: FileDays) -> bool:
    same = {*map(tuple, part.held.tolist())} & {*map(tuple, gone.held.tolist())}
    return part.file.arrived_ns > gone.file.arrived_ns and 2 * sum(rows for _, rows, _ in same) > gone.rows


def _is_patch(part: FileDays, gone: FileDays) -> bool:
    """A thinly traded symbol has as few rows in a whole new version, which the rest of its file shows."""
    return part.rows <= _PATCH_ROWS and part.file.records <= max(_PATCH_ROWS, gone.file.records / 2)


def _is_as_dense(part: FileDays, gone: FileDays, calendar: Calendar) -> bool:
    """A patch may span a long time, but it has few of the records in it."""
    shared = part.span.within(gone.span)
    return 2 * _rows_in(part, shared, calendar) > _rows_in(gone, shared, calendar)


def _rows_in(part: FileDays, span: Span, calendar: Calendar) -> float:
    """As if each day's rows were spread evenly over the time that the file spans on that day."""
    if part.span.within(span).empty:
        return 0
    days, rows = part.held[:, 0], part.held[:, 1]
    starts, ends = (np.clip(calendar.day_starts(edge), *part.span) for edge in (days, days + 1))
    inside = np.maximum(np.minimum(ends, span.end) - np.maximum(starts, span.start), 0)
    return float((rows * (inside / np.maximum(ends - starts, 1))).sum())
