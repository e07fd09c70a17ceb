"""One pass over a load's records, which gathers all that the ledger and the checks need to know of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.oddities import judged_floats, odd_values
from marketdata_assets.ingest.fetch.buffer import Origin
from resources.calendars.calendar import Ints
from resources.core.intervals import Span, hull
from resources.core.threads import overlapped
from resources.core.times import FOREVER, SECOND
from resources.coverage.entries import IdRun
from resources.coverage.findings import Finding
from resources.coverage.state import merge_id_runs
from resources.kinds.base import Floats
from resources.records.trading_days import integers
from resources.settings.model import Feed
from resources.suspects.rollups import NO_ROLLUPS, Rollups, merged, records_as_rollups

FEWEST_REPEATED = 2  # steps in time that a source must go over again, to be seen to repeat itself
_FEWEST_EVEN, _FEWEST_ALL_EVEN = 40, 10  # instants in a row, and where they are all that there are


@dataclass(frozen=True)
class LoadSummary:
    days: Ints  # that have records, in order; the next three run alongside
    counts: Ints
    firsts: Ints
    lasts: Ints
    moments: Ints  # each bar's time, or each second that has a tick; once each, in order
    rollups: Rollups
    id_runs: tuple[IdRun, ...]
    findings: tuple[Finding, ...]
    sources: tuple[str, ...]
    sources_overlap: bool
    may_repeat: bool

    @property
    def records(self) -> Span | None:
        return Span(int(self.firsts[0]), int(self.lasts[-1]) + 1) if len(self.days) else None


def real_rows(rows: pa.Table) -> pa.Table:
    """Without those that only hold a place in a run of ids."""
    if "void" not in rows.column_names or rows["void"].null_count == len(rows):
        return rows
    return rows.filter(~rows["void"].fill_null(False).to_numpy())


def record_rollups(feed: Feed, rows: pa.Table) -> Rollups:
    return records_as_rollups(feed, rows, None, _ids(feed, rows))


def summarize(feed: Feed, parts: Iterable[tuple[Origin, pa.Table]]) -> LoadSummary:
    by_day, moments, rollups = [np.empty((4, 0), np.int64)], [np.empty(0, np.int64)], [NO_ROLLUPS]
    findings: list[Finding] = []
    extents: dict[str, Span] = {}
    names: list[str] = []
    revised, ids_seen = feed.kind.spec.revised, _IdsSeen(feed)
    reach = 1 if revised else SECOND  # a tick's twin in another source may be up to a second from it

    def parsed(part: tuple[Origin, pa.Table]) -> tuple[Origin, pa.Table, pa.Table, Floats]:
        rows = real_rows(part[1])
        return *part, rows, judged_floats(feed.kind, rows)

    for origin, given, rows, floats in overlapped(parsed, (part for part in parts if len(part[1]))):
        ids = ids_seen.add(origin, given)
        if not len(rows):
            continue
        rollups.append(records_as_rollups(feed, rows, floats, ids if rows is given else None))
        times, days = integers(rows["time_ns"]), integers(rows["trading_day"])
        by_day.append(_per_day(days, np.ones_like(days), times, times))
        moments.append(_distinct(times if revised else times - times % SECOND))
        findings.extend(odd_values(feed.kind, rows, floats))
        extent = Span(int(times.min()), int(times.max()) + reach)
        extents[origin.name] = hull([extent, extents.get(origin.name, extent)])
        names += (each.name for each in origin.of(rows)[0])
    joined = np.concatenate(by_day, axis=1)
    days, counts, firsts, lasts = _per_day(*joined[:, np.argsort(joined[0])])
    distinct = _distinct(np.concatenate(moments))
    return LoadSummary(
        days=days,
        counts=counts,
        firsts=firsts,
        lasts=lasts,
        moments=distinct,
        rollups=merged(feed, np.concatenate(rollups)) if len(rollups) > 2 else rollups[-1],
        id_runs=merge_id_runs(ids_seen.runs),
        findings=tuple(findings),
        sources=tuple(dict.fromkeys(names)),
        sources_overlap=any(one.end > other.start for one, other in pairwise(sorted(extents.values()))),
        may_repeat=len(distinct) < counts.sum() if revised else ids_seen.may_repeat,
    )


class _IdsSeen:
    """The runs of a load's ids, and whether those or its times leave room for a record that comes twice."""

    def __init__(self, feed: Feed) -> None:
        self.runs: list[IdRun] = []
        self._feed, self._highest, self._unordered = feed, -1, feed.kind.spec.unique
        self._times: dict[str, list[Ints]] = defaultdict(list)  # of each source that has no numeric ids

    def add(self, origin: Origin, rows: pa.Table) -> Ints | None:
        if self._feed.kind.spec.cumulative:  # its own rules compare it, with less memory
            return None
        identity = self._feed.kind.spec.identity
        if (ids := _ids(self._feed, rows)) is None:
            self._unordered |= bool(identity) and rows[identity[0]].null_count < len(rows)
            self._times[origin.name].append(integers(rows["time_ns"]))
            return None
        self._unordered |= bool((np.diff(ids, prepend=self._highest) <= 0).any())
        self._highest = int(ids[-1])
        if origin.dense_ids:
            self.runs.extend(_id_runs(ids, integers(rows["time_ns"])))
        return ids

    @property
    def may_repeat(self) -> bool:
        return self._unordered or any(
            rewinds(times)[2].max() >= FEWEST_REPEATED or even_stretches(np.sort(times, kind="stable"))
            for times in map(np.concatenate, self._times.values())
        )


def even_stretches(times: Ints, odd: np.ndarray | None = None) -> list[Span]:
    """Where every instant has an even number of ticks, and none that is `odd`, for longer than chance allows.

    The times are in order.
    """
    if not len(times):
        return []
    firsts = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
    even = np.diff(firsts, append=len(times)) % 2 == 0
    if odd is not None:
        even &= ~np.logical_or.reduceat(odd, firsts)
    runs = np.flatnonzero(np.diff(even, prepend=False, append=False)).reshape(-1, 2)
    runs = runs[runs[:, 1] - runs[:, 0] >= (_FEWEST_ALL_EVEN if even.all() else _FEWEST_EVEN)]
    return [Span(int(times[firsts[start]]), int(times[firsts[end - 1]]) + 1) for start, end in runs]


def rewinds(times: Ints) -> tuple[Ints, np.ndarray, Ints]:
    """A source's rows as runs, of which each begins where its time goes back.

    Gives each row's run, whether the step to it goes over old time, and how many such steps of each run
    move its time on.
    """
    steps = np.diff(times, prepend=times[:1])
    if not (back := steps < 0).any():
        return np.zeros_like(times), back, np.zeros(1, np.int64)
    runs, latest = np.cumsum(back.astype(np.int64)), np.maximum.accumulate(times)
    reached = np.append(-FOREVER, latest[back])[runs]
    retraced = ~back & (times - steps < reached) & (times <= reached)
    return runs, retraced, np.bincount(runs[retraced & (steps > 0)], minlength=runs[-1] + 1)


def _distinct(values: Ints) -> Ints:
    """As `np.unique`, and quick on values that are nearly in order already."""
    ordered = np.sort(values, kind="stable")
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def _per_day(days: Ints, counts: Ints, firsts: Ints, lasts: Ints) -> Ints:
    starts = np.flatnonzero(np.diff(days, prepend=days[:1] - 1))
    return np.stack(
        [
            days[starts],
            np.add.reduceat(counts, starts),
            np.minimum.reduceat(firsts, starts),
            np.maximum.reduceat(lasts, starts),
        ]
    )


def _ids(feed: Feed, rows: pa.Table) -> Ints | None:
    identity = feed.kind.spec.identity
    return numeric_ids(rows[identity[0]]) if identity else None


def numeric_ids(ids: pa.ChunkedArray) -> Ints | None:
    try:
        return None if ids.null_count else integers(ids)
    except pa.ArrowInvalid:
        return None


def _id_runs(ids: Ints, times: Ints) -> Iterable[IdRun]:
    order = np.argsort(ids, kind="stable")
    jumps = np.flatnonzero(np.diff(ids[order]) > 1)
    firsts, lasts = order[np.append(0, jumps + 1)], order[np.append(jumps, -1)]
    return map(
        IdRun, ids[firsts].tolist(), ids[lasts].tolist(), times[firsts].tolist(), times[lasts].tolist()
    )
