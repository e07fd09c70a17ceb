"""Two symbols' trades, quotes and bars, with the facts that are made of them."""

from itertools import groupby

from tests.soak.markets.base import DAY, FIRST, MINUTE, Market, same

SYMBOLS = ("A", "B/é")
OVERLAP = 10  # a file begins with so many trades of the day before


class Ticks(Market):
    struck = ("trades", "bars")
    bar = 15 * MINUTE

    def open(self):
        super().open()
        for _ in range(self.first_days):
            self.add_day("quotes")

    def settings(self):
        return (
            self.table("trades", store="parquet")
            + self.table("bars", store=self.any_store(), timeframe="15m")
            + self.table("quotes", store="postgres")
        )

    def company(self, name):
        return [*super().company(name), ("drop", "quotes", "--yes")]

    def ways(self, name):
        return [self.add_day, self.correct, self.withhold_or_give if name == "bars" else self.trade_on]

    def make_day(self, name, day):
        quarters, price = range(FIRST + day * DAY, FIRST + (day + 1) * DAY, self.bar), self.price
        if name == "trades":  # three to a minute, every quarter of an hour
            return self._trades([at + n * 10**10 for at in quarters for n in range(3)])
        if name == "bars":
            return [(s, at, price(), 102, 99, price(), price()) for s in SYMBOLS for at in quarters]
        return [(s, at, price(), 102) for s in SYMBOLS for at in quarters]

    def _trades(self, times):
        numbered = list(enumerate(times, 1 + len(self.records("trades")) // len(SYMBOLS)))
        return [(s, at, self.price(), self.price() / 100, f"{n}") for s in SYMBOLS for n, at in numbered]

    def trade_on(self, name):
        last, today = max(record[1] for record in self.days[name][-1]), len(self.days[name]) - 1
        self.days[name][-1] += self._trades([last + n * 10**9 for n in range(1, self.chance.randint(2, 20))])
        return "more trades of the last day" + self.deliver(name, today)

    def correct(self, name):
        """Now and then with more decimals than before, so that every Parquet file is written again."""
        record, decimals = self.inner_record(name), self.chance.choice([2, 2, 7 + len(self.days[name])])
        corrected = (*record[:2], self.price(decimals), *record[3:])
        return "a correction" + self.replace_record(name, record, corrected)

    def repeated_before(self, name, day):
        if name != "trades" or not day:
            return []
        return sorted(self.days[name][day - 1], key=lambda trade: trade[1])[-OVERLAP * len(SYMBOLS) :]

    def assert_read_rightly(self, store):
        expected = []
        for (symbol, minute), trades in groupby(self.records("trades"), lambda t: (t[0], t[1] // MINUTE)):
            _, _, prices, sizes, _ = zip(*trades, strict=True)
            values = prices[0], max(prices), min(prices), prices[-1], sum(sizes), len(prices)
            expected.append((symbol, minute * MINUTE, *values))
        columns = "symbol, time_ns, open, high, low, close, volume, trade_count"
        same("dwd.fact_bar", sorted(self.project.sql(f"SELECT {columns} FROM dwd.fact_bar")), expected)


class Today(Ticks):
    """The last day of the trades is not over, so Parquet keeps its rows as pieces."""

    struck = ("trades",)

    def open(self):
        super().open()
        for _ in range(self.first_days):
            self.add_day("bars")

    def synced_with(self, name):
        """A new day of trades ends the day before for the bars too, whose own sync then files it."""
        return name, "bars"

    @property
    def today(self):
        return FIRST + (len(self.days["trades"]) - 1) * DAY
