"""Continuous futures: a feed's contracts, each while a series holds it, adjusted at the rolls."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from replay.history.adjusting import Closes, as_values
from replay.history.events import one_array
from replay.history.frames import floats_of
from replay.history.instruments import Members, SymbolSpans
from resources.calendars.calendar import Calendar
from resources.core.errors import UsageError
from resources.core.intervals import Span, union
from resources.core.times import day_from_number
from resources.coverage.state import Coverage
from resources.futures.contracts import recorded
from resources.futures.rolls import Holding, at_rank, blind_spots, chain_of, needed, recorded_fronts
from resources.records.bars import PRICES
from resources.records.order import in_time_order, with_columns
from resources.records.spool import Spool, scratch
from resources.records.trading_days import integers
from resources.settings.model import Feed

BACK_ADJUSTMENTS = ("difference", "ratio")
Holdings: TypeAlias = dict[str, list[Holding]]  # by series


class RollGap(NamedTuple):
    """A roll, with both closes of the old contract's last day. One is None where it is lacking."""

    series: str
    last_day: date
    first_day: date
    old: str
    new: str
    old_close: Decimal | None
    new_close: Decimal | None


def fronts_of(feed: Feed, names: Sequence[str], coverage: Mapping[str, Coverage]) -> Holdings:
    fronts = recorded_fronts(feed, coverage)
    for name in names:
        if name not in fronts:
            raise UsageError(
                f"The rolls of {name} have not been worked out for these settings. Run "
                f"`marketdata sync {feed.name}`, which does that or says why it cannot."
            )
    return {name: fronts[name] for name in names}


def held_within(
    feed: Feed, fronts: Holdings, rank: int | None, coverage: Mapping[str, Coverage], span: Span
) -> Holdings:
    contracts = [each for symbol, state in coverage.items() for each in recorded(symbol, state)]
    found, by_root = {}, defaultdict(list)
    for each in contracts:
        by_root[each.root.casefold()].append(each)
    for name, front in fronts.items():
        series = feed.continuous[name]
        chain = chain_of(series, by_root[series.root.casefold()])
        found[name] = clipped(at_rank(front, chain, rank or series.rank), span)
    return found


def clipped(held: Iterable[Holding], span: Span) -> list[Holding]:
    return [each._replace(span=part) for each in held if not (part := each.span.within(span)).empty]


def members_of(series: Mapping[str, Sequence[Holding]], calendar: Calendar) -> Members:
    found = defaultdict(list)
    for held in series.values():
        for symbol, span in needed(held, calendar):
            found[symbol].append(span)
    return {symbol: union(spans) for symbol, spans in sorted(found.items())}


def with_blind_spots(members: Members, fronts: Holdings, calendar: Calendar) -> Members:
    """Those are owed too, even where the roll that they delayed is after the range."""
    owed = dict(members)
    for front in fronts.values():
        for symbol, span in blind_spots(front, calendar):
            owed[symbol] = union(owed.get(symbol, ()), [span])
    return owed


def roll_gaps(closes: Closes) -> dict[str, list[RollGap]]:
    """Once `closes` has seen every record."""
    calendar, found, close_on = closes.scope.calendar, {}, closes.by_day()
    sessions = calendar.session_days
    for name, held in closes.scope.series.items():
        firsts = sessions.searchsorted(
            calendar.day_numbers(np.array([each.span.start for each in held[1:]], np.int64))
        )
        found[name] = []
        for (old, new), at in zip(pairwise(held), firsts.tolist(), strict=True):
            last, first = sessions[np.clip([at - 1, at], 0, len(sessions) - 1)].tolist()
            symbols = old.contract.symbol, new.contract.symbol
            old_close, new_close = (_exact(close_on(symbol, last)) for symbol in symbols)
            # A range that begins after the old contract's last record, as on a weekend, has no such roll.
            if old is held[0] and old_close is None and last <= calendar.day_range(old.span).start:
                continue
            found[name].append(
                RollGap(name, day_from_number(last), day_from_number(first), *symbols, old_close, new_close)
            )
    return found


def _exact(close: float) -> Decimal | None:
    return None if np.isnan(close) else Decimal(np.format_float_positional(close, trim="-"))


def stitched(
    bars: Iterable[pa.Table], closes: Closes, adjust: str | None, schema: pa.Schema, *, floats: bool
) -> Iterator[pa.Table]:
    """Reading `bars` fills `closes`. Where they are adjusted they wait on disk, since later gaps count."""
    series = closes.scope.series
    with scratch() as folder:
        steps = {name: np.zeros(len(held)) for name, held in series.items()}
        if adjust:
            spool = Spool(folder)
            for table in bars:
                spool.add(table)
            for name, gaps in roll_gaps(closes).items():
                if series[name]:
                    steps[name][-len(gaps) - 1 :] = _steps(gaps, adjust)
            bars = spool.take()
        layers = list(_layers(series, steps))
        for table in bars:
            parts = [_of_one_layer(table, layer, adjust, floats=floats) for layer in layers]
            if len(rows := in_time_order(pa.concat_tables(parts), "open_time")):
                yield rows.select(schema.names)


def _steps(gaps: Sequence[RollGap], adjust: str) -> np.ndarray:
    """What each holding's prices gain, or are multiplied by. The last stay as they traded."""
    steps = [Decimal(adjust == "ratio")]
    for gap in reversed(gaps):
        roll = f"The roll of {gap.series} from {gap.old} to {gap.new} after {gap.last_day}"
        if gap.old_close is None or gap.new_close is None:
            raise UsageError(
                f"{roll} lacks a close on that day. Add it, roll on another, or leave out adjust."
            )
        if adjust == "ratio" and min(gap.old_close, gap.new_close) <= 0:
            raise UsageError(
                f"{roll} has closes of {gap.old_close} and {gap.new_close}, and a ratio needs prices above "
                'zero. Use adjust="difference".'
            )
        steps.append(
            steps[-1] * gap.new_close / gap.old_close
            if adjust == "ratio"
            else steps[-1] + gap.new_close - gap.old_close
        )
    return np.array(steps[::-1], float)


class _Layer(NamedTuple):
    """Series that share no contract, so that each bar is of one at most. The arrays go by its spans."""

    spans: SymbolSpans
    names: pa.Array
    steps: np.ndarray


def _layers(series: Mapping[str, Sequence[Holding]], steps: Mapping[str, np.ndarray]) -> Iterator[_Layer]:
    layers: list[dict[str, list[tuple[Span, str, float]]]] = [{}]
    for name, held in series.items():
        symbols = {each.contract.symbol for each in held}
        if (layer := next((each for each in layers if symbols.isdisjoint(each)), None)) is None:
            layers.append(layer := {})
        for (contract, span), step in zip(held, steps[name].tolist(), strict=True):
            layer.setdefault(contract.symbol, []).append((span, name, step))
    for layer in layers:
        flat = [each for its in layer.values() for each in its]
        spans = SymbolSpans({symbol: [span for span, *_ in its] for symbol, its in layer.items()})
        yield _Layer(
            spans, pa.array([name for _, name, _ in flat], pa.string()), np.array([step for *_, step in flat])
        )


def _of_one_layer(bars: pa.Table, layer: _Layer, adjust: str | None, *, floats: bool) -> pa.Table:
    places = layer.spans.find(bars["symbol"], integers(bars["open_time"]))
    bars, places = bars.filter(places >= 0), places[places >= 0]
    names, steps = layer.names.take(places), layer.steps[places]
    columns: dict[str, Any] = {"symbol": names, "instrument": names, "contract": bars["symbol"]}
    if "close" in bars.column_names:
        columns["raw_close"] = bars["close"]
    for name in set(PRICES).intersection(bars.column_names if adjust else ()):
        raw = floats_of(column := one_array(bars[name]))
        if adjust == "ratio" and (raw <= 0).any():
            at = int((raw <= 0).argmax())
            problem = (
                f"{bars['symbol'][at]} has a {name} of {raw[at]:g}, and a ratio needs prices above zero."
            )
            raise UsageError(f'{problem} Use adjust="difference".')
        moved = raw * steps if adjust == "ratio" else np.round(raw + steps, 10)
        columns[name] = as_values(column, moved, steps != (adjust == "ratio"), floats)
    return with_columns(bars, columns)
