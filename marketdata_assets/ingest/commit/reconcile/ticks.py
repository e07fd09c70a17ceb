"""Ticks against those stored. A correction retracts the stored record, and is stored as its successor."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.commit.reconcile.changes import Changes, Comparison
from marketdata_assets.ingest.commit.reconcile.doubles import restamped
from marketdata_assets.ingest.commit.reconcile.drops import emptied_days, judge_drops
from marketdata_assets.ingest.commit.reconcile.matching import NONE, pairs
from marketdata_assets.ingest.commit.reconcile.partners import Partners
from marketdata_assets.ingest.commit.reconcile.sources import Resolved, resolve
from resources.calendars.calendar import Ints
from resources.core.intervals import Span, Spans, clip, union
from resources.coverage.findings import CORRECTED, DISPUTED, REMOVED, REPEATED
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.symptoms import Symptom
from resources.records.order import with_columns
from resources.suspects.losses import FEW


def reconcile_ticks(both: Comparison) -> Changes:
    given = resolve(both)
    match, doubts = Partners(both, given.rows, given.times), [*given.doubts]
    if len(match.unmatched) and len(match.left_out):
        match.find_twins()
        if not both.feed.kind.spec.unique:  # or else another time is another record
            doubts += match.find_corrections()
    corrected, copies = match.changed_values(), _beaten_copies(both, given, match)
    left_out = np.setdiff1d(match.left_out, copies)
    changed = len(corrected) + np.count_nonzero(both.spoken_for[left_out])
    rewritten = bool(changed > max(FEW, both.spoken_for[both.current].sum() / 2))
    drops = judge_drops(both, left_out, rewritten=rewritten and not both.feed.kind.spec.unique)
    doubts += [*drops.doubts, *_restamped(both, match, drops.staying)]
    match.keep_order()

    new = given.rows[~match.same[given.rows]]
    retracted = np.sort(np.concatenate([np.setdiff1d(match.partner[new], [NONE]), copies, drops.gone]))
    earlier = _predecessors(both, match, new)
    current = np.append(np.setdiff1d(both.current, retracted, assume_unique=True), new)
    rows = with_columns(both.rows, {"time_ns": given.times})
    replaces = pa.array(both.numbers("replay_sequence")[earlier], mask=earlier == NONE)
    found = {REPEATED: given.repeated, DISPUTED: given.disputed, CORRECTED: corrected, REMOVED: drops.gone}
    return Changes(
        new=rows.drop_columns("replaces").take(new).append_column("replaces", replaces),
        replacing=earlier != NONE,
        retracted=rows.take(retracted),
        current=rows.take(current),
        findings=list(both.findings(found)),
        reviews=[Review(Label.DISPUTED, (), tuple(doubts)), _withdrawn(both, drops.gone, new, current)],
        orphans=rows.take(drops.staying[both.orphaned[drops.staying]]),
    )


def _beaten_copies(both: Comparison, given: Resolved, match: Partners) -> Ints:
    """The stored rows that a source still holds, though another's record of the same trade has won."""
    if not len(left_out := match.left_out):
        return left_out
    as_given = given.rows[given.times[given.rows] == both.times[given.rows]]
    losers = np.setdiff1d(np.arange(len(both.incoming)), as_given)
    return pairs(left_out, losers, match.exact_as_given)[0]


def _restamped(both: Comparison, match: Partners, staying: Ints) -> Iterator[Flag]:
    if both.feed.kind.spec.unique or not (len(staying) or len(both.origins) > 1):
        return
    rows = np.append(match.given, staying)
    rows = rows[match.named[rows]]
    sources = np.where(rows < len(both.incoming), both.sources[rows], NONE)
    yield from (Flag(span, symptom=Symptom.RESTAMPED) for span in restamped(both, rows, sources))


def _predecessors(both: Comparison, match: Partners, new: Ints) -> Ints:
    """The stored row that each corrects or, if it was retracted and now returns, that it was."""
    earlier = match.partner[new]
    if len(gone := len(both.incoming) + np.flatnonzero(both.stored["retracted_by"].is_valid().to_numpy())):
        returned, before = pairs(new[earlier == NONE], gone, match.exact)
        earlier[np.searchsorted(new, returned)] = before
    return earlier


def _withdrawn(both: Comparison, gone: Ints, new: Ints, current: Ints) -> Review:
    """Time that was counted as held, on the strength of records that are now retracted."""

    def instants(rows: Ints) -> Spans:
        return union(Span(time, time + 1) for time in both.times[rows].tolist())

    flags = both.state.flags.get(Label.WITHDRAWN, ())
    holes = () if both.feed.kind.spec.cadence else emptied_days(both, gone, current)
    if both.feed.kind.spec.cadence or both.state.id_runs:  # each of them is known to be owed
        holes = union(holes, instants(gone))
    known = np.array([flag.span.start for flag in flags], np.int64)
    back = instants(new[np.isin(both.times[new], known)])
    days = both.calendar.day_spans(np.unique(both.days[new])) if flags else ()
    refilled = (
        piece for flag in flags if flag.span.end > flag.span.start + 1 for piece in clip(days, flag.span)
    )
    return Review(Label.WITHDRAWN, union(back, refilled), tuple(map(Flag, holes)))
