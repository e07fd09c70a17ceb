"""A batch of messages as the records of one feed, in the columns in which they are stored."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.fetch.request import as_stored
from marketdata_assets.ingest.live.messages import as_text
from resources.calendars.calendar import Ints, feed_calendar
from resources.coverage.gaps import feed_span
from resources.providers.stream import MESSAGE_BYTES, Stream
from resources.readers.recordings.stamps import Stamps
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed


class Records(NamedTuple):
    rows: pa.Table  # with `symbol`
    positions: Ints  # of each row's message
    unreadable: Ints  # the positions of those messages
    outside: int  # how many were left out, as they are of days outside the feed


def records_of(stream: Stream, messages: pa.Table, stamps: Stamps) -> Records:
    feed, calendar, texts = stream.feed, feed_calendar(stream.feed), messages["message"]
    if (too_long := pc.binary_length(texts).to_numpy() > MESSAGE_BYTES).any():
        texts = pc.if_else(too_long, b"", texts)
    parsed = stream.records(pa.table({"received_ns": messages["received_ns"], "message": as_text(texts)}))
    rows = as_stored(feed, calendar, parsed.records.drop_columns("symbol"))
    rows = rows.append_column("symbol", _own_symbols(feed, parsed.records["symbol"]))
    if "void" in rows.column_names and not pc.any(rows["void"]).as_py():
        rows = with_columns(rows, {"void": pa.nulls(len(rows), pa.bool_())})  # so that no load filters by it

    times, span = integers(rows["time_ns"]), feed_span(feed, calendar)
    arrivals = messages["received_ns"].to_numpy()[parsed.positions]
    # A book's reader has seen to its stamps, and keeps the message, without which the chain would break.
    far_ahead = stamps.are_too_early(times, arrivals) & (not feed.kind.spec.cumulative)
    unreadable = np.concatenate([parsed.unreadable, np.flatnonzero(too_long), parsed.positions[far_ahead]])
    sound = rows["symbol"].is_valid().to_numpy() & ~far_ahead
    wanted = sound & (times >= span.start) & (times < span.end)
    return Records(
        rows if wanted.all() else rows.filter(wanted),
        parsed.positions[wanted],
        np.unique(unreadable).astype(np.int64),
        int(sound.sum() - wanted.sum()),
    )


def _own_symbols(feed: Feed, given: pa.ChunkedArray) -> pa.Array:
    """As the feed spells them, whatever the venue's letter case. Null for one that is not the feed's."""
    coded = given.combine_chunks().dictionary_encode()
    names = coded.dictionary.to_pylist()
    own = {name.casefold(): name for name in (*feed.named, *(feed.matching(names) if feed.patterns else ()))}
    return pa.array([own.get(name.casefold()) for name in names], pa.string()).take(coded.indices)


def least_latency(feed: Feed, rows: pa.Table) -> int | None:
    """From the venue's stamp to ours. None unless a record has both."""
    spec = feed.kind.spec
    ours = "time_ns" if spec.time_field == "received_at" else "received_at"
    if ours not in rows.column_names:
        return None
    theirs = spec.venue_clock or "time_ns"
    return pc.min(pc.subtract(rows[ours].cast(pa.int64()), rows[theirs].cast(pa.int64()))).as_py()
