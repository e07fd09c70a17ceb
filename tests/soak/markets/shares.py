"""Daily bars of more shares than a batch holds, with their splits and dividends."""

from decimal import Decimal
from math import isclose, prod

from tests.builders import feed
from tests.soak.markets.base import DAY, FIRST, Market, csv, date, same

SYMBOLS = [f"S{n:02}" for n in range(12)]


class Shares(Market):
    struck = ("shares",)
    first_days = 12

    def open(self):
        self.splits, self.dividends = set(), {}  # by symbol and day. Each split is two for one
        super().open()
        self.pay("shares")

    def settings(self):
        prices = self.table("shares", store=self.any_store(), timeframe="1d", prices="raw", actions="actions")
        return prices + feed("actions", kind="actions", path="actions.csv", venue=None, symbols=None)

    def synced_with(self, name):
        return name, "actions"

    def ways(self, name):
        return [self.add_day, self.correct, self.withhold_or_give, self.split, self.pay]

    def make_day(self, name, day):
        bars = []
        for symbol in SYMBOLS:
            prices = (self.price(), Decimal(102), Decimal(99), self.price())
            shares = self._shares(symbol, day)
            bars.append((symbol, FIRST + day * DAY, *(price / shares for price in prices), 1000))
        return bars

    def _shares(self, symbol, day):
        """How many one share has become by then."""
        return 2 ** sum(its == symbol and ex <= day for its, ex in self.splits)

    def correct(self, name):
        bar = self.inner_record(name)
        return "a correction" + self.replace_record(name, bar, (*bar[:-1], bar[-1] + 1))

    def split(self, name):
        """Not within a week of the symbol's last, which would rightly be doubted as a repeat."""
        day, first = len(self.days[name]), self.chance.randrange(len(SYMBOLS))
        recent = {symbol for symbol, ex in self.splits if ex > day - 7}
        self.splits.add((next(each for each in SYMBOLS[first:] + SYMBOLS if each not in recent), day))
        self.add_day(name)
        self._write_actions()
        return "a split"

    def pay(self, name):
        """A dividend comes or is corrected, and an earlier one may be taken back. Few symbols pay twice."""
        if len(self.dividends) > 1 and self.chance.random() < 0.3:
            del self.dividends[self.chance.choice(sorted(self.dividends))]
        symbol = self.chance.choice(SYMBOLS)
        known = [ex for its, ex in self.dividends if its == symbol]
        day = known[0] if known else self.chance.randrange(1, len(self.days[name]))
        amount = self.dividends.get((symbol, day), self.price() / 1000 / self._shares(symbol, day))
        self.dividends[symbol, day] = amount + Decimal("0.001")
        self._write_actions()
        return "a dividend"

    def _write_actions(self):
        rows = [(symbol, date(day), "split", 2, "") for symbol, day in sorted(self.splits)]
        rows += [(symbol, date(day), "dividend", "", cash) for (symbol, day), cash in self.dividends.items()]
        header = "symbol", "ex_date", "action", "ratio", "amount"
        self.save(self.project.folder / "actions.csv", csv(header, *rows))

    def assert_read_rightly(self, store):
        actions = store.frame("actions", exact=True)
        found = [(a.symbol, f"{a.ex_date}"[:10], a.ratio or a.amount) for a in actions.itertuples()]
        expected = [*((key, 2) for key in self.splits), *self.dividends.items()]
        same("the actions", sorted(found), sorted((s, date(day), value) for (s, day), value in expected))
        self._assert_total_returns(store.frame("shares", adjust="total_return"))

    def _assert_total_returns(self, adjusted):
        closes = {(bar[0], (bar[1] - FIRST) // DAY): bar[5] for bar in self.records("shares")}
        assert len(adjusted) == len(closes)
        for bar in adjusted.itertuples():
            symbol, day = bar.symbol, (bar.open_time.value - FIRST) // DAY
            paid = [key for key in self.dividends if key[0] == symbol and key[1] > day]
            if all(key in closes for key in paid):  # a dividend in a hole has no close of its own
                reinvested = prod(closes[key] / (closes[key] + self.dividends[key]) for key in paid)
                split = self._shares(symbol, len(self.days["shares"])) // self._shares(symbol, day)
                assert isclose(bar.close, closes[symbol, day] * reinvested / split), (
                    f"the total return: {bar}"
                )
