"""The last row of a share's total return: what it finally paid, which may be nothing."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from replay.history.adjusting import Closes
from replay.history.scope import Scope
from resources.core.times import DAY, day_from_number, day_number
from resources.records.actions import are
from resources.records.decimals import with_text
from resources.records.order import in_time_order
from resources.records.spool import Spool, scratch
from resources.records.tables import pc
from resources.records.trading_days import integers

_KEPT = ("symbol", "instrument", "revision", "observed_at")


def with_last_rows(
    bars: Iterable[pa.Table], closes: Closes, actions: pa.Table, step: int
) -> Iterator[pa.Table]:
    """Reading `bars` fills `closes`. A share that has left a universe before its last price gets no row."""
    scope, ends = closes.scope, actions.filter(are(actions, "delisting"))
    names = scope.instruments.of(ends, "effective_at")
    lasts: dict[str, dict[str, Any]] = {}
    with scratch() as folder:
        spool, schema = Spool(folder), pa.schema([])
        for table in map(with_text, bars):
            spool.add(table)
            lasts |= _last_bars(table, scope.instruments.of(table, "open_time"), names)
            schema = table.schema
        last_days = closes.last_days()
        rows = [
            _row(scope, last, end, step)
            for name, end in zip(names.to_pylist(), ends.to_pylist(), strict=True)
            if (last := lasts.get(name)) and day_number(last["trading_day"]) == last_days.get(name)
        ]
        if not (rows := [row for row in rows if row["open_time"] < scope.span.end]):
            yield from spool.take()
            return
        waiting = in_time_order(pa.Table.from_pylist(rows, schema), "open_time")
        for table in spool.take():
            due = int(integers(waiting["open_time"]).searchsorted(table["open_time"][-1].value, "right"))
            yield in_time_order(pa.concat_tables([table, waiting[:due]]), "open_time")
            waiting = waiting[due:]
        yield from filter(len, [waiting])


def _last_bars(table: pa.Table, instruments: Any, wanted: Any) -> dict[str, dict[str, Any]]:
    places = integers(pc.index_in(instruments.cast(pa.string()), wanted.combine_chunks()).fill_null(-1))
    which, from_the_end = np.unique(places[::-1], return_index=True)
    rows = table.take(len(table) - 1 - from_the_end[which >= 0]).to_pylist()
    return dict(zip(wanted.take(which[which >= 0]).to_pylist(), rows, strict=True))


def _row(scope: Scope, last: dict[str, Any], delisting: dict[str, Any], step: int) -> dict[str, Any]:
    """On its date or, where that has a bar, on the next trading day."""
    calendar = scope.calendar
    earliest = max(day_number(delisting["trading_day"]), day_number(last["trading_day"]) + 1)
    day = calendar.session_days[calendar.session_days.searchsorted(earliest) :][:1]
    opens = calendar.day_starts(day) if step == DAY else calendar.hours.next_open(calendar.day_starts(day))
    closes = calendar.day_closes(day) if step == DAY else opens + step
    times = {"open_time": int(opens[0]), "close_time": int(closes[0]), "trading_day": day_from_number(day[0])}
    prices = dict.fromkeys(("open", "high", "low", "close"), delisting["amount"])
    return {name: last.get(name) for name in _KEPT} | times | prices | {"volume": "0", "complete": True}
