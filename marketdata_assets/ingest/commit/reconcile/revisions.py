"""Records that are known by their time, as bars are. Other values for a time are a new revision."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.reconcile.changes import Changes, Comparison, Rebase
from marketdata_assets.ingest.commit.reconcile.drops import judge_drops
from marketdata_assets.ingest.commit.reconcile.matching import NONE, pairs
from marketdata_assets.ingest.commit.reconcile.rivals import cut_short, rival_flags
from resources.calendars.calendar import Ints, contain
from resources.calendars.grid import bar_grid
from resources.core.intervals import Span, Spans, clip, subtract, union
from resources.core.times import FOREVER, MICROSECOND
from resources.coverage.findings import DISPUTED, REMOVED, REPEATED
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.symptoms import Symptom
from resources.records.tables import pc
from resources.records.trading_days import are_latest, identities
from resources.settings.model import Feed
from resources.suspects.rollups import rollup_span


def reconcile_revisions(both: Comparison, observed_at: int) -> Changes:
    keys, count = identities(both.feed.kind, both.rows), len(both.incoming)
    rows, winner_of = _ranked(both, keys)
    winners, lost = np.sort(rows[rows == winner_of]), rows != winner_of
    repeated = lost & (np.diff(both.sources[rows], prepend=NONE) == 0)
    values = both.codes(*(field.name for field in both.feed.kind.spec.values))
    twice = lost & (both.sources[rows] == both.sources[winner_of]) & (values[rows] != values[winner_of])
    doubts = both.disputes(np.union1d(rows[twice], winner_of[twice]), Symptom.BAR_TWICE)
    doubts += rival_flags(both, winner_of[lost], rows[lost])

    latest = count + np.flatnonzero(are_latest(both.feed.kind, both.stored))
    standing = np.isin(np.arange(len(keys)), both.current)
    given, had = pairs(winners, latest, keys)
    differs = ~both.newer[had] & (_differ(both, given, had) | ~standing[had])
    new = np.setdiff1d(winners, given[~differs])
    earlier = np.full(len(keys), NONE)
    earlier[given] = had

    drops = judge_drops(both, np.setdiff1d(latest[standing[latest]], had))
    current = np.concatenate([drops.staying, had[~differs & standing[had]], new])
    reviews, rebases = _rebases(both, given, had, differs, drops.staying)
    reviews += [Review(Label.DISPUTED, (), (*doubts, *drops.doubts)), *_withdrawn(both, drops.gone, current)]
    return Changes(
        new=_as_revisions(both, new, earlier[new], observed_at),
        replacing=earlier[new] != NONE,
        retracted=both.rows.take(both.current[np.isin(keys[both.current], keys[drops.gone])]),
        current=both.rows.take(current),
        findings=list(both.findings({REPEATED: rows[repeated], DISPUTED: rows[twice], REMOVED: drops.gone})),
        reviews=reviews,
        orphans=both.rows.take(drops.staying[both.orphaned[drops.staying]]),
        rebases=rebases,
    )


def _ranked(both: Comparison, keys: Ints) -> tuple[Ints, Ints]:
    """The incoming rows by record, and the one that wins each: of the highest rank, and there the last."""
    count = len(both.incoming)

    def ranked(ranks: Ints) -> tuple[Ints, Ints]:
        rows = np.lexsort([-np.arange(count), both.sources[:count], -ranks, keys[:count]])
        is_first = np.diff(keys[rows], prepend=-FOREVER) != 0
        return rows, rows[is_first][np.cumsum(is_first) - 1]

    rows, winners = ranked(ranks := both.ranks[:count].copy())
    lost = rows != winners
    if both.feed.on_grid and lost.any() and (short := cut_short(both, winners[lost], rows[lost])).any():
        ranks[winners[lost][short]] = NONE
        return ranked(ranks)
    return rows, winners


def _as_revisions(both: Comparison, new: Ints, earlier: Ints, observed_at: int) -> pa.Table:
    revisions, known = (
        both.numbers(name)[earlier] * (earlier != NONE) for name in ("revision", "observed_ns")
    )
    rows = both.incoming.take(new).append_column("revision", pa.array(revisions + 1, pa.int32()))
    return rows.append_column("observed_ns", pa.array(np.maximum(observed_at, known + MICROSECOND)))


def _withdrawn(both: Comparison, gone: Ints, current: Ints) -> Iterator[Review]:
    """The slots that are emptied were counted as held."""
    if not (both.feed.on_grid and (len(gone) or Label.WITHDRAWN in both.state.flags)):
        return
    grid = bar_grid(both.calendar, both.feed.step, both.state.anchor)

    def spans(slots: Ints) -> Spans:
        return union(map(Span, *(edge.tolist() for edge in grid.bounds_of(slots))))

    filled, emptied = (np.setdiff1d(grid.slots_of(both.times[rows]), [NONE]) for rows in (current, gone))
    yield Review(Label.WITHDRAWN, spans(filled), tuple(map(Flag, spans(np.setdiff1d(emptied, filled)))))


def _rebases(
    both: Comparison, given: Ints, had: Ints, differs: np.ndarray, staying: Ints
) -> tuple[list[Review], list[Rebase]]:
    """Each source ends any doubt about the basis of its own bars, and may cast some on older ones."""
    reviews, rebases = [], []
    # What a vendor's reply leaves out stays on the basis that it was on.
    unrestated = [] if both.feed.from_files else both.times[staying].tolist()
    left_out = union(rollup_span(both.feed, both.calendar, time) for time in unrestated)
    # To replace another feed's bars is to rebase nothing.
    own = ~contain(both.state.filled, both.times[given])
    for source, origin in enumerate(both.origins):
        if not len(its := np.flatnonzero((both.sources[given] == source) & own)):
            continue
        first, last = both.times[given[its[[0, -1]]]].tolist()
        span = Span(first, rollup_span(both.feed, both.calendar, last).end)
        # Reading an old file again restates nothing.
        restated = subtract([span], left_out)
        reviews.append(Review(Label.REBASED, restated, source=None if differs[its].any() else origin.name))
        # A source that has older days restates them too.
        has_older = not origin.span.empty and origin.span.start < both.calendar.whole_days(span).start
        if differs[its[:3]].sum() == 3 and not has_older:
            moves = moved_together(both.feed, both.rows.take(given[its[:3]]), both.rows.take(had[its[:3]]))
            rebases += [Rebase(first, name, factor, origin.name) for name, factor in moves]
    stale = (rebase.flag(span) for rebase in rebases for span in clip(left_out, Span(rebase.edge, FOREVER)))
    reviews.append(Review(Label.REBASED, (), tuple(stale)))
    return reviews, rebases


def _differ(both: Comparison, given: Ints, had: Ints) -> np.ndarray:
    values = both.feed.kind.spec.values
    exact = both.codes(*(field.name for field in values if not field.tolerance))
    differs = exact[given] != exact[had]
    for field in values:
        if field.tolerance:
            changed = both.codes(field.name)[given] != both.codes(field.name)[had]
            new, old = (both.floats(field.name, rows) for rows in (given, had))
            rounding = np.abs(new - old) < np.abs(old) * field.tolerance * (1 - 1e-9)
            differs |= changed & ~rounding
    return differs


def moved_together(feed: Feed, new: pa.Table, old: pa.Table) -> Iterator[tuple[str, float]]:
    """The first field, if any, that differs by one factor in all of these bars."""
    for name in feed.kind.spec.rebased:
        with np.errstate(all="ignore"):
            factors = np.divide(*(pc.cast(rows[name], pa.float64()).to_numpy() for rows in (new, old)))
        factor, moved = float(factors[0]), abs(factors[0] - 1)
        # Rounding to cents makes the factors differ a little.
        if factor > 0 and 1e-4 < moved < np.inf and np.ptp(factors) <= min(0.01 * factor, moved / 4):
            yield name, factor
            return
