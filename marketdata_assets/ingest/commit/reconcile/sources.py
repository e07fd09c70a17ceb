"""One trade is one record, however many of a load's sources give it."""

from typing import NamedTuple

import numpy as np

from marketdata_assets.ingest.commit.reconcile.changes import Comparison
from marketdata_assets.ingest.commit.reconcile.doubles import all_twice, said_again
from marketdata_assets.ingest.commit.reconcile.matching import (
    HARDLY_ANY,
    MOST,
    NONE,
    combined,
    groups,
    pairs_in_time,
    precision,
)
from marketdata_assets.ingest.commit.reconcile.rivals import rival_flags
from resources.calendars.calendar import Ints
from resources.core.intervals import Span
from resources.core.times import SECOND
from resources.coverage.flags import Flag
from resources.coverage.symptoms import Symptom


class Resolved(NamedTuple):
    rows: Ints  # in the sources' order
    times: Ints  # of every row; one that was also given at a finer precision has that time
    repeated: Ints
    disputed: Ints
    doubts: list[Flag]


def has_id(both: Comparison) -> np.ndarray:
    spec = both.feed.kind.spec
    if spec.unique or not spec.identity:
        return np.full(len(both.times), spec.unique)
    return both.rows[spec.identity[0]].is_valid().to_numpy()


def resolve(both: Comparison) -> Resolved:
    named = has_id(both)[: len(both.incoming)]
    by_id = _one_for_each_id(both, np.flatnonzero(named))
    unnamed, overlaps, doubts = np.flatnonzero(~named), list[Span](), by_id.doubts
    kept = np.ones(len(named), bool)
    for its in groups(both.sources[unnamed]):
        rows = unnamed[its]
        again, doubted = said_again(both, rows)
        kept[again] = False
        overlaps += doubted
        doubts += [Flag(span, symptom=Symptom.ALL_TWICE) for span in all_twice(both, rows[kept[rows]])]
    rows = np.sort(np.concatenate([by_id.rows, unnamed[kept[unnamed]]]))
    if len(both.origins) > 1 and not named.all():
        by_day = (_without_copies(both, rows[day], named, overlaps) for day in groups(both.days[rows]))
        rows = np.sort(np.concatenate(list(by_day)))
    doubts += [Flag(span, symptom=Symptom.PARTLY_AGREE) for span in overlaps]
    return by_id._replace(rows=rows, repeated=np.append(by_id.repeated, np.flatnonzero(~kept)), doubts=doubts)


def _one_for_each_id(both: Comparison, rows: Ints) -> Resolved:
    """Rows with one id are one trade where their times agree, at the coarser one's precision."""
    spec, times, sources = both.feed.kind.spec, both.times.copy(), both.sources
    ids, values = both.codes(*spec.identity), both.codes(*(field.name for field in spec.values))
    rows = rows[np.lexsort([times[rows], ids[rows]])]
    units = precision(times[rows])
    starts = np.ones(len(rows), bool)
    starts[1:] = (np.diff(ids[rows]) != 0) | (np.diff(times[rows]) >= np.maximum(units[1:], units[:-1]))
    if starts.all():
        return Resolved(rows, times, rows[:0], rows[:0], [])
    trades = np.cumsum(starts) - 1
    finest = times[rows[np.lexsort([units, trades])]][starts]
    # The highest rank wins, and within a source the first.
    rows = rows[np.lexsort([rows, sources[rows], -both.ranks[rows], trades])]
    winners = rows[starts][trades]
    differs = ~starts & (sources[rows] == sources[winners]) & (values[rows] != values[winners])
    repeated = rows[~starts & ~differs & (np.diff(sources[rows], prepend=NONE) == 0)]
    times[rows[starts]] = finest
    doubts = both.disputes(rows[differs], Symptom.TICK_TWICE, "time" if spec.unique else "id")
    doubts += rival_flags(both, winners[~starts], rows[~starts])
    return Resolved(rows[starts], times, repeated, rows[differs], doubts)


def _without_copies(both: Comparison, rows: Ints, named: np.ndarray, overlaps: list[Span]) -> Ints:
    """A day's rows, taking in one source after another from the highest rank."""
    kept, *others = (
        rows[its] for its in groups(combined(-both.ranks[rows] + both.ranks.max(), both.sources[rows]))
    )
    for added in others:
        if named[kept].all() and named[added].all():
            kept = np.append(kept, added)
        else:
            kept = _joined(both, kept, added, named, overlaps)
    return kept


def _joined(both: Comparison, higher: Ints, lower: Ints, named: np.ndarray, overlaps: list[Span]) -> Ints:
    unit = int(max(precision(both.times[rows]).min() for rows in (higher, lower)))
    ticks = [both.times[rows] // unit for rows in (higher, lower)]
    firsts, lasts = [int(each.min()) for each in ticks], [int(each.max()) for each in ticks]
    same, copies = pairs_in_time(higher, lower, both.codes(*both.feed.kind.spec.decimals), both.times)
    matched = np.append(same, copies)

    def is_partial(edges: list[int]) -> bool:
        """A source that begins or ends while the other goes on may hold only part of that instant."""
        fewer, more = sorted((higher[ticks[0] == edges[0]], lower[ticks[1] == edges[1]]), key=len)
        return edges[0] != edges[1] or (len(fewer) < len(more) and bool(np.isin(fewer, matched).all()))

    first, last = max(firsts) + is_partial(firsts), min(lasts) - is_partial(lasts)
    ours, theirs = (
        rows[(at >= first) & (at <= last)] for rows, at in zip((higher, lower), ticks, strict=True)
    )
    smaller = min(ours, theirs, key=len)
    share = np.isin(smaller, matched).mean() if len(smaller) else MOST
    if share <= HARDLY_ANY and not _differ_only_in_price(both, ours, theirs):
        return np.append(higher, lower)
    if share < MOST:
        overlaps.append(Span(max(firsts) * unit, min(lasts) * unit + min(unit, SECOND)))
    elif len(smaller) and _is_fuller(both, theirs, ours, named, all_match=share == 1):
        return np.append(np.setdiff1d(higher, np.append(ours, same)), lower)
    elif len(smaller):
        copies = np.append(copies, theirs)
    return np.append(higher, np.setdiff1d(lower, copies))


def _differ_only_in_price(both: Comparison, ours: Ints, theirs: Ints) -> bool:
    """Separate sources do not share most of their times and sizes. A file and its correction do."""
    spec = both.feed.kind.spec
    sizes = both.codes(*(name for name in spec.decimals if name not in spec.files.prices))
    if len(ours) > 1 and not np.ptp(sizes[ours]):  # two feeds with no real sizes may sample the same instants
        return False
    same, _ = pairs_in_time(ours, theirs, combined(sizes, both.codes(*spec.identity)), both.times)
    return len(same) >= MOST * max(len(ours), len(theirs))


def _is_fuller(both: Comparison, rows: Ints, others: Ints, named: np.ndarray, *, all_match: bool) -> bool:
    """Whether `rows` should give an overlap in spite of their rank, since more would be lost otherwise."""
    if not all_match:
        return len(rows) > 1.01 * len(others) + 1

    def detail(of: Ints) -> tuple[int, ...]:
        fields = (np.count_nonzero(both.codes(field.name)[of]) for field in both.feed.kind.spec.values)
        return len(of), int(named[of].sum()), -int(precision(both.times[of]).min()), int(sum(fields))

    return detail(rows) > detail(others)
