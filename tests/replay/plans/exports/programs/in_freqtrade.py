"""in_freqtrade.py FOLDER TIMEFRAME: holds one coin from every day's 02:00 to its 20:00, with no fee."""

import json
import sys
import tempfile
from pathlib import Path

import offline  # noqa: F401
from freqtrade.configuration import Configuration
from freqtrade.data.history import get_datahandler
from freqtrade.enums import RunMode
from freqtrade.exchange import Exchange
from freqtrade.optimize.backtesting import Backtesting

STRATEGY = """
from freqtrade.strategy import IStrategy

class ByTheClock(IStrategy):
    minimal_roi, stoploss = {}, -0.99

    def populate_indicators(self, bars, metadata):
        return bars

    def populate_entry_trend(self, bars, metadata):
        return bars.assign(enter_long=(bars["date"].dt.hour == 1).astype(int))

    def populate_exit_trend(self, bars, metadata):
        return bars.assign(exit_long=(bars["date"].dt.hour == 19).astype(int))

    def custom_stake_amount(self, current_rate, **_):
        return current_rate * 1.0001
"""
folder = Path(sys.argv[1])
[instrument] = json.loads((folder / "export.json").read_text())["instruments"]
pair, base, quote = (instrument[key] for key in ("name", "base_currency", "quote_currency"))
future, no_limit = ":" in pair, {"min": None, "max": None}
market = {"id": base + quote, "symbol": pair, "base": base, "quote": quote, "active": True, "contractSize": 1}
market |= {"spot": not future, "type": "swap" if future else "spot", "swap": future, "linear": future}
market |= {"precision": {"amount": 0.01, "price": float(instrument["tick_size"])}, "info": {}}
market["limits"] = dict.fromkeys(("amount", "cost", "price", "leverage"), no_limit)


def as_the_exchange_would(exchange, *_, **__):
    exchange._markets = {pair: market}
    if future:
        exchange.fill_leverage_tiers()  # from freqtrade's own file


Exchange.reload_markets = as_the_exchange_would
with tempfile.TemporaryDirectory() as home:
    Path(home, "by_the_clock.py").write_text(STRATEGY)
    settings = {"stake_currency": quote, "stake_amount": 10**5, "dry_run_wallet": 10**6, "max_open_trades": 1}
    settings |= {"exchange": {"name": "binance", "pair_whitelist": [pair]}, "dry_run": True, "fee": 0}
    settings |= {"pairlists": [{"method": "StaticPairList"}], "timeframe": sys.argv[2], "export": "none"}
    settings |= {
        f"{end}_pricing": {"price_side": "other", "use_order_book": True} for end in ("entry", "exit")
    }
    settings |= {"trading_mode": "futures", "margin_mode": "isolated"} if future else {}
    Path(home, "config.json").write_text(json.dumps(settings))
    arguments = {"config": [f"{home}/config.json"], "user_data_dir": home, "datadir": str(folder)}
    arguments |= {"strategy": "ByTheClock", "strategy_path": home}
    backtest = Backtesting(Configuration(arguments, RunMode.BACKTEST).get_config())
    backtest.start()
[result] = backtest.results["strategy"].values()
trades = get_datahandler(folder, "feather").trades_load(pair, backtest.trading_mode)
print(
    json.dumps(
        {
            "profit": result["profit_total_abs"],
            "deals": result["total_trades"],
            "volume": trades["amount"].sum(),
        }
    )
)
