"""A small seeded market that arrives as files and is then corrected. It is the soak's source of truth.

Nothing here comes from the product. A record is a tuple of its symbol, its time in ns, and its values.
"""

from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby

MINUTE, DAY = 60 * 10**9, 86_400 * 10**9
FIRST = int(datetime(2024, 1, 29, tzinfo=UTC).timestamp()) * 10**9  # so that a month begins under fire
SYMBOLS = ("A", "B/é")
BAR = 15 * MINUTE
TRADES_A_DAY, OVERLAP = 288, 10  # a day's file begins with the last trades of the day before
KINDS = {"trades": "trades", "bars": "candles", "quotes": "quotes"}
COLUMNS = {
    "trades": ("price", "size", "trade_id"),
    "bars": ("open", "high", "low", "close", "volume"),
    "quotes": ("bid", "ask"),
}


def day_of(record):
    return (record[1] - FIRST) // DAY


def iso(time):
    return f"{datetime.fromtimestamp(time // 10**9, UTC):%Y-%m-%dT%H:%M:%SZ}"


class Market:
    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.days = {name: [] for name in KINDS}  # each day's records
        self.withheld = None  # a bar that its file lacks for now
        self.altered = []  # each record that was corrected or withheld, as it was
        for name in [*KINDS] * 2:
            self.add_day(name)

    def records(self, name):
        return sorted(record for day in self.days[name] for record in day)

    def gaps(self, name):
        hole = self.withheld if name == "bars" else None
        return [(hole[0], iso(hole[1]), iso(hole[1] + BAR))] if hole else []

    def minute_bars(self):
        """Of the trades: open, high, low, close, volume and count."""
        bars = []
        for (symbol, minute), trades in groupby(self.records("trades"), lambda t: (t[0], t[1] // MINUTE)):
            _, _, prices, sizes, _ = zip(*trades, strict=True)
            values = prices[0], max(prices), min(prices), prices[-1], sum(sizes), len(prices)
            bars.append((symbol, minute * MINUTE, *values))
        return bars

    def change(self, name):
        """A new day, a correction or both. Gives words for what it did."""
        ways = [self.add_day, self.correct, *([self.withhold_or_give] if name == "bars" else [])]
        chosen = [way for way in ways if self.chance.random() < 0.6] or [self.correct]
        return [way(name) for way in chosen]

    def add_day(self, name):
        day = len(self.days[name])
        start, price = FIRST + day * DAY, self._price
        if name == "trades":  # three to a minute, every quarter of an hour
            rows = [
                (start + n // 3 * BAR + n % 3 * 10**10, n + day * TRADES_A_DAY) for n in range(TRADES_A_DAY)
            ]
            made = [(s, at, price(), price() / 100, f"{n + 1}") for s in SYMBOLS for at, n in rows]
        else:
            values = lambda: (price(), 102, 99, price(), price()) if name == "bars" else (price(), 102)  # noqa: E731
            made = [(s, at, *values()) for s in SYMBOLS for at in range(start, start + DAY, BAR)]
        self.days[name].append(made)
        self._deliver(name, day)
        return "a new day"

    def correct(self, name):
        """Now and then with more decimals than before, so that every Parquet file is written again."""
        day, at = self._some_record(name)
        decimals = self.chance.choice([2, 2, 7 + len(self.days[name])])
        self.altered.append(record := self.days[name][day][at])
        self.days[name][day][at] = (*record[:2], self._price(decimals), *record[3:])
        self._deliver(name, day)
        return "a correction"

    def withhold_or_give(self, name):
        if bar := self.withheld:
            self.days[name][day_of(bar)].append(bar)
            self.days[name][day_of(bar)].sort()
            self.withheld = None
        else:
            day, at = self._some_record(name)
            bar = self.withheld = self.days[name][day].pop(at)
            self.altered.append(bar)
        self._deliver(name, day_of(bar))
        return "a hole" if self.withheld else "a hole mended"

    def _some_record(self, name):
        """Away from midnight, where files overlap."""
        day = self.chance.randrange(len(self.days[name]))
        inner = [
            at for at, record in enumerate(self.days[name][day]) if 2 < record[1] % DAY // (60 * MINUTE) < 21
        ]
        return day, self.chance.choice(inner)

    def _price(self, decimals=2):
        return 100 + Decimal(self.chance.randrange(1, 10**decimals)).scaleb(-decimals)

    def _deliver(self, name, day):
        records = self.days[name][day]
        if name == "trades" and day:
            before = defaultdict(list)
            for trade in self.days[name][day - 1]:
                before[trade[0]].append(trade)
            records = [*(trade for its in before.values() for trade in its[-OVERLAP:]), *records]
        rows = [(symbol, iso(at), *values) for symbol, at, *values in sorted(records, key=lambda r: r[1])]
        text = "".join(",".join(map(str, row)) + "\n" for row in [("symbol", "time", *COLUMNS[name]), *rows])
        (self.project.folder / name).mkdir(exist_ok=True)
        self.project.write("arriving", text).rename(self.project.folder / name / f"{day:02}.csv")
