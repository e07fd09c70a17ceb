"""A plan of one symbol's ticks in NautilusTrader's engine: python nautilus_backtest.py PLAN_FOLDER

It needs `pip install nautilus_trader`. The strategy buys one lot at the first quote and sells it at the end.
"""

import sys
import tempfile

from nautilus_trader.backtest.engine import BacktestEngine, BacktestEngineConfig
from nautilus_trader.config import LoggingConfig
from nautilus_trader.model.data import QuoteTick, TradeTick
from nautilus_trader.model.enums import AccountType, OmsType, OrderSide
from nautilus_trader.model.instruments import Instrument
from nautilus_trader.model.objects import Money
from nautilus_trader.persistence.catalog import ParquetDataCatalog
from nautilus_trader.trading.strategy import Strategy

from marketdata_assets.api import open_plan


class BuyAndHold(Strategy):
    def __init__(self, instrument: Instrument) -> None:
        super().__init__()
        self.instrument, self.quotes, self.trades = instrument, 0, 0

    def on_start(self) -> None:
        self.subscribe_quote_ticks(self.instrument.id)
        self.subscribe_trade_ticks(self.instrument.id)

    def on_quote_tick(self, tick: QuoteTick) -> None:
        self.quotes += 1
        if self.quotes == 1:
            lot = self.instrument.size_increment
            self.submit_order(self.order_factory.market(tick.instrument_id, OrderSide.BUY, lot))

    def on_trade_tick(self, tick: TradeTick) -> None:
        self.trades += 1

    def on_stop(self) -> None:
        self.close_all_positions(self.instrument.id)


with tempfile.TemporaryDirectory() as folder:
    open_plan(sys.argv[1]).export(folder, to="nautilus")
    catalog = ParquetDataCatalog(folder)
    [instrument], trades, quotes = catalog.instruments(), catalog.trade_ticks(), catalog.quote_ticks()

engine = BacktestEngine(BacktestEngineConfig(logging=LoggingConfig(bypass_logging=True), run_analysis=False))
engine.add_venue(
    instrument.id.venue, OmsType.NETTING, AccountType.MARGIN, [Money(10**6, instrument.quote_currency)]
)
engine.add_instrument(instrument)
engine.add_data(trades)
engine.add_data(quotes)
engine.add_strategy(strategy := BuyAndHold(instrument))
engine.run()

[position] = engine.cache.positions()
print(f"instrument={instrument.id} tick={instrument.price_increment} lot={instrument.size_increment}")
print(f"trades={strategy.trades} quotes={strategy.quotes}")
print(f"bought={position.avg_px_open} sold={position.avg_px_close}")
