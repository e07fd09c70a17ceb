"""Daily bars of three contracts, and a series that rolls by volume. A corrected volume moves its rolls."""

from decimal import Decimal

from tests.soak.markets.base import DAY, FIRST, Market, csv, date, day_of, same

CONTRACTS = ["CLG2024", "CLH2024", "CLJ2024"]
FEBRUARY = 3  # the first day on which March's contract may be left


class Futures(Market):
    struck = ("futures",)
    first_days = 12

    def open(self):
        super().open()
        self.multiplier = 999
        self.change_terms("futures")

    def settings(self):
        bars = self.table("futures", store=self.any_store(), timeframe="1d", contracts="contracts.csv")
        return bars + '[continuous.CL]\nfeed = "futures"\n'

    def ways(self, name):
        return [self.add_day, self.correct_volume, self.correct_close]

    def change(self, name):
        terms = [self.change_terms(name)] if self.chance.random() < 0.3 else []
        return [*terms, *super().change(name)]

    def make_day(self, name, day):
        return [
            (symbol, FIRST + day * DAY, self.price(), 102, 99, self.price(), self._volume(symbol, day))
            for symbol in CONTRACTS
        ]

    def _volume(self, symbol, day):
        """No two are equal. Now and then a later contract has the most."""
        surges = day > FEBRUARY and self.chance.random() < 0.1
        return (1000 if surges else 100) * self.chance.randint(6, 9) // (1 + CONTRACTS.index(symbol)) ** 2 + 1

    def correct_volume(self, name):
        """The day that decided a roll is corrected so that it does not, or another day now does."""
        rolls = self._rolls()
        if rolls and self.chance.random() < 0.5:
            day, _, symbol = self.chance.choice(rolls)
            bar, volume = self._bar(symbol, day - 1), 10
        else:
            day = self.chance.randrange(FEBRUARY + 1, len(self.days[name]))
            bar = self._bar(self.chance.choice(CONTRACTS[1:]), day)
            volume = max(each[-1] for each in self.days[name][day]) + 1
        self.replace_record(name, bar, (*bar[:-1], volume))
        return "a volume corrected" if rolls == self._rolls() else "a roll moved"

    def correct_close(self, name):
        bar = self.inner_record(name)
        return "a correction" + self.replace_record(name, bar, (*bar[:5], bar[5] + Decimal("0.01"), bar[6]))

    def change_terms(self, name):
        self.multiplier += 1
        rows = ((symbol, self.multiplier) for symbol in CONTRACTS)
        self.save(self.project.folder / "contracts.csv", csv(("symbol", "multiplier"), *rows))
        return "new terms"

    def _bar(self, symbol, day):
        return self.days["futures"][day][CONTRACTS.index(symbol)]

    def _held(self):
        """Each day's contract."""
        held = [CONTRACTS[0]]
        for bars in self.days["futures"][:-1]:
            held.append(max(bars[CONTRACTS.index(held[-1]) :], key=lambda bar: bar[-1])[0])
        return held

    def _rolls(self):
        """Each one's first day, and the old and the new contract."""
        held = self._held()
        return [(day, held[day - 1], held[day]) for day in range(1, len(held)) if held[day - 1] != held[day]]

    def assert_read_rightly(self, store):
        gaps = {
            day: self._bar(new, day - 1)[5] - self._bar(old, day - 1)[5] for day, old, new in self._rolls()
        }
        bars = [self._bar(symbol, day) for day, symbol in enumerate(self._held())]
        expected = [(b[0], b[1], b[5] + sum(gaps[day] for day in gaps if day > day_of(b))) for b in bars]
        plan = store.plan("CL", date(0), date(len(bars)))
        span = date(0), date(len(bars))
        for frame in (
            store.frame("CL", *span, adjust="difference", exact=True),
            plan.frame("CL", adjust="difference", exact=True),
        ):
            same(
                "the series", [(b.contract, b.open_time.value, b.close) for b in frame.itertuples()], expected
            )
        rolled = [(event.old, event.new) for event in plan.events() if event.kind == "roll"]
        same("the plan's rolls", rolled, [roll[1:] for roll in self._rolls()])
        terms = {int(each["contract"]["multiplier"]) for each in plan.manifest["instruments"]}
        assert terms == {self.multiplier}, f"the plan has the multipliers {terms}"
