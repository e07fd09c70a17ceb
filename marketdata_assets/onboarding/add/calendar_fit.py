"""Which calendar a history follows.

Among so many calendars, one has a holiday wherever a day is missing. So each starts with a penalty, in days
of misfit, which is larger the less likely it is. They are tried in that order, until no other can win.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from marketdata_assets.ingest.unread.words import CURRENCIES
from marketdata_assets.onboarding.add.calendar_scores import (
    NEW_YORK,
    Activity,
    DayScore,
    HourScore,
    calendar_over,
    score_days,
)
from marketdata_assets.onboarding.add.own_calendar import CHINA_BY_DAY, china_with_its_nights, usual_week
from marketdata_assets.onboarding.add.profile import FileProfile, recent_times, symbols_in
from resources.calendars.calendar import Calendar
from resources.calendars.names import (
    ALWAYS_OPEN,
    BY_PRODUCT,
    CHINA_FUTURES,
    CME_PRODUCTS,
    CME_SETTLEMENTS,
    FOREX,
)
from resources.calendars.schedules import weekday_of
from resources.calendars.zones import Ints, split_zone, to_wall
from resources.core.times import DAY, HOUR, MINUTE
from resources.readers.layouts.layout import Layout
from resources.settings.calendars import CalendarDefinition

OWN_HOURS = "own_hours"
# The endings that vendors give each exchange's symbols. The likeliest exchanges come first.
_EXCHANGES = {
    **{NEW_YORK: "US", "XSHG": "SH SS SZ BJ XSHG XSHE", "XLON": "L UK", "XETR": "DE", "XTKS": "T JP"},
    **{"XHKG": "HK", "XBOM": "NS BO", "XMOS": "ME", "XPAR": "PA", "XTSE": "TO V", "XASX": "AX"},
    **{"XTAI": "TW TWO", "XSWX": "SW", "BVMF": "SA", "XMIL": "MI", "XMAD": "MC", "XSTO": "ST"},
    **{"XAMS": "AS", "XBRU": "BR", "XTAE": "TA", "XWAR": "WA", "XOSL": "OL", "XCSE": "CO", "XHEL": "HE"},
    **{"XSES": "SI", "XJSE": "JO", "XIST": "IS", "XMEX": "MX", "XNZE": "NZ", "XKRX": "KS KQ"},
}
_BY_ENDING = {ending: name for name, endings in _EXCHANGES.items() for ending in endings.split()}
# The roots of the commonest futures. CME's products differ only on some short days.
_ROOTS = {
    "M?(ES|NQ|YM)|RTY|M2K|EMD|NKD": ("CME Globex Equity", "CME_Equity"),
    "M?6[ABCEJLMNS]": ("CMEGlobex_FX",),
    "M?(CL|GC)|NG|RB|HO|BZ|QM|SIL?|HG|PL|PA": ("CMEGlobex_EnergyAndMetals",),
    "Z[BFNQT]|UB|TN|SR3": ("CME Globex Fixed Income", "CME_Bond"),
    "Z[CLMOSW]|KE": ("CME_Agriculture", "CMEGlobex_Grains"),
    "LE|HE|GF": ("CMEGlobex_Livestock",),
    "VXM?": ("XCBF",),
}
_CONTRACT = r"_?[FGHJKMNQUVXZ]\d{1,4}|[-_]\d{4}[FGHJKMNQUVXZ]|=F|\d!| \d\d-\d\d|\.[CNV]\.\d"
_PAIR = re.compile(rf"(?i)({'|'.join(CURRENCIES)})[-_/.]?({'|'.join(CURRENCIES)})|=X$")
_GOOD_SHARE = 0.85
_Scoring = Callable[[str, Ints], DayScore]
# New York's hours by these clocks are just like those of other markets.
_AMERICAN_CLOCKS = ("America/Chicago", "America/Denver", "America/Los_Angeles")


@dataclass(frozen=True)
class CalendarFit:
    calendar: str
    why: str
    definition: CalendarDefinition | None = None
    timezone: str | None = None  # for times that carry none
    why_timezone: str = "fit the trading hours in this one"
    doubt: str | None = None  # what to tell the user, where nothing fits and this is only the safest

    def over(self, times: Ints, closed: tuple[str, ...] = ()) -> Calendar:
        return calendar_over(self.calendar, times, closed, self.definition)


def hinted_calendars(layout: Layout, symbol: str) -> tuple[str, ...]:
    symbol = symbol.upper()
    if layout.calendars:
        return tuple(layout.calendars)
    if layout.tickers_of and re.fullmatch(r"[A-Z]{1,5}([. ][A-Z]{1,2})?", symbol):
        return (layout.tickers_of,)
    if re.search(r"USD[TC]$|^(BTC|ETH|XBT)[-_/]?(USD|EUR)", symbol):
        return (ALWAYS_OPEN,)
    exchange = _BY_ENDING.get(symbol.rpartition(".")[2]) if "." in symbol else None
    return (exchange,) if exchange else ()


def _suggested(symbols: Sequence[str]) -> list[tuple[str, float]]:
    """An ending after a dash, as in a file's name, may be an exchange's or a class of shares."""
    endings = {symbol.upper().partition("-")[2] for symbol in symbols}
    return [(_BY_ENDING[ending], 0.75) for ending in endings if len(endings) == 1 and ending in _BY_ENDING]


def _products_of(symbol: str, *, bare: bool = False) -> tuple[str, ...]:
    """The calendars of a futures contract. A `bare` root may be a share's ticker too."""
    contract = f"({_CONTRACT})?" if bare else f"({_CONTRACT})"
    for roots, products in _ROOTS.items():
        if re.fullmatch(f"(CME_|CFE_|[@/])?({roots}){contract}([._].*)?", symbol.upper()):
            return products
    return ()


def trades_on_saturdays(times: Ints, step: int | None) -> bool:
    """On more than a few of them, at an hour when Friday has ended everywhere. Exchanges hold an odd one."""
    days, within = np.divmod(times, DAY)
    traded = np.unique(days[(weekday_of(days) == 5) & ((within >= 8 * HOUR) | (step == DAY))])
    if len(traded) == 1 and traded[0] + 1 < days[-1] and traded[0] + 1 not in days:  # but not its Sunday
        return False
    return len(traded) * 4 > int((weekday_of(np.arange(days[0], days[-1] + 1)) == 5).sum())


def _spans_a_weekend(times: Ints) -> bool:
    return bool((weekday_of(np.arange(times[0] // DAY + 1, times[-1] // DAY)) == 5).any())


def _exchanges() -> Iterator[tuple[str, float]]:
    """All that the libraries have but New York and CME's products, each with its penalty."""
    from exchange_calendars import get_calendar_names

    yield from ((name, 4.5) for name in _EXCHANGES if name != NEW_YORK)
    rest = (*get_calendar_names(include_aliases=False), *BY_PRODUCT)
    yield from ((name, 5.5) for name in rest if name not in (*_EXCHANGES, *CME_PRODUCTS, ALWAYS_OPEN, "24/5"))


def _round_the_clock(why: str) -> CalendarFit:
    doubt = f"No calendar fits, as {why}. With 24/7, any time that the market is closed will be a gap."
    return CalendarFit(ALWAYS_OPEN, f"for want of a better: {why}", doubt=doubt)


def fit_days(times: Ints, hints: Sequence[str], symbols: Sequence[str], *, dated: bool) -> CalendarFit:
    """For daily bars with none on Saturdays."""

    def score(name: str, among: Ints) -> DayScore:
        calendar = calendar_over(name, among)
        return score_days(calendar, np.unique(among // DAY if dated else calendar.day_numbers(among)))

    if not hints and all(markets := [_products_of(symbol) for symbol in symbols]) and markets:
        hints = ["XCBF" if set(markets) == {("XCBF",)} else CME_SETTLEMENTS]
    for name in hints:
        if (hinted := score(name, times)).extra <= 1 + hinted.owed // 20:
            return CalendarFit(name, f"the symbols or the layout belong to it; {hinted}")
    is_forex = any(map(_PAIR.search, symbols))
    if not _spans_a_weekend(times):
        return _for_a_few_weekdays(FOREX if is_forex else NEW_YORK, score, times)
    recent = times[times > times[-1] - 4 * 365 * DAY]  # these tell as much as all, and are quick to score
    others = [*_exchanges(), *((name, 5.5) for name in CME_PRODUCTS)]
    best = _cheapest([(NEW_YORK, 0.5), *_suggested(symbols), (FOREX, 1), *others], score, recent)
    if best == FOREX and not is_forex:  # two holidays that an exchange explains are no chance
        best = _cheapest([(FOREX, 3), *others], score, recent)
    fit = CalendarFit(best, f"it fits best: {score(best, times)}")
    if best == FOREX:
        doubt = (
            "The bars show no exchange's holidays clearly, so FX is taken: it expects nearly every weekday."
        )
        return replace(fit, doubt=doubt)
    return fit


def _cheapest(candidates: Sequence[tuple[str, float]], score: _Scoring, times: Ints) -> str:
    best, least = FOREX, np.inf
    for name, penalty in candidates:
        if least > penalty and (cost := penalty + score(name, times).misfit) < least:
            best, least = name, cost
    return best


def _for_a_few_weekdays(likeliest: str, score: _Scoring, times: Ints) -> CalendarFit:
    """Fewer than four could as well be any days of a market that never closes."""
    if (days := score(likeliest, times)).misfit or days.owed < 4:
        return _round_the_clock("the bars span no weekend")
    doubt = f"The bars span no weekend, and only fit {likeliest} as they would most exchanges."
    return CalendarFit(likeliest, f"it is the likeliest: {days}", doubt=doubt)


class _Trial(NamedTuple):
    name: str
    penalty: float
    zone: str | None
    activity: Activity  # as instants
    at_close: bool
    score: HourScore

    @property
    def cost(self) -> float:
        return self.penalty + self.score.misfit


class HoursFit:
    """For intraday records with none on Saturdays."""

    def __init__(self, files: Sequence[FileProfile], hints: Sequence[str]) -> None:
        one = files[0]
        self.activity = Activity(recent_times(files), one.step)
        self.hints = hints
        self.symbols = symbols_in(files)
        self.zoneless, self.likely_zones = one.zoneless, one.layout.likely_zones
        self.zone, self.utc_offset = one.zone, one.utc_offset
        self.stamp_unknown = any(file.stamp_unknown and not file.at_close for file in files)

    def best(self) -> CalendarFit | None:
        """None where the market closes, and the zone of the times is unclear."""
        best, trials = self._best_hinted()
        if not best and not (self.hints and self.zoneless):
            best = self._best_of(trials := self._all_trials())
        if best and self._is_ambiguous(best, trials):
            return None
        if (not best or best.score.share < 0.95) and (own := self._own_hours(best)):
            return own
        best = best or self._loosely(trials)
        return self._as_fit(best) if best else self._without_a_fit()

    def _best_hinted(self) -> tuple[_Trial | None, list[_Trial]]:
        trials = [trial for name in self.hints for trial in self._trials(name, 0)]
        if (best := self._best_of(trials)) or self.zoneless:
            return best, trials
        # They may be thin, or hold only a part of the day.
        return min((t for t in trials if t.score.inside >= 0.5), key=lambda t: t.cost, default=None), trials

    def _candidates(self) -> Iterator[tuple[str, float]]:
        if not _spans_a_weekend(self.activity.times) and not self.likely_zones:
            yield ALWAYS_OPEN, 0
        yield NEW_YORK, 0.5
        yield from ((name, 0.75) for name in self._products)
        yield from _suggested(self.symbols)
        yield FOREX, 1
        yield CHINA_FUTURES, 2
        if self.activity.days >= 3:  # fewer could fit by chance
            yield from ((name, 2) for name in CME_PRODUCTS if name not in self._products)
            yield from _exchanges()
        elif self.utc_offset:
            yield from ((name, 4.5) for name in _EXCHANGES if name != NEW_YORK)

    @cached_property
    def _products(self) -> tuple[str, ...]:
        each = {_products_of(symbol, bare=True) for symbol in self.symbols}
        return each.pop() if len(each) == 1 else ()

    def _all_trials(self) -> list[_Trial]:
        trials: list[_Trial] = []
        for name, penalty in self._candidates():
            best = self._best_of(trials)
            if best and best.cost <= penalty and not self._needs_the_others(best):
                break
            placed = (self._has_its_offset(trial) for trial in trials if trial.score.inside == 1)
            if self.activity.days < 3 and penalty > 2 and any(placed):
                break
            trials += self._trials(name, penalty)
        return trials

    def _needs_the_others(self, best: _Trial) -> bool:
        """Only they can show that times with no zone fit just one unlikely market."""
        long_bars = (self.activity.step or 0) > 15 * MINUTE
        return self.zoneless and (best.penalty > 2 or (best.at_close and long_bars))

    def _trials(self, name: str, penalty: float, zones: Sequence[str] = ()) -> Iterator[_Trial]:
        definition = CHINA_BY_DAY if name == CHINA_FUTURES else None
        calendar = calendar_over(name, self.activity.times, definition=definition)
        zones = zones or (*self.likely_zones, calendar.zone, "UTC")
        if name in CME_PRODUCTS:  # most vendors give Chicago's futures in New York's time
            zones = (*zones, "America/New_York")
        tried = dict.fromkeys(zones) if self.zoneless else [None]
        # Part of a day fits any market that is open then, so a short history must hold its days whole.
        expected = name in (ALWAYS_OPEN, *self.hints, *self._products) or (name == FOREX and self.zoneless)
        whole_days = self.activity.times[-1] - self.activity.times[0] <= 3 * DAY and not expected
        for zone in tried:
            if not len((activity := self.activity.in_zone(zone)).times):
                continue
            score = activity.score(calendar, whole_days=whole_days)
            yield _Trial(name, penalty, zone, activity, False, score)
            if self.stamp_unknown and name != ALWAYS_OPEN:
                score = activity.a_bar_earlier().score(calendar, whole_days=whole_days)
                yield _Trial(name, penalty, zone, activity, True, score)

    def _best_of(self, trials: Sequence[_Trial]) -> _Trial | None:
        return min(filter(self._fits, trials), key=lambda trial: trial.cost, default=None)

    def _fits(self, trial: _Trial) -> bool:
        score = trial.score
        if trial.name == ALWAYS_OPEN:
            return score.share >= 0.97 and self._hours_a_day > 20
        if not np.isfinite(score.misfit) and trial.name not in self.hints:
            return False
        if self.zoneless and self._hours_a_day > 20:  # a wrong zone moves only the ends of the week
            return score.filled >= 0.8 and score.inside >= 0.995
        # A near miss may be another market in another zone.
        unlikely = self.zoneless and trial.name not in (NEW_YORK, *self.hints)
        return score.share >= (0.93 if unlikely else _GOOD_SHARE)

    @property
    def _hours_a_day(self) -> float:
        size = max(self.activity.step or 0, 30 * MINUTE)
        return len(np.unique(self.activity.times % DAY // size)) * size / HOUR

    def _is_ambiguous(self, best: _Trial, trials: Sequence[_Trial]) -> bool:
        """Another reading that fits about as well, and puts most of the records at other instants."""
        if not self.zoneless or best.name == ALWAYS_OPEN:
            return False
        if best.name != NEW_YORK:
            trials = [*trials, *self._trials(NEW_YORK, 0, _AMERICAN_CLOCKS)]
        ours = best.activity.times
        return any(
            trial.score.misfit <= best.score.misfit + 1.5
            and np.mean(trial.activity.times[-len(ours) :] != ours[-len(trial.activity.times) :]) > 0.5
            for trial in trials
            if self._fits(trial) and trial.name != ALWAYS_OPEN
        )

    def _has_its_offset(self, trial: _Trial) -> bool:
        first = trial.activity.times[:1]
        zone = calendar_over(trial.name, first).zone if trial.name in _EXCHANGES else "UTC"
        return bool(self.utc_offset) and (to_wall(first, zone) - first)[0] == self.utc_offset

    def _loosely(self, trials: Sequence[_Trial]) -> _Trial | None:
        """A thin market, or a part of the day, where the records are all within the hours of a likely one."""
        if self.zoneless:
            return None
        for trial in trials:
            enough = 2 if trial.score.inside == 1 else 3  # days, where none or some are in extended hours
            likely = self._has_its_offset(trial) or (trial.name == NEW_YORK and self.activity.days >= enough)
            if all(map(_products_of, self.symbols)):
                likely = trial.name in self._products
            if likely and trial.score.inside >= 0.97 and not trial.score.days.extra:
                return trial
        return None

    def _own_hours(self, library: _Trial | None) -> CalendarFit | None:
        if self.zoneless or self.hints or (library and library.name == CHINA_FUTURES):
            return None
        hours, rest = divmod(self.utc_offset, HOUR)
        zone = self.zone or (f"Etc/GMT{-hours:+}" if hours and not rest else "UTC")
        if not (week := usual_week(self.activity, split_zone(zone)[0])):
            return None
        days = calendar_over(OWN_HOURS, self.activity.times, definition=week).day_numbers(self.activity.times)
        holidays = fit_days(np.unique(days) * DAY, (), (), dated=True).calendar
        if holidays not in (ALWAYS_OPEN, FOREX):
            week = week.model_copy(update={"holidays": (holidays,)})
        score = self.activity.score(calendar_over(OWN_HOURS, self.activity.times, definition=week))
        if score.share < 0.95 or (library and library.score.filled >= 0.95):
            return None
        doubt = "No library's calendar fits, so one is made from the hours that most days have. Check it."
        return CalendarFit(OWN_HOURS, str(score), week, doubt=doubt)

    def _as_fit(self, best: _Trial) -> CalendarFit:
        if best.name == ALWAYS_OPEN:
            return _round_the_clock("the records run round the clock and span no weekend")
        if best.name == CHINA_FUTURES:
            opens = best.activity.a_bar_earlier() if best.at_close else best.activity
            definition, score = china_with_its_nights(opens)
            return CalendarFit(best.name, str(score), definition, best.zone)
        return CalendarFit(best.name, f"it fits best: {best.score}", timezone=best.zone)

    def _without_a_fit(self) -> CalendarFit | None:
        closes = _spans_a_weekend(self.activity.times) and self.activity.days >= 5
        if self.zoneless and (closes or self.hints or self.likely_zones):
            return None
        why = "span too little time" if self.activity.days < 3 else "keep no known hours"
        return _round_the_clock(f"the records {why}")
