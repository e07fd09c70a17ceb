"""Cross-sectional momentum over a universe, on total returns from a pinned plan.

Run it in this folder, after `marketdata sync`. To repeat a result, give it the plan's folder.
"""

import sys
from datetime import timedelta

from marketdata_assets.api import connect, open_plan

FEED, LOOKBACK, HELD = "sim_shares_1h", 24, 2

if len(sys.argv) > 1:
    plan = open_plan(sys.argv[1])
else:
    store = connect()
    start = store.feeds().set_index("feed")["first"][FEED]
    plan = store.plan(FEED, start, start + timedelta(days=5), universe="sim_index", members_only=False)

# Every member has all its prices: one that joins has a past, and one that leaves has the fall that follows.
closes = plan.frame(FEED, wide="close", adjust="total_return")
days = plan.frame(FEED).groupby("open_time")["trading_day"].first()
members = plan.members().reindex(days, columns=closes.columns, fill_value=False).to_numpy()
returns = closes / closes.shift() - 1
momentum = (closes / closes.shift(LOOKBACK) - 1).where(members)

# The best members are bought at one close and held to the next, members still or not.
weights = (momentum.rank(axis="columns", ascending=False) <= HELD) / HELD
earned = (weights.shift() * returns).sum(axis="columns")

print(f"plan={plan.path}")
print(f"bars={len(closes)} worst={returns.min().min():.2%} return={(1 + earned).prod() - 1:.4%}")
