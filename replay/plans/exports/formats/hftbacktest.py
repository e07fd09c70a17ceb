"""hftbacktest's arrays of events. Its exchange goes by the venue's times, and its strategy by the plan's."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa

from replay.errors import ExportError
from replay.plans.exports.draft import ANY_SIZE, Draft
from replay.plans.exports.markets import Market
from resources.books.chain import in_snapshot, message_starts
from resources.core.times import FOREVER
from resources.kinds import Kind
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

TAKES = "trades, quotes and books"
HOLDS = {
    Kind.TRADES: ("price", "size", "side", "received_at"),
    Kind.QUOTES: ("bid", "ask", "bid_size", "ask_size", "quoted_at"),
    Kind.BOOK: ("side", "price", "size", "snapshot", "sent_at", "received_at"),
}
_TYPES = {"ev": "u8", "exch_ts": "i8", "local_ts": "i8", "px": "f8", "qty": "f8"}
_EVENT = np.dtype([*_TYPES.items(), ("order_id", "u8"), ("ival", "i8"), ("fval", "f8")], align=True)
_DEPTH, _TRADE, _CLEAR, _SNAPSHOT = 1, 2, 3, 4
_EXCHANGE, _LOCAL, _BUY, _SELL = 1 << 31, 1 << 30, 1 << 29, 1 << 28
EVENTS_PER_FILE = 2_000_000  # it holds a whole file in memory


def takes(feed: Feed) -> bool:
    return feed.kind in HOLDS


def write(draft: Draft, markets: Sequence[Market]) -> None:
    for market in markets:
        if any(len(market.of_kind(kind)) > 1 for kind in HOLDS):
            raise ExportError(f"{market.name} is in two feeds of one kind. Make a plan with one of them.")
        has_depth = market.of_kind(Kind.BOOK) or market.of_kind(Kind.QUOTES)
        draft.note(
            "With no depth to fill orders at, as the plan has no quotes or book", not has_depth, "instrument"
        )
        path, converter = draft.scratch / "events", _Converter(draft, market)
        with path.open("wb") as file:
            for table in market.tables():
                converter.events(table).tofile(file)
        if path.stat().st_size:
            draft.describe(
                market, market.name, files=_write_files(draft, market, np.memmap(path, _EVENT, "r"))
            )


def _write_files(draft: Draft, market: Market, events: np.ndarray) -> list[str]:
    """Each side needs its own events in its own order, so one whose place differs is written for each."""
    by_venue, names = np.argsort(events["exch_ts"], kind="stable"), []
    for number, start in enumerate(range(0, len(events), EVENTS_PER_FILE), 1):
        own = np.arange(start, min(start + EVENTS_PER_FILE, len(events)))
        moved = by_venue[own] != own
        wanted = np.column_stack([moved, np.ones(len(own), bool)])
        data = events[np.column_stack([by_venue[own], own])[wanted]]
        sides = np.column_stack([np.full(len(own), _EXCHANGE), np.where(moved, _LOCAL, _LOCAL | _EXCHANGE)])
        data["ev"] |= sides[wanted].astype(np.uint64)
        names.append(f"{quote(market.venue, safe='')}_{quote(market.name, safe='')}_{number:04}.npz")
        # NumPy's own level of compression takes several times as long as all the rest.
        archive = ZipFile(draft.file(market, names[-1]), "w", ZIP_DEFLATED, compresslevel=1)
        with archive, archive.open("data.npy", "w") as file:
            np.save(file, data)
    return names


class _Converter:
    """Each part gives the rows that its events come from, and their `ev`, `px` and `qty`."""

    def __init__(self, draft: Draft, market: Market) -> None:
        self._draft, self._market = draft, market
        self._best, self._depth_time = {"bid": np.nan, "ask": np.nan}, -FOREVER

    def events(self, table: pa.Table) -> np.ndarray:
        parts, sources = [np.empty(0, _EVENT)], [np.empty(0, np.int64)]
        converters = {Kind.TRADES: self._trades, Kind.QUOTES: self._quotes, Kind.BOOK: self._book}
        table = table.append_column("place", pa.array(np.arange(len(table))))
        for feed, places in self._market.places_in(table):
            if feed.kind is Kind.QUOTES and self._market.of_kind(Kind.BOOK):
                self._draft.note("Left out, as quotes beside a book, which gives the depth", len(places))
                continue
            rows = table.take(places)
            rows = self._draft.real_trades(rows) if feed.kind is Kind.TRADES else rows
            local, venue = integers(rows["replay_at"]), self._venue_times(feed, rows)
            for at, *values in converters[feed.kind](rows):
                parts.append(part := np.zeros(len(at), _EVENT))
                part["ev"], part["px"], part["qty"] = values
                part["exch_ts"], part["local_ts"] = venue[at], local[at]
                sources.append(integers(rows["place"])[at])
        return np.concatenate(parts)[np.argsort(np.concatenate(sources), kind="stable")]

    def _venue_times(self, feed: Feed, rows: pa.Table) -> np.ndarray:
        """None is after its arrival. Changes of depth make sense only in their order, so they keep it."""
        names = filter(None, [feed.kind.spec.venue_clock, feed.kind.time_field])
        times = stated = integers(pc.coalesce(*(rows[name] for name in names)))
        if feed.kind is not Kind.TRADES:
            times = np.maximum.accumulate(np.maximum(stated, self._depth_time))
            self._depth_time = times[-1]
        self._draft.note("Given the venue's time of the change before, which was later", times != stated)
        return np.minimum(times, integers(rows["replay_at"]))

    def _trades(self, trades: pa.Table) -> list[tuple[Any, ...]]:
        self._draft.note("With no side, so they fill no resting order", trades["side"].null_count, "trade")
        values = (self._draft.floats(trades, name) for name in ("price", "size"))
        return [(np.arange(len(trades)), _TRADE | _flags(trades["side"], "buy", "sell"), *values)]

    def _quotes(self, quotes: pa.Table) -> list[tuple[Any, ...]]:
        """As a book of one level, whose old prices go before its new ones come."""
        removed, added = [], []
        for name, flag in {"bid": _BUY, "ask": _SELL}.items():
            prices, sizes = (self._draft.floats(quotes, each) for each in (name, f"{name}_size"))
            prices = np.where(prices == 0, np.nan, prices)
            before, self._best[name] = np.append(self._best[name], prices[:-1]), prices[-1]
            gone = np.flatnonzero((before != prices) & ~np.isnan(before))
            there = np.flatnonzero(~np.isnan(prices))
            unknown = ~(sizes[there] > 0)
            self._draft.note(f"Given as {ANY_SIZE:,}, since the source has none", unknown, "size")
            removed.append((gone, _DEPTH | flag, before[gone], 0))
            added.append((there, _DEPTH | flag, prices[there], np.where(unknown, ANY_SIZE, sizes[there])))
        return removed + added

    def _book(self, rows: pa.Table) -> list[tuple[Any, ...]]:
        starts, whole = message_starts(rows), in_snapshot(rows)
        at = np.flatnonzero(rows["side"].is_valid().to_numpy())
        kinds = np.where(whole, _SNAPSHOT, _DEPTH) | _flags(rows["side"], "bid", "ask")
        prices, sizes = (self._draft.floats(rows, name)[at] for name in ("price", "size"))
        return [(starts[whole[starts]], _CLEAR, 0, 0), (at, kinds[at], prices, sizes)]


def _flags(sides: pa.ChunkedArray, *words: str) -> np.ndarray:
    return np.array([0, _BUY, _SELL])[integers(pc.index_in(sides, pa.array([None, *words])))]
