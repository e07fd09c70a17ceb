"""A moving-average backtest over a day of simulated bars and quotes.

Run it in this folder, after `marketdata sync`. To repeat a result, give it a plan's folder instead:
that needs no settings and no database.
"""

import sys
from collections import deque
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from marketdata_assets.api import Candle, Event, Plan, Quote, ReplaySessionFactory, connect, open_plan

FAST, SLOW = 10, 30


class Crossover:
    """Holds one unit while the fast average is above the slow one, and trades at the quote after a signal."""

    def __init__(self) -> None:
        self.closes: deque[Decimal] = deque(maxlen=SLOW)
        self.wanted = self.held = self.fills = 0
        self.cash = self.bid = Decimal(0)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Candle) and event.close is not None:
            self.closes.append(event.close)
            if len(self.closes) == SLOW:
                self.wanted = int(sum(list(self.closes)[-FAST:]) * SLOW > sum(self.closes) * FAST)
        elif isinstance(event, Quote) and event.bid is not None and event.ask is not None:
            self.bid = event.bid
            if self.wanted != self.held:
                self.cash += -event.ask if self.wanted else event.bid
                self.held, self.fills = self.wanted, self.fills + 1

    @property
    def profit(self) -> Decimal:
        return self.cash + self.held * self.bid


def recent_plan() -> Plan:
    day = datetime.now(UTC).date() - timedelta(days=2)  # just after midnight, yesterday is still arriving
    with connect() as store:
        return store.plan(["sim_btc_1m", "sim_btc_quotes"], start=day, end=day + timedelta(days=1))


def main() -> None:
    plan = open_plan(sys.argv[1]) if len(sys.argv) > 1 else recent_plan()
    strategy = Crossover()
    ReplaySessionFactory(lambda clock: strategy).create(plan).run()
    print(f"plan={plan.path}")
    print(f"events={plan.records} complete={plan.complete} fills={strategy.fills} profit={strategy.profit}")


if __name__ == "__main__":
    main()
