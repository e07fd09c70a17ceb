"""The real planner, claims and ledger rules under seeded random faults, with no database and no Dagster.

Runs overlap, die and fail; the vendor omits records; files change or are lost; the clock jumps. Then the faults
stop. What is expected comes from the timetable below, and what is stored from what the runs were given.
"""

import argparse
import random
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import count, product
from pathlib import Path

import numpy as np

from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.ingest.commit import claims
from marketdata_assets.ingest.commit.summary import LoadSummary
from marketdata_assets.ingest.fetch.batch import Evidence
from marketdata_assets.scheduling import planner, work
from resources.calendars.calendar import feed_calendar
from resources.core.intervals import DayRange, Span, clip, union
from resources.coverage import state as ledger
from resources.coverage.entries import Entry, Event
from resources.coverage.state import Coverage
from resources.project.settings_file import parse_settings
from tests.builders import feed
from tests.project import ns

MINUTE, HOUR, DAY = (seconds * 10**9 for seconds in (60, 3600, 86_400))
FIRST, DAYS = ns("2024-01-11"), 7  # from Thursday, over a weekend and a Monday on which New York is closed
END = FIRST + DAYS * DAY
# By calendar: the length of a bar, and when each opens.
TIMETABLES = {
    "24/7": (4 * HOUR, range(FIRST, END, 4 * HOUR)),
    "XNYS": (
        30 * MINUTE,
        [FIRST + day * DAY + half * 30 * MINUTE for day in (0, 1, 5, 6) for half in range(29, 42)],
    ),
}
MOST_ATTEMPTS, MOST_CALM_TICKS = 2, 40


@cache
def _settings(provider, calendar, symbols, max_runs):
    timeframe = f"{TIMETABLES[calendar][0] // MINUTE}m"
    span = {"start": "2024-01-11", "end": "2024-01-17"}
    text = feed(provider=provider, calendar=calendar, symbols=symbols, timeframe=timeframe, **span)
    text += f"[backfill]\nmax_runs = {max_runs}\nmax_attempts = {MOST_ATTEMPTS}\n"
    return parse_settings(text, Path("marketdata.toml"))


class Simulation:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        calendar, self.symbols = chance.choice([*TIMETABLES]), chance.choice([("A",), ("A", "B")])
        self.settings = _settings(
            chance.choice(["simulated", "files"]), calendar, self.symbols, chance.randint(1, 3)
        )
        self.feed, self.days_per_run = self.settings.feed("f"), chance.choice([2, 4, 366])
        self.calendar, (self.step, self.opens) = feed_calendar(self.feed), TIMETABLES[calendar]
        self.now = (
            END + DAY
            if self.feed.from_files
            else FIRST + chance.randint(1, DAYS + 1) * DAY - chance.randrange(DAY)
        )
        self.expected = [(symbol, at) for symbol in self.symbols for at in self.opens]
        # Each bar's version. The last is always there, since a late vendor is rightly asked for ever.
        self.source = {bar: 0 for bar in self.expected if bar[1] == self.opens[-1] or chance.random() > 0.02}
        self.stored, self.refusals = (
            {},
            Counter(),
        )  # when each was fetched and its version; answers without it
        self.coverage = {}
        # A file may reach past the feed's start or end. Nothing ever loads those days.
        self.beyond = [day for day in (FIRST - DAY, END) if chance.random() < 0.5]
        in_files = {(s, at - at % DAY) for s, at in self.source} | {*product(self.symbols, self.beyond)}
        self.unseen = in_files if self.feed.from_files else set()
        self.in_flight, self.cursors, self.last_run, self.ids = [], {}, None, count()
        self.faulty, self.events = True, Counter()

    def play(self):
        for _ in range(self.chance.randint(5, 30)):
            steps = {self.tick: 6, self.advance_a_run: 10, self.pass_time: 4, self.kill_a_run: 1}
            steps |= {self.backfill: 0.5, self.lose_a_file: 0.5, self.cursors.clear: 0.3}
            steps |= {self.change_the_source: 1.5} if self.feed.from_files else {}
            self.chance.choices([*steps], [*steps.values()])[0]()
        self.assert_no_hole_is_hidden()
        self.faulty, self.now = False, max(self.now, END)
        self.come_to_rest()
        self.assert_no_hole_is_hidden()
        self.assert_nothing_more_could_be_had()
        return self.events

    def come_to_rest(self):
        """No wait is longer than a day."""
        for _ in range(MOST_CALM_TICKS):
            while self.in_flight:
                self.advance_a_run()
            self.now += DAY + HOUR
            self.tick(planner.plan_updates, planner.plan_repairs)
            if not self.in_flight:
                return
        raise AssertionError(f"the planner never comes to rest: {[run for run, _ in self.in_flight]}")

    def assert_no_hole_is_hidden(self):
        owed, due = self.state().owed, self.now - self.feed.delay - self.feed.refresh
        for symbol, at in self.expected:
            if at + self.step <= due and (symbol, at) not in self.stored:
                assert any(gap.symbol == symbol and gap.span.start <= at < gap.span.end for gap in owed), (
                    f"{symbol} at {at} is neither stored nor in a gap"
                )

    def assert_nothing_more_could_be_had(self):
        state = self.state()
        for gap in state.owed:
            assert gap.state == "exhausted", f"nothing will ask for {gap}"
            assert not any(
                (gap.symbol, at) in self.stored for at in self.opens if gap.span.start <= at < gap.span.end
            ), f"{gap} is a false alarm"
        for bar, version in self.source.items():
            if bar in self.stored:
                assert self.stored[bar][1] == version, f"the correction of {bar} was never loaded"
            else:
                assert self.refusals[bar] >= MOST_ATTEMPTS, f"{bar} was given up too soon"
        whole = len(self.stored) == len(self.expected)
        assert (state.decision.status == "fresh") == whole, f"it is {state.decision.status}"
        self.events["ended whole" if whole else "ended with reported gaps"] += 1

    def state(self):
        indexed = self.feed.from_files and bool(self.coverage)
        return FeedState(
            self.feed, self.calendar, dict(self.coverage), self.now, self.settings.backfill, indexed=indexed
        )

    def append(self, symbol, entry):
        self.coverage[symbol] = ledger.advance(self.coverage.get(symbol, Coverage()), entry)

    def tick(self, *sensors):
        state = self.state()
        days = DayRange(FIRST // DAY, min(END, self.now + DAY) // DAY)
        for sensor in sensors or [self.chance.choice([planner.plan_updates, planner.plan_repairs])]:
            in_flight, name = [run for run, _ in self.in_flight], sensor.__name__
            launches = self.cursors.get(name, planner.Launches()).after(self.last_run)
            snapshot = planner.FeedSnapshot(
                *(state, days, self.days_per_run),
                source_changed=bool(self.unseen),
                in_flight=in_flight,
                launches=launches,
            )
            plan = planner.allocate(
                [sensor(snapshot)], in_flight, {"ods/f": launches}, self.settings, self.now
            )
            self.cursors[name] = plan.launches.get("ods/f", planner.Launches())
            for run in plan.runs:
                taken = union(other.days for other, _ in self.in_flight if other.days)
                assert not (run.days and clip(taken, run.days)), f"{run} has the days of a run in flight"
                self.in_flight.append((run, self.carry_out(run)))
                self.events["runs"] += 1

    def carry_out(self, run):
        """As a feed's asset does. At each `yield` anything else may happen, or it may die."""
        self.prepare()
        yield
        if run.days and (run.asks is not None or not run.purpose):
            whole = dict.fromkeys(self.symbols, (self.calendar.span_of(run.days.first, run.days.last),))
            asks = work.outstanding(self.state(), run.asks, run.days) if run.purpose else whole
            for symbol, spans in asks.items():
                for span in spans:
                    yield from self.load(symbol, span) if span.start < self.now else ()
        self.last_run = str(next(self.ids))

    def prepare(self):
        for symbol in self.symbols:
            if days := union(Span(day, day + DAY) for its, day in self.unseen if its == symbol):
                spans = union(
                    self.calendar.whole_days(Span(start + 15 * HOUR, end - 3 * HOUR)) for start, end in days
                )
                times = [*self.opens, *(day + 15 * HOUR for day in self.beyond)]
                extent = self.calendar.whole_days(Span(min(times), max(times) + 1))
                self.append(symbol, Entry(Event.CHANGE, extent, self.now, spans))
        self.unseen = set()

    def load(self, symbol, span):
        at, chance = self.now, self.chance
        asked = [(symbol, t) for t in self.opens if span.start <= t < span.end and t + self.step <= at]
        fault = chance.choice([None, None, "failures", "short answers"]) if self.faulty else None
        answer = {bar: self.source[bar] for bar in asked if bar in self.source}
        if fault == "short answers" and not self.feed.from_files:
            first = chance.randint(0, len(answer))
            for bar in [*answer][first : first + chance.choice([1, 3, 100])]:
                del answer[bar]
            self.events[fault] += 1
        yield
        if fault == "failures":
            self.append(symbol, Entry(Event.FAILURE, span, at, note="500", lasting=chance.random() < 0.3))
            self.events[fault] += 1
            return
        times = np.array([time for _, time in answer], np.int64)
        days = np.unique(times // DAY)[:1]  # of the summary, a claim reads only the times and their ends
        seen = LoadSummary(days, days, times[:1], times[-1:], times, None, (), (), (), False, False)
        recent = Span(FIRST, END).within(Span(at - self.feed.recheck, at))
        rechecked = not recent.empty and recent.within(span) == recent
        evidence = Evidence(at, final=self.feed.from_files, rechecked=rechecked, vouched=(span,))
        entry = claims.claim(self.feed, self.calendar, span, evidence, seen, Coverage().anchor).entry
        self.append(symbol, Entry(**vars(entry) | {"rules": self.feed.rules}))
        for bar, version in answer.items():
            self.stored[bar] = max(self.stored.get(bar, (0, 0)), (at, version))
        self.refusals.update(bar for bar in asked if bar not in answer)

    def advance_a_run(self):
        if self.in_flight:
            self.now += 10**6
            run = self.chance.choice(self.in_flight)
            if next(run[1], "ended"):
                self.in_flight.remove(run)

    def pass_time(self):
        self.now += int(self.chance.choice([MINUTE, HOUR, DAY]) * self.chance.random())

    def kill_a_run(self):
        if self.in_flight:
            self.in_flight.pop(self.chance.randrange(len(self.in_flight)))
            self.events["killed runs"] += 1

    def backfill(self):
        """A person's, which heeds no other run."""
        first = FIRST // DAY + self.chance.randrange(DAYS)
        run = planner.Run("", ("ods/f",), DayRange(first, min(first + 3, END // DAY)))
        self.in_flight.append((run, self.carry_out(run)))
        self.events["backfills by hand"] += 1

    def lose_a_file(self):
        """As `doctor` records it."""
        if self.stored:
            symbol, at = self.chance.choice([*self.stored])
            day = self.calendar.whole_days(Span(at, at + 1))
            self.append(symbol, Entry(Event.LOSS, day, self.now, clip(self.coverage[symbol].held, day)))
            self.stored = {
                b: its for b, its in self.stored.items() if b[0] != symbol or not day.start <= b[1] < day.end
            }
            self.events["lost files"] += 1

    def change_the_source(self):
        """A bar is corrected, or one that was lacking comes."""
        lacking = [bar for bar in self.expected if bar not in self.source]
        bar = self.chance.choice(self.chance.choice([lacking or self.expected, self.expected]))
        self.source[bar] = self.source.get(bar, 0) + 1
        self.unseen.add((bar[0], bar[1] - bar[1] % DAY))
        self.events["changed files"] += 1


def outcome(seed):
    try:
        return Simulation(seed).play()
    except Exception:
        print(f"seed {seed} FAILED\n{traceback.format_exc(-1)}", flush=True)
        return Counter(failed=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first; the next ones count on")
    given = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        events = sum(
            pool.map(outcome, range(given.seed, given.seed + given.schedules), chunksize=50), Counter()
        )
    print(*(f"{number:7,} {event}" for event, number in events.most_common()), sep="\n")
    print(f"Schedules of the seeds {given.seed} to {given.seed + given.schedules - 1}:", end=" ")
    print(f"{given.schedules - events['failed']:,} passed, {events['failed']:,} failed")
    return events["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
