"""Trend following on a continuous future, traded in its real contracts.

    python trend.py ES 2002-01-02 2012-01-01

The signal comes from the back-adjusted series. The size comes from the raw price and the multiplier, since
adjusted levels are not what anyone paid. It counts no fees.
"""

import sys
from decimal import Decimal

from marketdata_assets.api import Candle, Roll, connect

LOOKBACK, EXPOSURE = 100, Decimal(1_000_000)

series, start, end = sys.argv[1:]
plan = connect().plan(series, start, end)
multipliers = {
    each["symbol"]: Decimal(each["contract"]["multiplier"] or 1) for each in plan.manifest["instruments"]
}
# A change of the adjusted close is free of later rolls, though its level is not.
bars = plan.frame(series, adjust="difference").set_index("trading_day")
trend = bars["close"].diff(LOOKBACK).fillna(0)

held, lots, price, profit = bars["contract"].iloc[0], 0, Decimal(0), Decimal(0)
for event in plan.events():
    if isinstance(event, Roll):
        held, price = event.new, event.new_close  # sold at the old one's close, and bought at the new one's
    elif isinstance(event, Candle) and event.symbol == held:
        profit += lots * (event.close - price) * multipliers[held]
        price, signal = event.close, trend[f"{event.trading_day}"]
        lots = int(EXPOSURE / (price * multipliers[held])) * (int(signal > 0) - int(signal < 0))

print(f"plan={plan.path}")
print(f"days={len(bars)} rolls={len(plan.rolls(series))} profit={profit:.2f}")
