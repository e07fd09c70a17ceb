"""One reply of Yahoo's chart endpoint, with every digit that it gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.calendars.currencies import is_hundredth, whole_unit
from resources.core.times import DAY, HOUR, SECOND, day_from_number, day_number
from resources.providers.shares import Action, split_ratio
from resources.records.tables import floats, pc
from resources.records.trading_days import integers

_PRICES = ("open", "high", "low", "close", "volume")
_ATTRIBUTES = {
    "currency": "currency",
    "fullExchangeName": "exchange",
    "longName": "name",
    "instrumentType": "type",
}
# Of a dividend in hundredths. A smaller one is likelier to be in whole units.
# It is below the yield that makes a dividend suspect, since this one fails the day.
_LEAST_YIELD = Decimal("0.0003")


@dataclass(frozen=True)
class Chart:
    attributes: dict[str, str]
    first_day: date | None
    bars: pa.Table  # those that have a price
    times: Ints  # these two run alongside
    days: Ints
    actions: list[Action]


def read_chart(body: Any, timeframe: str) -> Chart:
    [result] = body["chart"]["result"]
    meta, indicators = result["meta"], result["indicators"]
    if meta["dataGranularity"].replace("60m", "1h") != timeframe:
        raise ValueError("these are other bars than were asked for")
    zone, stamps = meta["exchangeTimezoneName"], result.get("timestamp", [])
    columns = {name: indicators["quote"][0][name] if stamps else [] for name in _PRICES}
    if stamps and "adjclose" in indicators:
        columns["adj_close"] = indicators["adjclose"][0]["adjclose"]
    bars = pa.table(
        {name: pa.array(values, pa.string()) for name, values in {"at": stamps, **columns}.items()}
    )
    bars = bars.filter(~np.isnan([floats(bars[name]) for name in columns][_PRICES.index("close")]))
    times = integers(bars["at"]) * SECOND
    days, first = _days(times, zone), meta.get("firstTradeDate")
    attributes = {ours: meta[theirs] for theirs, ours in _ATTRIBUTES.items() if meta.get(theirs)}
    payer = _Payer(meta["symbol"], meta.get("currency") or "", zone, days, floats(bars["close"]))
    actions = list(payer.actions(result.get("events", {})))
    return Chart(
        attributes, _day(first, zone) if first else None, bars.drop_columns("at"), times, days, actions
    )


def _days(times: Ints, zone: str) -> Ints:
    """A daily stamp is the open. One that stands for midnight may be an hour or two early, by summer time."""
    local = integers(pc.local_timestamp(pa.array(times, pa.timestamp("ns", zone))))
    return (local + np.where(local % HOUR == 0, 2 * HOUR, 0)) // DAY


def _day(seconds: str, zone: str) -> date:
    return day_from_number(_days(np.array([int(seconds) * SECOND]), zone)[0])


@dataclass(frozen=True)
class _Payer:
    """What a symbol's events are judged by."""

    symbol: str
    currency: str
    zone: str
    days: Ints
    closes: np.ndarray

    def actions(self, events: Any) -> Iterator[Action]:
        for split in events.get("splits", {}).values():
            ratio = split_ratio(split["numerator"], split["denominator"])
            yield Action(_day(split["date"], self.zone), "split", ratio)
        yield from (dividends := [self._payment(*each) for each in events.get("dividends", {}).items()])
        for key, event in events.get("capitalGains", {}).items():
            gain = self._payment(f"gain {key}", event)
            if not self._is_included(gain, sum(d.value for d in dividends if d.ex_date == gain.ex_date)):
                yield gain

    def _payment(self, key: str, event: Any) -> Action:
        """In the unit of the prices."""
        day, amount, named = _day(event["date"], self.zone), Decimal(event["amount"]), event.get("currency")
        whole = whole_unit(self.currency) if is_hundredth(self.currency) else None
        price, _ = self._closes_around(day)
        said = f"Yahoo prices {self.symbol} in {self.currency}, and its dividend of {amount} on {day}"
        doubt = ""
        if named and named == whole:
            amount = amount.scaleb(2)
        elif named and is_hundredth(named) and whole_unit(named) == self.currency:
            amount = amount.scaleb(-2)
        elif named and named != self.currency:
            doubt = f"{said} is in {named}."
        elif whole and not named and 0 < float(amount / _LEAST_YIELD) < price:
            doubt = f"{said} is so small that it may be in {whole}."
        return Action(day, "dividend", amount, key, doubt, type=key)

    def _is_included(self, gain: Action, dividend: Decimal | int) -> bool:
        """Some funds' dividends have that day's capital gain added already. The price's fall tells which."""
        before, after = self._closes_around(gain.ex_date)
        return dividend >= gain.value and before - after < float(dividend + gain.value / 2)

    def _closes_around(self, day: date) -> tuple[float, float]:
        """The last one before it, and the next. Either is NaN if there is none."""
        at, closes = self.days.searchsorted(day_number(day)), np.pad(self.closes, 1, constant_values=np.nan)
        return float(closes[at]), float(closes[at + 1])
