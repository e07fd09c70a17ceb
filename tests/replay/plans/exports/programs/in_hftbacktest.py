"""in_hftbacktest.py FOLDER SIZE TIME...: buys and sells in turn at those times, with no delay and no fee."""

import json
import sys
from pathlib import Path

import numpy as np
import offline  # noqa: F401
from hftbacktest import GTC, MARKET, BacktestAsset, HashMapMarketDepthBacktest
from hftbacktest.data import validate_event_order

folder, size, times = Path(sys.argv[1]), float(sys.argv[2]), list(map(int, sys.argv[3:]))
[instrument] = json.loads((folder / "export.json").read_text())["instruments"]
files = [str(folder / name) for name in instrument["files"]]
validate_event_order(np.concatenate([np.load(file)["data"] for file in files]))
asset = BacktestAsset().data(files).linear_asset(1.0).constant_order_latency(0, 0).risk_adverse_queue_model()
asset = asset.no_partial_fill_exchange().trading_value_fee_model(0.0, 0.0).last_trades_capacity(100_000)
run = HashMapMarketDepthBacktest(
    [asset.tick_size(float(instrument["tick_size"])).lot_size(float(instrument["lot_size"]))]
)
run.elapse(1)
tops = []
for number, time in enumerate(times):
    run.elapse(time - run.current_timestamp)
    tops.append([round(run.depth(0).best_bid, 8), round(run.depth(0).best_ask, 8)])
    (run.submit_sell_order if number % 2 else run.submit_buy_order)(0, number, 0.0, size, GTC, MARKET, True)
print(json.dumps({"cash": run.state_values(0).balance, "tops": tops, "trades": len(run.last_trades(0))}))
