"""Prices against the splits and dividends on record: what those explain, and where the two disagree."""

from collections import Counter
from collections.abc import Iterator
from math import log
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.calendars.currencies import currency_of, is_hundredth, may_be_in_hundredths, whole_unit
from resources.core.intervals import Span
from resources.core.times import DAY, day_from_number
from resources.coverage.flags import Flag, Label
from resources.coverage.symptoms import Symptom
from resources.records.actions import are, at_close, at_previous_close, effects, floats
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed, Prices
from resources.suspects.rollups import Rollups, rollup_span

_TELLING = log(1.2)  # a smaller split is lost in an ordinary day's move
_FAR_OFF = log(1.8)
# A symbol's usual daily move is taken to be no less than this, and twice that where few days show it.
_LEAST_MOVE, _ENOUGH_DAYS, LOOK_BACK = 0.01, 20, 60 * DAY
_MANY_MOVES, _TOO_MANY_MOVES, _LEAST_LEFT_OVER = 3, 6, log(1.2)
_LEAST_YIELD = 0.001  # where prices may be in pence. A smaller dividend is likelier to be in pounds
_SOON = 4  # days, within which a like action may be a repeat
_ROUNDING = 2e-4  # of an adjusted close, beyond what its digits show


def basis_shown(ratio: float, before: float, after: float) -> Prices | None:
    """What the closes on either side of a split show them to be, if they can tell."""
    fall, size = log(before / after), abs(log(ratio))
    if size < _TELLING:
        return None
    if abs(fall) < size / 3:
        return Prices.SPLIT_ADJUSTED
    return Prices.RAW if abs(fall - log(ratio)) < size / 3 else None


class _Day(NamedTuple):
    """The actions between two records, and the prices around them."""

    ratio: float
    amount: float
    before: float
    open: float
    close: float
    usual: float  # the size of a move over that time, as a logarithm


def action_flags(
    feed: Feed, calendar: Calendar, rollups: Rollups, actions: pa.Table, *, strictly: bool = False
) -> Iterator[tuple[Label, Flag]]:
    """Each on the first record after an action. `rollups` has the days on both sides of every one.

    It should have the weeks before, too. `strictly` needs none: it gives all that those could confirm.
    """
    rollups = rollups[rollups["close"] > 0]
    days = calendar.day_numbers(rollups["first_ns"])
    places, ratios, amounts = effects(actions, _firsts_after(feed, calendar, rollups, actions))
    closes = np.append(rollups["close"], np.inf)[places]
    is_large = (ratios != 1) | (amounts > _MANY_MOVES * _LEAST_MOVE * closes)
    chosen = is_large & (places < len(rollups))
    for at, ratio, amount in zip(*(each[chosen].tolist() for each in (places, ratios, amounts)), strict=True):
        span = rollup_span(feed, calendar, int(rollups["first_ns"][at]))
        close = float(rollups["close"][days.searchsorted(days[at], "right") - 1])
        fall = ratio if feed.prices in (None, Prices.RAW) else 1
        if amount > close:
            fall *= 1 + amount / close
        if fall != 1 and feed.prices is not Prices.ADJUSTED:
            yield Label.SPLIT, Flag(span, fall)
        if not (at and feed.prices):
            continue
        usual = _LEAST_MOVE if strictly else _usual_move(calendar, rollups[:at], days[: at + 1])
        day = _Day(ratio, amount, float(rollups["close"][at - 1]), float(rollups["open"][at]), close, usual)
        if flag := _mismatch(feed, day, rollups[at]):
            yield Label.ACTION_MISMATCH, flag._replace(span=span)


def _firsts_after(feed: Feed, calendar: Calendar, rollups: Rollups, actions: pa.Table) -> Ints:
    if feed.daily:
        return calendar.day_numbers(rollups["first_ns"]).searchsorted(integers(actions["trading_day"]))
    return rollups["first_ns"].searchsorted(integers(actions["time_ns"]))


def _usual_move(calendar: Calendar, earlier: Rollups, days: Ints) -> float:
    """From the closes of the weeks before. `days` has those of the rollups, and then that of the action."""
    recent = days[:-1] >= days[-1] - LOOK_BACK // DAY
    closes = earlier["close"][recent & (np.diff(days) > 0)]
    moves = np.abs(np.diff(np.log(closes)))
    # The mean of all but the largest, which may be those of other actions.
    usual = 1.5 * np.sort(moves)[: len(moves) * 9 // 10].mean() if len(moves) >= 5 else 0
    sessions = np.diff(calendar.session_days.searchsorted(days[-2:]))[0]
    return max(usual, _LEAST_MOVE * (1 if len(moves) >= _ENOUGH_DAYS else 2)) * max(sessions, 1) ** 0.5


def _mismatch(feed: Feed, day: _Day, first: Any) -> Flag | None:
    assert feed.prices
    seen = day.before, day.close, feed.prices.value
    if all(_contradicts(feed.prices, day, price) for price in (day.close, day.open) if price > 0):
        if day.ratio != 1:
            return Flag(Span(0, 0), symptom=Symptom.SPLIT_UNSEEN, details=(day.ratio, *seen))
        return Flag(Span(0, 0), symptom=Symptom.PAYMENT_UNSEEN, details=(day.amount, *seen))
    is_raw = basis_shown(day.ratio, day.before, day.close) is Prices.RAW
    if is_raw and (stale := _stale_price(feed, first, day.before, day.ratio)):
        return Flag(Span(0, 0), symptom=Symptom.PRICE_BEFORE_SPLIT, details=(day.ratio, stale, day.close))
    return None


def _contradicts(prices: Prices, day: _Day, price: float) -> bool:
    """Whether the move to that price is far from what the actions would give, or nearer to a mistake's."""
    split, move = log(day.ratio), log(day.before / price)
    share = day.amount / day.before * (day.ratio if prices is Prices.RAW else 1)
    if share >= 1:
        return prices is not Prices.ADJUSTED
    paid = -log(1 - share)
    expected, *mistakes = {
        Prices.RAW: (split + paid, paid, paid - split, split),
        Prices.SPLIT_ADJUSTED: (paid, paid + split, 0),
        Prices.ADJUSTED: (0, split, paid),
    }[prices]
    left_over, telling = abs(move - expected), min(_MANY_MOVES * day.usual, _FAR_OFF / 2)
    too_much = min(max(_TOO_MANY_MOVES * day.usual, _LEAST_LEFT_OVER), _FAR_OFF)
    if split and abs(expected) > telling and left_over > too_much:
        return True
    nearer = (each for each in mistakes if abs(move - each) < left_over)
    return left_over > telling and any(abs(each - expected) > telling for each in nearer)


def record_flags(
    feed: Feed, calendar: Calendar, rollups: Rollups, actions: pa.Table, span: Span
) -> Iterator[tuple[Label, Flag]]:
    """For those in `span` of all a symbol's actions, the doubts that no price could settle."""
    firsts, times = _firsts_after(feed, calendar, rollups, actions), integers(actions["time_ns"])
    for row, flag in (
        *_doubts_on_record(feed, actions),
        *_tiny_dividends(feed, rollups["close"], firsts, actions),
    ):
        if span.start <= times[row] < span.end and len(rollups):
            at = int(rollups["first_ns"][min(firsts[row], len(rollups) - 1)])
            if firsts[row] < len(rollups) or are(actions, "delisting")[row]:
                yield Label.ACTION_MISMATCH, flag._replace(span=rollup_span(feed, calendar, at))


def delisting_flags(feed: Feed, calendar: Calendar, rollups: Rollups, actions: pa.Table) -> Iterator[Flag]:
    """A share may end with nothing, but not with many times its last price, and it does not trade on."""
    rollups, ends = rollups[rollups["close"] > 0], actions.filter(are(actions, "delisting"))
    days = calendar.day_numbers(rollups["first_ns"])
    for day, amount in zip(integers(ends["trading_day"]).tolist(), floats(ends["amount"]), strict=True):
        after = int(days.searchsorted(day, "right"))
        if after and amount > (close := rollups["close"][after - 1]) * feed.max_jump:
            span = rollup_span(feed, calendar, int(rollups["first_ns"][after - 1]))
            yield Flag(span, symptom=Symptom.PROCEEDS_TOO_HIGH, details=(float(amount), float(close)))
        if after < len(rollups):
            span = rollup_span(feed, calendar, int(rollups["first_ns"][after]))
            yield Flag(span, symptom=Symptom.TRADES_ON, details=(f"{day_from_number(day)}",))


def _doubts_on_record(feed: Feed, actions: pa.Table) -> Iterator[tuple[int, Flag]]:
    """By row. The rows are in order of time."""
    if actions["currency"].null_count < len(actions):
        named = [(row, each) for row, each in enumerate(actions["currency"].to_pylist()) if each]
        own = (
            feed.currency
            or currency_of(feed.calendar)
            or Counter(each for _, each in named).most_common(1)[0][0]
        )
        for row, currency in named:
            other_scale = feed.currency and is_hundredth(currency) != is_hundredth(own)
            if other_scale or whole_unit(currency) != whole_unit(own):
                yield row, Flag(Span(0, 0), symptom=Symptom.OTHER_CURRENCY, details=(currency, own))
    days, given = integers(actions["trading_day"]), actions["derived"].is_null().to_numpy()
    for action, name in (("split", "ratio"), ("dividend", "amount"), ("spinoff", "amount")):
        rows = np.flatnonzero(are(actions, action) & given)
        values = floats(actions[name])[rows]
        soon = np.diff(days[rows]) <= _SOON
        # Some funds pay every day, so only a pair that stands alone counts.
        alone = ~np.pad(soon, 1)[:-2] & ~np.pad(soon, 1)[2:]
        for at in np.flatnonzero(soon & alone & (np.diff(values) == 0)).tolist():
            details = action, float(values[at]), f"{day_from_number(days[rows[at]])}"
            yield int(rows[at + 1]), Flag(Span(0, 0), symptom=Symptom.ACTION_TWICE, details=details)


def _tiny_dividends(
    feed: Feed, closes: np.ndarray, firsts: Ints, actions: pa.Table
) -> Iterator[tuple[int, Flag]]:
    """Pence beside prices in pounds show as a fall that did not come. Pounds beside pence show only so."""
    if not (is_hundredth(feed.currency) if feed.currency else may_be_in_hundredths(feed.calendar)):
        return
    amounts, after = floats(actions["amount"]), np.append(closes, np.nan)[firsts]
    given = are(actions, "dividend") & actions["derived"].is_null().to_numpy()
    for row in np.flatnonzero(given & (amounts < _LEAST_YIELD * after)).tolist():
        if not is_hundredth(actions["currency"][row].as_py() or ""):
            details = float(amounts[row]), float(after[row])
            yield row, Flag(Span(0, 0), symptom=Symptom.TINY_PAYMENT, details=details)


def _stale_price(feed: Feed, rollup: Any, before: float, ratio: float) -> float | None:
    """One in the first record after a split that lies at the old level, and is too near to be a jump."""
    if not 0 < rollup["high"] < rollup["low"] * feed.max_jump:
        return None
    size = abs(log(ratio))
    # After a small split, an ordinary day's range may reach the old level.
    price = float(rollup["open" if size < _FAR_OFF else "high" if ratio > 1 else "low"])
    return price if price > 0 and abs(log(price / before)) < size / 6 else None


def adjusted_close_flags(feed: Feed, calendar: Calendar, bars: pa.Table, actions: pa.Table) -> Iterator[Flag]:
    """Where the vendor's adjusted close of daily bars shows another action than is on record."""
    bars = bars.filter((floats(bars["close"]) > 0) & (floats(bars["adj_close"]) > 0))
    if len(bars) < 2 or feed.prices not in (Prices.RAW, Prices.SPLIT_ADJUSTED):
        return
    close, adjusted = floats(bars["close"]), floats(bars["adj_close"])
    ratios, amounts = _since_the_bar_before(integers(bars["trading_day"]), actions)
    if feed.prices is not Prices.RAW:
        ratios = np.ones_like(ratios)
    basis = adjusted / close
    theirs = basis[:-1] / basis[1:] * ratios  # what they have left for a dividend
    ours = at_close(amounts, close[1:]), at_previous_close(amounts, close[:-1] / ratios)
    slack = _ROUNDING + _rounding(bars["close"], close) + _rounding(bars["adj_close"], adjusted)
    differs = (theirs < np.minimum(*ours) - slack) | (theirs > np.maximum(*ours) + slack)

    # Bars of an earlier download are on an earlier basis, and the step to the next one is no action.
    unadjusted = (basis[:-1] == 1) & (basis[1:] <= 1 + slack)
    large, none = np.abs(np.log(theirs)) > _TELLING, (ratios == 1) & (amounts == 0)
    smoother = np.abs(np.diff(np.log(adjusted))) < np.abs(np.diff(np.log(close)))
    seams = unadjusted | none & np.where(large, ~smoother, theirs > 1)
    for at in np.flatnonzero(differs & ~seams).tolist():
        if large[at] or theirs[at] > 1 + slack[at]:
            shown, recorded = f"a split of about {ratios[at] / theirs[at]:.3g} for 1", ratios[at]
        else:
            amount = max(1 - theirs[at], 0) * close[at] / ratios[at]
            shown = f"a dividend of about {amount:.3g}" if 1 - theirs[at] > slack[at] else "no dividend"
            recorded = amounts[at]
        has = "none" if none[at] or not recorded else f"{recorded:.6g}"
        span = rollup_span(feed, calendar, bars["time_ns"][at + 1].as_py())
        yield Flag(span, symptom=Symptom.ADJUSTED_CLOSE, details=(shown, f"{feed.actions}", has))


def _since_the_bar_before(days: Ints, actions: pa.Table) -> tuple[Any, Any]:
    """The ratio and the amount for each bar but the first."""
    ratios, amounts = np.ones(len(days) + 1), np.zeros(len(days) + 1)
    found = effects(actions, days.searchsorted(integers(actions["trading_day"])))
    ratios[found.places], amounts[found.places] = found.ratios, found.amounts
    return ratios[1:-1], amounts[1:-1]


def _rounding(text: Any, values: Any) -> Any:
    """How far the ratio of each two neighbours may be off. One of them may have lost a final zero."""
    digits = integers(pc.utf8_length(pc.replace_substring_regex(text, r"^[^.]*\.?", "")))
    return 10.0 ** -np.maximum(digits[:-1], digits[1:]) * (1 / values[:-1] + 1 / values[1:])
