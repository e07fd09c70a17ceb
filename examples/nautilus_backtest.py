"""A plan of one symbol's ticks in NautilusTrader's engine: python nautilus_backtest.py PLAN_FOLDER

It needs `pip install nautilus_trader`. The strategy buys one lot at the first quote and sells it at the end.
"""

import sys
from decimal import Decimal

from nautilus_trader.backtest.engine import BacktestEngine, BacktestEngineConfig
from nautilus_trader.config import LoggingConfig
from nautilus_trader.model.data import QuoteTick, TradeTick
from nautilus_trader.model.enums import AccountType, AggressorSide, OmsType, OrderSide
from nautilus_trader.model.identifiers import InstrumentId, Symbol, TradeId, Venue
from nautilus_trader.model.instruments import CurrencyPair
from nautilus_trader.model.objects import Currency, Money, Price, Quantity
from nautilus_trader.trading.strategy import Strategy

from marketdata_assets.api import Manifest, Quote, Trade, open_plan

SIDES = {"buy": AggressorSide.BUYER, "sell": AggressorSide.SELLER, None: AggressorSide.NO_AGGRESSOR}


def instrument_of(manifest: Manifest) -> CurrencyPair:
    """Files do not describe theirs. Its steps are then the finest in the data, and it is in dollars."""
    if len({each["symbol"] for each in manifest["instruments"]}) > 1:
        sys.exit("Make the plan with one --symbol.")
    given, scales = manifest["instruments"][0], manifest["events"]["scales"]

    def step(name: str, *columns: str) -> str:
        """With as many decimals as the data has, since NautilusTrader rounds to them."""
        finest = Decimal(1).scaleb(-max(scales.get(column, 0) for column in columns))
        return f"{Decimal(given[name] or finest) + 0 * finest:f}"

    tick = Price.from_str(step("tick_size", "price", "bid", "ask"))
    lot = Quantity.from_str(step("lot_size", "size", "bid_size", "ask_size"))
    return CurrencyPair(
        InstrumentId(Symbol(given["symbol"]), Venue(given["venue"].upper())),
        Symbol(given["symbol"]),
        base_currency=Currency.from_str(given["base_currency"] or given["symbol"]),
        quote_currency=Currency.from_str(given["quote_currency"] or "USD"),
        price_precision=tick.precision,
        size_precision=lot.precision,
        price_increment=tick,
        size_increment=lot,
        ts_event=0,
        ts_init=0,
    )


def as_tick(event: Trade | Quote, instrument: CurrencyPair) -> TradeTick | QuoteTick:
    """The engine goes by `ts_init`, so that is the plan's time."""
    price, size = instrument.make_price, instrument.make_qty
    if isinstance(event, Trade):
        trade_id = TradeId(event.trade_id or str(event.replay_sequence))
        values = price(event.price), size(event.size), SIDES[event.side], trade_id
        return TradeTick(instrument.id, *values, event.executed_ns, event.replay_ns)
    sizes = (size(shown or instrument.size_increment) for shown in (event.bid_size, event.ask_size))
    values = price(event.bid), price(event.ask), *sizes
    return QuoteTick(instrument.id, *values, event.quoted_ns or event.received_ns, event.replay_ns)


class BuyAndHold(Strategy):
    def __init__(self, instrument: CurrencyPair) -> None:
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


plan = open_plan(sys.argv[1])
instrument = instrument_of(plan.manifest)
engine = BacktestEngine(BacktestEngineConfig(logging=LoggingConfig(bypass_logging=True), run_analysis=False))
engine.add_venue(
    instrument.id.venue, OmsType.NETTING, AccountType.MARGIN, [Money(10**6, instrument.quote_currency)]
)
engine.add_instrument(instrument)
engine.add_data([as_tick(event, instrument) for event in plan.events() if isinstance(event, Trade | Quote)])
engine.add_strategy(strategy := BuyAndHold(instrument))
engine.run()

[position] = engine.cache.positions()
print(f"instrument={instrument.id} tick={instrument.price_increment} lot={instrument.size_increment}")
print(f"trades={strategy.trades} quotes={strategy.quotes}")
print(f"bought={position.avg_px_open} sold={position.avg_px_close}")
