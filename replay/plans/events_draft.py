"""Writing a plan's events. They wait on disk first, since their order and scales depend on all of them."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from replay.errors import PlanError, PlanTooLargeError
from replay.history.clocks import with_replay_times
from replay.history.events import LISTED, with_sources
from replay.history.scope import Scope
from replay.plans.arrivals import ReplaySpool
from replay.plans.books import PlannedBooks
from replay.plans.corrections import Corrections
from replay.plans.events_file import EventDigest, file_sha256, open_writer
from replay.plans.filtering import EventFilter
from replay.plans.manifest import EVENTS_FILE, FORMAT, EventsNote
from replay.plans.query import PlanQuery, Timeline
from resources.core.threads import overlapped
from resources.core.times import format_time
from resources.postgres.locks import Connection
from resources.records.columns import DECIMALS, event_schema, with_instruments, with_nulls
from resources.records.decimals import Scales, in_schema
from resources.records.order import in_market_order, in_stored_order
from resources.records.tables import gathered, pc
from resources.records.trading_days import integers
from resources.store.backends import scan
from resources.store.changes import correcting_loads, fewest_records
from resources.store.records import Order, RecordQuery

_OF_ROLLS = ("old", "new", "old_close", "new_close")
_ROW_GROUP = 100_000  # playback builds each distinct price once for a group, so smaller ones are slower


class Written(NamedTuple):
    digest: EventDigest
    note: EventsNote
    revised_bars: int


class EventsDraft:
    def __init__(
        self, scopes: Sequence[Scope], query: PlanQuery, draft: Path, min_free: int, books: PlannedBooks
    ) -> None:
        self._books = books
        self._query, self._draft, self._min_free = query, draft, min_free
        self._selections, self._feeds = [each.selection for each in scopes], [each.feed for each in scopes]
        self.filter = EventFilter(scopes)
        self._of_rolls = [pa.field(name, pa.string()) for name in _OF_ROLLS if self.filter.has_rolls]
        self._observed = query.timeline is Timeline.OBSERVED
        self._corrections: Corrections | None = None
        self._spool = ReplaySpool(draft.parent, self._feeds)
        self._scales = Scales(
            "Leave that day or symbol out of the plan, or retract it with `marketdata gaps exclude`."
        )
        self._records = self._revised_bars = 0
        self._longest = 1  # the most rows that the store gave in one piece

    def gather(self, connection: Connection, as_of: datetime, listings: Sequence[dict[str, Any]]) -> None:
        order, limit = Order.OBSERVED if self._observed else Order.CLOSE, None
        if not self.filter.leaves_out:
            self._check_size(sum(fewest_records(connection, each, as_of) for each in self._selections))
            limit = None if self._books else self._query.max_records + 1
        rows = RecordQuery(
            self._selections, as_of, order, self._observed, limit=limit, decimals=not self.filter.leaves_out
        )
        if self._observed:
            found = (correcting_loads(connection, each, as_of).items() for each in self._selections)
            self._corrections = Corrections(commits) if (commits := dict(chain(*found))) else None
        for opening in self._books.openings(rows.schema):
            self._spooled(self._timed(opening))
        with closing(scan(connection, rows)) as tables:
            self._revised_bars = sum(overlapped(self._set_aside, tables))
        if self._corrections:
            for table in self._corrections.retractions():
                self._spooled(table)
        if notices := [*listings, *self.filter.rolls()]:
            named = [pa.field("instrument", pa.string())] if self.filter.names_instruments else []
            self._spooled(pa.Table.from_pylist(notices, pa.schema([*rows.schema, *named, *self._of_rolls])))

    def write(self) -> Written:
        """It needs no database."""
        sources = {feed.name: (feed.venue, feed.timeframe) for feed in self._feeds}
        empty = event_schema([feed.kind for feed in self._feeds]).empty_table()
        if self.filter.names_instruments:
            empty = with_instruments(empty)
        empty = with_nulls(empty, self._of_rolls)
        if self._corrections:
            empty = empty.append_column("replaces", empty["replay_sequence"])
        schema, digest, first = self._scales.schema(with_sources(empty, sources).schema), EventDigest(), None

        def finished(table: pa.Table) -> pa.Table:
            if self._observed:
                table = in_stored_order(table, "replay_at")
            else:
                table = in_market_order(table, "replay_at", self._feeds)
            if self._query.listing_events:  # a first tick comes at the very time of its listing
                later = pc.not_equal(table["kind"], LISTED).to_numpy()
                table = (
                    table if later.all() else table.take(np.lexsort([later, integers(table["replay_at"])]))
                )
            return in_schema(with_sources(table, sources), schema)

        with pa.OSFile(str(self._draft / EVENTS_FILE), "wb") as file, open_writer(file, schema) as writer:
            least = min(self._longest * 3 // 2, _ROW_GROUP)

            def written(table: pa.Table) -> pa.Table:
                self._check_room()
                writer.write_table(table, least + self._longest)
                return table

            # Writing takes longer than all the rest, so it has a core to itself.
            groups = gathered(map(finished, self._spool.take()), least)
            with closing(overlapped(written, groups)) as tables:
                for table in tables:
                    first = first or format_time(table["replay_at"][0].value)
                    digest.add(table)
        with (self._draft / EVENTS_FILE).open("rb") as file:
            note: EventsNote = {
                "first_replay_at": first,
                "scales": {name: self._scales.of(name) for name in schema.names if name in DECIMALS},
                "digest": digest.hex(FORMAT),
                "file_sha256": file_sha256(file),
            }
        return Written(digest, note, self._revised_bars)

    def _set_aside(self, table: pa.Table) -> int:
        """Gives how many bars among them were revised."""
        table = self._timed(self._books.known(table))
        self._spooled(self._books.in_order(table) if self._books else table)
        if "revision" not in table.column_names:
            return 0
        revised = pc.equal if self._observed else pc.greater_equal
        return pc.sum(revised(table["revision"], 2), min_count=0).as_py()

    def _timed(self, table: pa.Table) -> pa.Table:
        table = with_replay_times(self.filter.events(table), self._feeds, self._query.clock)
        table = with_nulls(table, self._of_rolls)
        return self._corrections.timed(table) if self._corrections else table

    def _spooled(self, table: pa.Table) -> None:
        self._records += len(table)
        self._check_size(self._records)
        self._check_room()
        self._scales.add(table)
        self._spool.add(table)
        self._longest = max([self._longest, *map(len, table.to_batches())])

    def _check_size(self, records: int) -> None:
        if records > (most := self._query.max_records):
            raise PlanTooLargeError(
                f"No plan was made, because the range holds more than max_records, {most:,}. "
                "Narrow the range or the symbols, or raise --max-records."
            )

    def _check_room(self) -> None:
        if (free := shutil.disk_usage(self._draft).free) < self._min_free:
            raise PlanError(
                f"No plan was made, because the disk that holds {self._draft.parents[2]} has "
                f"{free // 10**6:,} MB free and storage.min_free is {self._min_free // 10**6:,} MB. "
                "Free some space, or lower it."
            )
