"""What an `observed` plan says of records that were later corrected or retracted, and when it says it."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from replay.history.events import RETRACTION
from resources.records.columns import TIME, only_fields, with_nulls
from resources.records.order import with_columns
from resources.records.tables import pc

_KEPT = ("feed", "symbol", "instrument", "trading_day", "replay_at", "replay_sequence", "retracted_by")


class Corrections:
    """A tick that replaces another replays when it was learned. A record that none replaces is retracted."""

    def __init__(self, commits: Mapping[int, int]) -> None:
        """`commits` has the time of each load that retracted or replaced a record."""
        self._loads, self._times = pa.array(commits, pa.int64()), pa.array(commits.values(), pa.int64())
        self._successors: list[pa.Table] = []
        self._retracted: list[pa.Table] = []
        self._schema = pa.schema([])

    def timed(self, events: pa.Table) -> pa.Table:
        """From every version of some records, each at the time that it would have as an original."""
        # A bar has no such column, since its revision has its own number and time.
        events = with_nulls(events, [pa.field("replaces", pa.int64())])
        replacing = events["replaces"].is_valid()
        events = self._not_before(events, pc.if_else(replacing, events["load_id"], None))
        self._schema = events.schema
        self._successors.append(events.select(["replaces", "load_id"]).filter(replacing))
        kept = events.select([name for name in _KEPT if name in events.column_names])
        self._retracted.append(kept.filter(pc.is_in(events["retracted_by"], self._loads)))
        return events

    def retractions(self) -> Iterator[pa.Table]:
        """Once all the records have been timed."""
        if not self._retracted:
            return
        retracted, successors = pa.concat_tables(self._retracted), pa.concat_tables(self._successors)
        gone = retracted.join(
            successors, ["replay_sequence", "retracted_by"], successors.column_names, "left anti"
        )
        after = pc.add(gone["replay_at"].cast(pa.int64()), 1).cast(TIME)
        gone = self._not_before(with_columns(gone, {"replay_at": after}), gone["retracted_by"])
        gone = with_columns(
            gone, {"kind": pa.repeat(RETRACTION, len(gone)), "replaces": gone["replay_sequence"]}
        )
        yield only_fields(gone, self._schema)

    def _not_before(self, events: pa.Table, loads: Any) -> pa.Table:
        learned = self._times.take(pc.index_in(loads, self._loads))
        later = pc.max_element_wise(events["replay_at"].cast(pa.int64()), learned)
        return with_columns(events, {"replay_at": later.cast(TIME)})
