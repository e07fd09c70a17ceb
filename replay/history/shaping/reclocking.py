"""Ticks in the order of a clock that is not the one they are stored by."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from replay.history.arguments import Clock
from replay.history.clocks import with_replay_times
from replay.history.scope import Scope
from replay.history.shaping.resampling import LAG
from resources.core.intervals import Span
from resources.core.times import FOREVER, MINUTE
from resources.records.order import Run, in_time_order, merged, with_columns
from resources.records.spool import Spool, scratch
from resources.records.trading_days import integers
from resources.settings.model import Feed

MARGIN = 10 * MINUTE  # how far beyond a range its ticks are looked for, since their two times differ


def with_margin(span: Span) -> Span:
    return Span(span.start - MARGIN, span.end + MARGIN).within(Span(-FOREVER, FOREVER))


def clock_times(feed: Feed, ticks: pa.Table, clock: Clock) -> pa.ChunkedArray:
    """When each would replay in a plan with that clock."""
    own = with_columns(ticks.select(feed.kind.spec.clocks), {"replay_at": ticks[feed.kind.time_field]})
    return with_replay_times(own, [feed], clock)["replay_at"]


def in_clock_order(
    feed: Feed, tables: Iterable[pa.Table], clock: Clock, names: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Those columns and `replay_at`, by that and then as they came, which is in the market's order."""
    time = feed.kind.time_field
    timed = (
        with_columns(
            table.select(names or table.column_names), {"replay_at": clock_times(feed, table, clock)}
        )
        for table in filter(len, tables)
    )
    if clock is Clock.ARRIVAL or not feed.kind.spec.venue_clock:  # none is earlier than it is stored at
        runs = (Run(in_time_order(table, "replay_at"), table[time][-1].value + 1) for table in timed)
        yield from (in_time_order(table, "replay_at") for table in merged([runs], "replay_at"))
        return
    with scratch() as folder:
        spool = Spool(folder)
        for table in timed:
            spool.add_run(table, "replay_at")
        for table in spool.take_merged("replay_at"):
            yield in_time_order(in_time_order(table, time), "replay_at")


def reclocked(scope: Scope, tables: Iterable[pa.Table], clock: Clock) -> Iterator[pa.Table]:
    """As if they had been stored by that clock."""
    time = scope.feed.kind.time_field
    for table in in_clock_order(scope.feed, tables, clock):
        times = integers(table["replay_at"])
        days = pa.array(scope.calendar.day_numbers(times)).cast(pa.int32()).cast(pa.date32())
        yield with_columns(
            table, {time: table["replay_at"], "trading_day": days, LAG: times - integers(table[time])}
        )
