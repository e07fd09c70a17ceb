"""Which contract a series holds. Each day's is decided from earlier days alone, and never goes back."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.core.intervals import Span
from resources.core.times import FOREVER, day_number
from resources.coverage.flags import Flag, Label
from resources.coverage.state import Coverage
from resources.futures.contracts import Contract, recorded
from resources.settings.model import MONTH_CODES, Continuous, Feed

# A far month's few lots say nothing of a roll. A contract is near from the month before its own or, once no
# earlier one trades, from so many months before.
_NEAR = 3


class Holding(NamedTuple):
    contract: Contract
    span: Span  # whole days

    def flag(self, name: str, series: Continuous) -> Flag:
        blind = (part for pair in self.contract.blind for part in pair)
        return Flag(self.span, source=name, details=(series.key, f"{self.contract.next_month or ''}", *blind))


def chain_of(series: Continuous, contracts: Sequence[Contract]) -> list[Contract]:
    """Those that it may hold, nearest first."""
    own = (each for each in contracts if each.root.casefold() == series.root.casefold())
    chain = sorted((c for c in own if MONTH_CODES[c.month.month - 1] in series.months), key=lambda c: c.month)
    return [each._replace(next_month=after.month) for each, after in pairwise(chain)] + chain[-1:]


def rolls(
    series: Continuous,
    chain: Sequence[Contract],
    sessions: Ints,
    days: Ints,
    activity: np.ndarray,
    held: int | None = None,
    absent: Sequence[int] = (),
) -> Iterator[tuple[int, int]]:
    """Each contract's place in the chain, and the number of its first day.

    `activity` has each contract's volume or open interest on each of `days`, or NaN for no record. Those
    are some of the `sessions`, in a row. `held` is the contract of the second, if that is known already.
    Those that are `absent` exist, but the feed lacks them, so nothing shows that one could be skipped.
    """
    after = np.append(days[1:], sessions[sessions.searchsorted(days[-1], "right") :][:1])  # each day's next
    deadlines = np.array([_deadline(series, each, sessions) for each in chain])
    near, at = are_near(chain, days, activity), 1
    if held is None:
        live = ~np.isnan(activity) & (days < deadlines[:, None])
        if not len(starts := np.flatnonzero((live & near).any(axis=0))):
            return
        at = int(starts[0])
        first_day = np.where(live[:, at], activity[:, at], np.nan)
        held = int(live[:, at].argmax() if series.roll == "calendar" else np.nanargmax(first_day))
        yield held, int(days[at])
    while held + 1 < len(chain) and at < len(after):
        later = np.where(
            after[at:] < deadlines[held + 1 :, None], activity[held + 1 :, at : len(after)], np.nan
        )
        due = after[at:] >= deadlines[held]
        own = last_known(activity[held])[at : len(after)]
        overtaken = (np.fmax.reduce(later) > own) & near[held, at : len(after)]
        by_date = series.roll == "calendar" or (held in absent and deadlines[held] < FOREVER)
        if not len(found := np.flatnonzero(due | (overtaken & (not by_date)))):
            return
        step = int(found[0])
        first_day, at = int(after[at + step]), at + step + 1
        held = _successor(series, held, later[:, step], first_day < deadlines, absent)
        yield held, first_day


def are_near(chain: Sequence[Contract], days: Ints, activity: np.ndarray) -> np.ndarray:
    """By contract and day."""
    opens = [[day_number(_months_before(each.month, count)) for each in chain] for count in (1, _NEAR)]
    surely, maybe = days >= np.array(opens)[:, :, None]
    traded = ~np.isnan(activity)
    return surely | maybe & (np.cumsum(traded, axis=0) == traded)


def _successor(
    series: Continuous, held: int, later: np.ndarray, in_time: np.ndarray, absent: Sequence[int]
) -> int:
    """From the `later` contracts' activity, and which of the chain are not yet past their deadline."""
    if series.roll == "calendar" or not (later > 0).any():
        ahead = int(in_time[held + 1 :].argmax())
    else:
        ahead = int(np.nanargmax(later))
    return min([held + 1 + ahead, *(each for each in absent if each > held and in_time[each])])


def _deadline(series: Continuous, contract: Contract, sessions: Ints) -> int:
    """The day on which it is held no longer."""
    if not contract.deadline or day_number(contract.deadline) > sessions[-1]:
        return FOREVER
    return int(
        sessions[max(sessions.searchsorted(day_number(contract.deadline)) - (series.days_before or 0), 0)]
    )


def _months_before(month: date, count: int) -> date:
    years, months = divmod(month.month - 1 - count, 12)
    return date(month.year + years, months + 1, 1)


def last_known(values: np.ndarray) -> np.ndarray:
    """So that a hole in the held contract is no reason to roll, nor a day with an empty or zero figure."""
    places = np.maximum.accumulate(np.where(values > 0, np.arange(len(values)), 0))
    return np.nan_to_num(values[places])


def holdings(starts: Sequence[tuple[Contract, int]], calendar: Calendar) -> list[Holding]:
    """From each contract's first day. The last is held until further notice."""
    edges = [*calendar.day_starts(np.array([day for _, day in starts], np.int64)).tolist(), FOREVER]
    return [Holding(each, Span(*edges[at : at + 2])) for at, (each, _) in enumerate(starts)]


def passed_over(
    series: Continuous, front: Sequence[Holding], chain: Sequence[Contract]
) -> Iterator[Contract]:
    """Those that no file names, though `months` does or the series held that month a year before."""
    named, held = {each.month for each in chain}, {each.contract.month for each in front}
    for old, new in pairwise(each.contract.month for each in front):
        month = new
        while (month := _months_before(month, 1)) > old:
            code = MONTH_CODES[month.month - 1]
            is_chosen = series.months != MONTH_CODES and code in series.months
            if month not in named and (is_chosen or _months_before(month, 12) in held):
                yield Contract(f"{series.root}{code}{month.year}", series.root, month)


def at_rank(front: Sequence[Holding], chain: Sequence[Contract], rank: int) -> list[Holding]:
    """The second rank is the contract after the held one, and rolls with it."""
    if rank == 1:
        return list(front)
    by_month: dict[date | None, Contract] = {each.month: each for each in chain}
    return [Holding(by_month[held.next_month], span) for held, span in front if held.next_month in by_month]


def needed(held: Sequence[Holding], calendar: Calendar) -> Iterator[tuple[str, Span]]:
    """Each contract while it is held, and on the day before, whose two closes are the roll's gap."""
    sessions = calendar.session_days
    for before, each in zip([None, *held], held, strict=False):
        start = each.span.start
        if before and before.span.end == start:
            at = int(sessions.searchsorted(calendar.day_range(Span(start, start + 1)).start))
            start = max(int(calendar.day_starts(sessions[max(at - 1, 0) :][:1])[0]), before.span.start)
        yield each.contract.symbol, Span(start, each.span.end)


def blind_spots(front: Sequence[Holding], calendar: Calendar) -> Iterator[tuple[str, Span]]:
    """A contract is owed from the first day that might have decided a roll to it."""
    for contract, span in front:
        for symbol, day in contract.blind:
            yield symbol, Span(int(calendar.day_starts(np.array([day]))[0]), span.end)


def recorded_fronts(feed: Feed, coverage: Mapping[str, Coverage]) -> dict[str, list[Holding]]:
    """By series, as the ledger has them, but for any that was worked out from other settings."""
    found, keys = defaultdict(list), {name: series.key for name, series in feed.continuous.items()}
    for symbol, state in coverage.items():
        for flag in state.flags.get(Label.HELD, ()):
            key, month, *blind = map(str, flag.details)
            own = (each for each in recorded(symbol, state) if flag.span.start < each.span.end)
            if key == keys.get(flag.source) and (contract := next(own, None)):
                contract = contract._replace(
                    next_month=date.fromisoformat(month) if month else None,
                    blind=tuple((s, int(float(day))) for s, day in zip(blind[::2], blind[1::2], strict=True)),
                )
                found[flag.source].append(Holding(contract, flag.span))
    return {name: sorted(held, key=lambda each: each.span) for name, held in found.items()}
