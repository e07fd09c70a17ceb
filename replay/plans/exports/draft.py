"""An export while it is written: its files, and all that it could not keep as it was."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from replay.errors import ExportError
from replay.history.events import one_array
from replay.history.frames import floats_of
from replay.plans.exports.markets import Market
from resources.calendars.calendar import Ints
from resources.calendars.currencies import currency_of
from resources.core.times import format_time
from resources.core.wording import counted
from resources.records.bars import is_counted
from resources.records.decimals import exact, with_text
from resources.records.order import with_columns
from resources.records.tables import pc
from resources.records.units import largest

ANY_SIZE = 1_000_000  # for a quote or a bar that has none, where a backtester fills no order without


class MadeUp(NamedTuple):
    """A run of rows that the plan does not have."""

    symbol: str
    first: str
    last: str
    rows: int


@dataclass
class Draft:
    plan_id: str
    folder: Path
    scratch: Path
    actions: pa.Table  # of the plan, by `instrument`
    made_up: list[MadeUp] = field(default_factory=list)
    instruments: list[dict[str, Any]] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)  # a format's own keys of export.json
    _files: dict[str, Market] = field(default_factory=dict)
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def file(self, market: Market, *parts: str) -> Path:
        """No two are alike but for their case, which some disks do not tell apart."""
        if other := self._files.get(key := "/".join(parts).casefold()):
            raise ExportError(
                f"{other.name} at {other.venue} and {market.name} at {market.venue} would both be "
                f"{'/'.join(parts)}. Make a plan with only one feed of each kind and instrument."
            )
        self._files[key] = market
        (path := self.folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
        return path

    def describe(self, market: Market, name: str, **more: Any) -> None:
        """`name` is the backtester's for it."""
        base, quote = market.currencies or (None, None)
        self.instruments.append(
            {"name": name, "instrument": market.name, "venue": market.venue}
            | {"tick_size": market.tick.text, "lot_size": market.lot.text}
            | {"base_currency": base, "quote_currency": quote, "contract": market.contract or None}
            | more
        )

    def note(self, what: str, count: Any = 1, noun: str = "record") -> None:
        """`count` may be a mask of the rows that it is true of."""
        self._counts[what, noun] += int(np.sum(count))

    def without(self, rows: pa.Table, unfit: Any, why: str) -> pa.Table:
        self.note(f"Left out, {why}", unfit)
        return rows.filter(~unfit) if unfit.any() else rows

    def make_up(self, name: str, firsts: Ints, lasts: Ints, counts: Ints, *, daily: bool) -> None:
        for first, last, count in zip(firsts.tolist(), lasts.tolist(), counts.tolist(), strict=True):
            start, end = (format_time(at)[: 10 if daily else None] for at in (first, last))
            self.made_up.append(MadeUp(name, start, end, count))

    def currencies(self, market: Market) -> tuple[str, str]:
        usual = next(filter(None, (currency_of(feed.calendar) for feed in market.feeds.values())), "USD")
        said = f"Taken to be priced in {usual}, since no source names a currency"
        self.note(said, not market.currencies, "instrument")
        return market.currencies or (market.name, usual)

    def floats(self, rows: pa.Table, name: str) -> np.ndarray:
        units = exact(name, rows[name]).units.filled(0)
        if largest(units) >= 10**15:  # any shorter decimal comes back from its float
            long = [abs(int(each)) for each in units[abs(units) >= 10**15]]
            rounded = sum(len(str(each).rstrip("0")) > 15 for each in long)
            self.note("Rounded to the nearest float, from over 15 digits", rounded, "value")
        return floats_of(one_array(rows[name]))

    def whole_bars(self, bars: pa.Table) -> pa.Table:
        """A settlement has only a close."""
        bars = self.without(bars, bars["close"].is_null().to_numpy(), "as bars with no close")
        for name in ("open", "high", "low"):
            self.note(f"Given the close as their {name}, which they lack", bars[name].null_count, "bar")
            if bars[name].null_count:
                bars = with_columns(
                    bars, {name: pc.coalesce(*with_text(bars.select([name, "close"])).columns)}
                )
        return bars

    def real_trades(self, trades: pa.Table) -> pa.Table:
        """As in a bar, without reports that repeat a price, such as an official close."""
        sizes = floats_of(one_array(trades["size"]))
        real = is_counted(trades["price"].is_valid().to_numpy(), trades["counts_for"]) & (sizes > 0)
        return self.without(trades, ~real, "as trades with no price or size, or that count for nothing")

    @property
    def notes(self) -> list[str]:
        return [f"{what}: {counted(count, noun)}." for (what, noun), count in self._counts.items() if count]
