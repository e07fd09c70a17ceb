"""A vectorised moving-average backtest over a plan's bars: python pandas_backtest.py PLAN_FOLDER FEED"""

import sys

from marketdata_assets.api import open_plan

FAST, SLOW = 3, 12

plan, feed = open_plan(sys.argv[1]), sys.argv[2]
closes = plan.frame(feed, timeframe="5m", session="regular", wide="close")  # a column for each symbol

long = closes.rolling(FAST).sum() * SLOW > closes.rolling(SLOW).sum() * FAST
# A row is known only when its bar has closed, so its signal earns the next row's change.
held = long.shift(1, fill_value=False)
profits = closes.diff().where(held, 0).sum()

for symbol, profit in profits.items():
    print(f"symbol={symbol} bars_held={held[symbol].sum()} profit={profit:.2f}")
