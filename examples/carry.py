"""A cash-and-carry backtest: long a coin, short its perpetual, and collect the funding.

    python carry.py SPOT_FEED PERPETUAL_FEED FUNDING_FEED 2024-01-01 2024-02-01

The three feeds are candles, candles and funding, with the same symbols. Give it a plan's folder after
the feeds, in place of the dates, to repeat a result with no settings and no database. It counts no fees.
"""

import sys
from collections import defaultdict
from decimal import Decimal

from marketdata_assets.api import (
    Candle,
    Delisted,
    Event,
    Funding,
    ReplayClock,
    ReplaySessionFactory,
    connect,
    open_plan,
)


class Carry:
    """Opens one unit of each leg of a symbol once both have a price, and closes both if either ends."""

    def __init__(self, clock: ReplayClock, spot: str, perpetual: str) -> None:
        self.clock, self.spot, self.perpetual = clock, spot, perpetual
        self.closes: dict[str, dict[str, Decimal]] = defaultdict(dict)  # by symbol, then feed
        self.entries: dict[str, Decimal] = {}  # the basis at which each was opened
        self.funding = self.closed = Decimal(0)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Candle) and event.close is not None:
            self.closes[event.symbol][event.feed] = event.close
            if len(self.closes[event.symbol]) == 2:
                self.entries.setdefault(event.symbol, self.basis(event.symbol))
        elif isinstance(event, Delisted) and event.feed in (self.spot, self.perpetual):
            if event.symbol in self.entries:
                self.closed += self.entries.pop(event.symbol) - self.basis(event.symbol)
            self.closes.pop(event.symbol, None)
        elif isinstance(event, Funding) and event.symbol in self.entries:
            # Longs pay a positive rate, on the position's value at that moment.
            payment = event.rate * (event.mark_price or self.closes[event.symbol][self.perpetual])
            self.funding += payment
            print(f"{self.clock.now().isoformat()} {event.symbol} rate={event.rate:f} received={payment:f}")

    def basis(self, symbol: str) -> Decimal:
        return self.closes[symbol][self.perpetual] - self.closes[symbol][self.spot]

    @property
    def profit(self) -> Decimal:
        held = sum(entry - self.basis(symbol) for symbol, entry in self.entries.items())
        return self.funding + self.closed + held


def main() -> None:
    if len(sys.argv) not in (5, 6):
        sys.exit(__doc__)
    spot, perpetual, funding, *where = sys.argv[1:]
    if len(where) == 1:
        plan = open_plan(where[0])
    else:
        with connect() as store:
            plan = store.plan([spot, perpetual, funding], start=where[0], end=where[1], listing_events=True)
    strategies: list[Carry] = []

    def start(clock: ReplayClock) -> Carry:
        strategies.append(Carry(clock, spot, perpetual))
        return strategies[0]

    ReplaySessionFactory(start).create(plan).run()
    print(f"plan={plan.path}")
    print(f"complete={plan.complete} funding={strategies[0].funding:f} profit={strategies[0].profit:f}")


if __name__ == "__main__":
    main()
