"""in_nautilus.py FOLDER KIND EVERY SIZE: buys and sells in turn at each so many of that kind's events."""

import json
import sys
from decimal import Decimal

import offline  # noqa: F401
from nautilus_trader.backtest.engine import BacktestEngine, BacktestEngineConfig
from nautilus_trader.config import LoggingConfig
from nautilus_trader.model.enums import AccountType, BookType, OmsType, OrderSide
from nautilus_trader.model.objects import Money
from nautilus_trader.persistence.catalog import ParquetDataCatalog
from nautilus_trader.trading.strategy import Strategy

folder, kind, every, size = sys.argv[1:]
catalog = ParquetDataCatalog(folder)
instruments = catalog.instruments()
data = {"quote": catalog.quote_ticks, "candle": catalog.bars}.get(
    kind, lambda: catalog.order_book_deltas(batched=True)
)()


class InTurn(Strategy):
    def __init__(self):
        super().__init__()
        self.seen, self.cash = dict.fromkeys((each.id for each in instruments), 0), Decimal(0)

    def on_start(self):
        for each in instruments:
            self.subscribe_quote_ticks(each.id)
            if kind == "book":
                self.subscribe_order_book_deltas(each.id)
        for bar_type in {bar.bar_type for bar in data} if kind == "candle" else ():
            self.subscribe_bars(bar_type)

    def on_bar(self, bar):
        self.act(bar.bar_type.instrument_id)

    def on_quote_tick(self, tick):
        self.act(tick.instrument_id)

    on_order_book_deltas = on_quote_tick

    def act(self, name):
        self.seen[name] += 1
        turn, rest = divmod(self.seen[name], int(every))
        if not rest:
            quantity = self.cache.instrument(name).make_qty(Decimal(size))
            self.submit_order(
                self.order_factory.market(name, OrderSide.BUY if turn % 2 else OrderSide.SELL, quantity)
            )

    def on_order_filled(self, fill):
        value = fill.last_px * fill.last_qty * self.cache.instrument(fill.instrument_id).multiplier
        self.cash += -value if fill.is_buy else value


engine = BacktestEngine(BacktestEngineConfig(logging=LoggingConfig(bypass_logging=True), run_analysis=False))
money = [Money(10**9, instruments[0].quote_currency)]
book_type = BookType.L2_MBP if kind == "book" else BookType.L1_MBP
engine.add_venue(instruments[0].id.venue, OmsType.NETTING, AccountType.MARGIN, money, book_type=book_type)
for each in instruments:
    engine.add_instrument(each)
trades = catalog.trade_ticks()
for each in filter(None, [data, trades]):
    engine.add_data(each)
engine.add_strategy(strategy := InTurn())
engine.run()
kinds = {str(each.id): type(each).__name__ for each in instruments}
print(json.dumps({"cash": str(strategy.cash), "trades": len(trades), "instruments": kinds}))
