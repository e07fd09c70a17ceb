"""What takers paid beyond the middle, in a plan's ticks: python duckdb_slippage.py PLAN_FOLDER"""

import sys

import duckdb

from marketdata_assets.api import open_plan

plan = open_plan(sys.argv[1])
plan.verify()

# At one instant a trade replays before a quote, so it meets the last one that is strictly earlier.
query = """
    WITH events AS (FROM read_parquet($file))
    SELECT trade.symbol, sum(trade.price * trade.size),
        sum(abs(trade.price - (quote.bid + quote.ask) * 0.5) * trade.size)
    FROM (FROM events WHERE kind = 'trade') AS trade
    ASOF JOIN (FROM events WHERE kind = 'quote') AS quote
        ON trade.symbol = quote.symbol AND trade.replay_at > quote.replay_at
    GROUP BY ALL ORDER BY ALL
"""
for symbol, turnover, cost in duckdb.execute(query, {"file": f"{plan.path}/events.parquet"}).fetchall():
    print(f"symbol={symbol} turnover={turnover} cost={cost}")
