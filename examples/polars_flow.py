"""Each hour's buying and selling, from the store into Polars: python polars_flow.py TRADES_FEED"""

import sys

import polars as pl

from marketdata_assets.api import connect

trades = pl.DataFrame(connect().arrow(sys.argv[1]))  # sizes are Decimal, so the sums are exact
flow = (
    trades.group_by("symbol", hour=pl.col("executed_at").dt.truncate("1h"))
    .agg(
        bought=pl.col("size").filter(pl.col("side") == "buy").sum(),
        sold=pl.col("size").filter(pl.col("side") == "sell").sum(),
    )
    .sort("symbol", "hour")
)
print(flow.write_csv(), end="")
