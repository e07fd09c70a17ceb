"""All that is known of one feed at one moment, and what follows from it. Pure: `reading` reads one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, cached_property

import numpy as np

from marketdata_assets.freshness.decision import Bucket, Days, Decision, Observation, decide
from marketdata_assets.freshness.recorder import Report
from resources.calendars.calendar import Calendar, Hours, Ints
from resources.calendars.grid import Anchor
from resources.core.intervals import DayRange, DayRanges, Span, Spans, clip, hull, subtract, union
from resources.core.times import DAY, FOREVER, day_from_number, day_number
from resources.coverage.fills import Offer, SecondSource, offers
from resources.coverage.flags import Label, flagged
from resources.coverage.gap_rules import find_gaps
from resources.coverage.gaps import (
    Gap,
    Reason,
    due_until,
    expected_window,
    feed_symbols,
    join_gaps,
    long_empty_spans,
)
from resources.coverage.proof import proof_counts
from resources.coverage.state import Coverage
from resources.settings.model import BackfillSettings, Feed


@dataclass(frozen=True, eq=False)
class FeedState:
    feed: Feed
    calendar: Calendar
    coverage: Mapping[str, Coverage]
    now: int
    policy: BackfillSettings = field(default_factory=BackfillSettings)
    findings: Mapping[str, int] = field(default_factory=dict)
    problems: tuple[str, ...] = ()  # that belong to no one day, such as a file that cannot be read
    indexed: bool = False
    second_sources: Sequence[SecondSource] = ()
    unreached: Sequence[Gap] = ()  # of actions: days outside this feed, on which its prices need it
    recorder: Report = Report()  # noqa: RUF009

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return feed_symbols(self.feed, self.coverage)

    @property
    def hours(self) -> Hours:
        return self.calendar.expected_hours(self.feed)

    @cached_property
    def anchor(self) -> Anchor:
        anchors = [covered.anchor for covered in self.coverage.values()]
        return max(Anchor, key=anchors.count)

    @cached_property
    def window(self) -> Span:
        """The time in which every record should be there by now."""
        window = expected_window(self.feed, self.calendar, self.now)
        return window.within(Span(window.start, due_until(self.feed, self.calendar, window.end, self.anchor)))

    @cached_property
    def pieces(self) -> list[Gap]:
        """The gaps, cut wherever their history of attempts differs."""
        window = expected_window(self.feed, self.calendar, self.now)
        return find_gaps(self.feed, self.calendar, self.coverage, window, self.policy, reach=FOREVER)

    @cached_property
    def gaps(self) -> list[Gap]:
        return [*self.unreached, *join_gaps(self.pieces, self.hours)]

    @cached_property
    def owed(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.owed]

    @cached_property
    def loose_ends(self) -> list[Gap]:
        """The gaps of a session or more before a symbol's first record or after its last.

        Its listing may explain them, or a failed download.
        """
        found = []
        for gap in self.owed:
            covered = self.coverage.get(gap.symbol, Coverage())
            if not covered.records or gap.reason not in (Reason.NOT_DELIVERED, Reason.PROVIDER_DELAY):
                continue
            life = hull([self.calendar.whole_days(covered.records), covered.source_days or covered.records])
            for side in subtract([gap.span], (covered.records,)):
                if any(map(self.hours.trim, subtract([side], (life,)))):
                    found.append(gap._replace(span=self.hours.trim(side) or side))
        return found

    @cached_property
    def missing_days(self) -> DayRanges:
        """The numbers of the days on which a symbol has no data, closed days between them included."""

        @cache
        def held(symbol: str) -> Spans:
            covered = self.coverage.get(symbol, Coverage())
            return subtract(covered.held, flagged(covered.flags, Label.WITHDRAWN) if self.feed.daily else ())

        def all_have(symbols: set[str], day: date) -> bool:
            span = self.calendar.span_of(day)
            return all(any(map(self.hours.trim, clip(held(symbol), span))) for symbol in symbols)

        lacking: dict[Days, set[str]] = defaultdict(set)
        for gap, days in self.buckets:
            if gap.reason is not Reason.PROVIDER_DELAY and not gap.in_doubt:
                lacking[days].add(gap.symbol)
        return union(
            DayRange(
                day_number(first) + all_have(symbols, first), day_number(last) + 1 - all_have(symbols, last)
            )
            for (first, last), symbols in lacking.items()
        )

    @cached_property
    def buckets(self) -> tuple[Bucket, ...]:
        """The gaps that are owed, each with its days."""
        edges = np.array([gap.span for gap in self.owed], np.int64).reshape(-1, 2) - [0, 1]
        days = self.calendar.day_numbers(edges).astype("datetime64[D]").tolist()
        return tuple(Bucket(gap, Days(*pair)) for gap, pair in zip(self.owed, days, strict=True))

    @cached_property
    def long_empty(self) -> Spans:
        """No run is worth starting for these days."""
        return long_empty_spans(self.feed, self.calendar, self.coverage, self.now) if self.indexed else ()

    @property
    def unreviewed(self) -> bool:
        """Whether some records have yet to be judged by the feed's present rules."""
        return any(each.records and each.rules != self.feed.rules for each in self.coverage.values())

    def offers(self, *, again: bool) -> list[Offer]:
        """What the feeds in `fill_from` have for the exhausted gaps; with `again`, what was refused too."""
        return list(offers(self.feed, self.coverage, self.owed, self.second_sources, again=again))

    def sessions_in(self, days: DayRanges) -> Ints:
        sessions = self.calendar.session_days
        return np.concatenate(
            [sessions[:0], *(sessions[slice(*sessions.searchsorted(span))] for span in days)]
        )

    @cached_property
    def calendar_problem(self) -> str | None:
        calendar, window = self.calendar, expected_window(self.feed, self.calendar, self.now)
        if not window.empty and window.start < calendar.known.start:
            return (
                f"The {calendar.name} calendar begins on {calendar.known_from}. Move the feed's start there."
            )
        return None

    @property
    def calendar_notice(self) -> str | None:
        """From four weeks before the feed passes its calendar's last recorded holiday."""
        calendar = self.calendar
        if (self.feed.last_day or calendar.day_of(self.now + 28 * DAY)) <= calendar.holidays_until:
            return None
        return (
            f"The {calendar.name} calendar knows no holiday after {calendar.holidays_until}, so a later one "
            f"will be a gap. Upgrade exchange_calendars, or give `holidays` and an `until` under "
            f"[calendars.{calendar.name}]."
        )

    @property
    def end_notice(self) -> str | None:
        """Where `end = "data"` stands, as such a feed is fresh however old its files are."""
        if not (self.feed.data_end and any(covered.records for covered in self.coverage.values())):
            return None
        return f'It ends on {self.feed.data_end}, the last day that its files hold (end = "data").'

    @cached_property
    def observation(self) -> Observation:
        failures = [f"{gap.symbol}: {gap.note}" for gap in self.owed if gap.reason is Reason.FETCH_FAILED]
        errors = [*(failures[:1] or self.problems[:1]), *filter(None, [self.calendar_problem])]
        late = union(
            self.calendar.day_range(gap.span) for gap in self.owed if gap.reason is Reason.PROVIDER_DELAY
        )
        ends = [
            covered.records.end - 1
            for s in self.symbols
            if (covered := self.coverage.get(s)) and covered.records
        ]
        return Observation(
            schedule=self.feed.name,
            provider=self.feed.provider,
            selector=self.symbols,
            timeframe=self.feed.timeframe,
            expected_from=None if self.window.empty else self.window.start,
            expected_to=None if self.window.empty else self.window.end,
            latest=max(ends, default=None),
            missing_dates=tuple(map(day_from_number, self.sessions_in(self.missing_days).tolist())),
            gap_buckets=self.buckets,
            duplicate_count=self.findings.get("repeated", 0),
            provider_delay_days=len(self.sessions_in(late)),
            error=" ".join(errors) or None,
            proof_days=proof_counts(self.feed, self.calendar, self.coverage, self.window),
        )

    @cached_property
    def decision(self) -> Decision:
        spans = expected_window(self.feed, self.calendar, self.now), *(gap.span for gap in self.owed)
        window = Span(min(span.start for span in spans), max(span.end for span in spans))
        return decide(self.observation, Days(*self.calendar.days_of(window)))

    @property
    def behind(self) -> int:
        """The longest time that a symbol lacks at the end of the window."""
        tails = [
            gap.span
            for gap in self.owed
            if not gap.in_doubt and not self.hours.trim(Span(gap.span.end, self.window.end))
        ]
        return max((span.end - span.start for span in tails), default=0)
