"""The settings of one new feed, each with the reason for it where there was a choice."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np

from marketdata_assets.onboarding.add.calendar_fit import CalendarFit, calendar_over, fit_days, fit_hours
from marketdata_assets.onboarding.add.grouping import all_times, by_symbol
from marketdata_assets.onboarding.add.survey import SLOT, FileProfile
from resources.calendars.calendar import Calendar
from resources.calendars.names import ALWAYS_OPEN, FOREX
from resources.core.errors import UsageError
from resources.core.times import DAY, HOUR, SECOND, day_from_number, format_time
from resources.core.wording import counted, listing
from resources.kinds import Kind
from resources.readers.parsing.spacing import timeframe_name

_VENUES = ("binance", "kraken", "coinbase", "bitfinex")
# These vendors say that they write no bar for a time without trades.
_LEAVE_OUT_EMPTY_BARS = ("kraken", "polygon", "databento")


@dataclass
class Proposal:
    name: str
    summary: str
    settings: dict[str, Any]
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def choose_calendar(files: Sequence[FileProfile], hint: str | None) -> CalendarFit:
    one = files[0]
    if hint == ALWAYS_OPEN:
        return CalendarFit(hint, "this market trades at weekends too")
    if hint and not one.zoneless:
        return CalendarFit(hint, "the symbols or the layout belong to this exchange")
    times = all_times(files)
    if one.step == DAY:
        fit = fit_days(times, dated=all(file.dated for file in files))
        fit = None if one.zoneless and fit.calendar != ALWAYS_OPEN else fit
    else:
        fit = fit_hours(times, one.step, [hint] if hint else None, zoneless=one.zoneless)
    if fit is None:
        raise UsageError(
            f"{one.path}: its times have no zone, and its market's hours do not show which it is. "
            "Give it, like --timezone America/New_York. Many MetaTrader brokers use Europe/Athens."
        )
    return fit


def check_step(file: FileProfile) -> None:
    if file.kind is not Kind.CANDLES:
        return
    if not file.step:
        raise UsageError(
            f"{file.path}: it has too few bars to show their length. Give it, like --timeframe 1m."
        )
    if DAY % file.step or file.step % SECOND:
        raise UsageError(
            f"{file.path}: its bars are {timeframe_name(file.step)} apart, which does not divide a day. "
            "If they are shorter bars with some left out, say so, like --timeframe 1m."
        )


def propose(
    files: Sequence[FileProfile],
    fit: CalendarFit,
    patterns: list[str],
    symbols: list[str],
    given: Mapping[str, Any],
) -> Proposal:
    one = files[0]
    calendar = calendar_over(fit.calendar, fit.closed, all_times(files))
    # It is written down, so that a file too short to show it is read like the others.
    shown = {_is_stamped_at_close(file, calendar) for file in files}
    if at_close := "stamp" not in given and True in shown and False not in shown:
        files = [file if file.at_close else _a_bar_earlier(file) for file in files]
    days = _days_by_symbol(files, calendar)
    start, end = min(first for first, _ in days.values()), max(last for _, last in days.values())
    timeframe = timeframe_name(one.step) if one.kind is Kind.CANDLES and one.step else None
    venue = next((name for name in _VENUES if one.layout.startswith(name)), None)
    settings = {
        "kind": one.kind.value,
        "provider": "files",
        "venue": venue or ("files" if fit.calendar == ALWAYS_OPEN else fit.calendar.lower()),
        "path": patterns[0] if len(patterns) == 1 else patterns,
        "symbols": symbols,
        "timeframe": timeframe,
        "timezone": fit.timezone,
        "calendar": fit.calendar,
        "closed": list(fit.closed),
        "start": start,
        "end": end,
    }
    rows, records = sum(file.rows for file in files), f"{timeframe} candles" if timeframe else one.kind.value
    proposal = Proposal(
        _name(files, list(days), timeframe or one.kind.value),
        f"{rows:,} {records} of {listing(sorted(days), 5)} in {counted(len(files), 'file')}",
        {key: value for key, value in settings.items() if value},
        {"calendar": fit.why, "end": "the files' last day; remove it if newer files will follow"},
    )
    if fit.timezone:
        proposal.reasons["timezone"] = "the times have no zone, and fit the trading hours in this one"
    elif one.zoneless:
        proposal.notes.append("The times have no zone and are read as UTC. If they are local, set timezone.")
    if at_close:
        proposal.settings["stamp"] = "close"
        proposal.reasons["stamp"] = "the columns, or the first and last bars of a session, show this"
    _choose_listed(proposal, files, calendar, days)
    _choose_sparse(proposal, files, calendar)
    _note_unfinished_day(proposal, files, calendar)
    proposal.reasons = {key: why for key, why in proposal.reasons.items() if key not in given}
    proposal.settings |= given
    return proposal


def _is_stamped_at_close(file: FileProfile, calendar: Calendar) -> bool | None:
    """None where the file holds too little of a session to tell."""
    step, opens, closes = file.step, calendar.hours.opens, calendar.hours.closes
    if file.at_close or not step or step == DAY or calendar.name == ALWAYS_OPEN:
        return file.at_close
    if file.first - step in opens and file.last in closes:
        return True
    inside = (opens >= file.first - step) & (closes <= file.last + step)
    at_open, after_open, at_close = (
        np.isin(times[inside] // SLOT, file.slots) for times in (opens, opens + step, closes)
    )
    if at_open.any() or file.first in opens or file.last + step in closes:
        return False
    return bool((after_open & at_close).mean() > 0.8) if inside.any() else None


def _a_bar_earlier(file: FileProfile) -> FileProfile:
    step = file.step or 0
    return replace(file, spans={s: (first - step, last - step) for s, (first, last) in file.spans.items()})


def _days_by_symbol(files: Sequence[FileProfile], calendar: Calendar) -> dict[str, tuple[date, date]]:
    days: dict[str, tuple[date, date]] = {}
    for file in files:
        for symbol, span in file.spans.items():
            first, last = (day_from_number(ns // DAY) if file.dated else calendar.day_of(ns) for ns in span)
            before = days.get(symbol, (first, last))
            days[symbol] = min(first, before[0]), max(last, before[1])
    return days


def _name(files: Sequence[FileProfile], symbols: Sequence[str], ending: str) -> str:
    subject = symbols[0] if len(symbols) == 1 else files[0].path.parent.name
    if len(symbols) > 1 and len(files) == 1:
        subject = files[0].path.name.partition(".")[0]
    subject = re.sub(r"[^a-z0-9]+", "_", subject.lower())[:40].strip("_") or "files"
    return subject if subject.endswith(ending) else f"{subject}_{ending}"


def _choose_listed(
    proposal: Proposal,
    files: Sequence[FileProfile],
    calendar: Calendar,
    days: Mapping[str, tuple[date, date]],
) -> None:
    start, end, step = proposal.settings["start"], proposal.settings["end"], files[0].step
    late = any(first > start for first, _ in days.values())
    if not late and step and step < DAY and (trading := calendar.hours.trim(calendar.span_of(start))):
        firsts: dict[str, int] = {}
        for file in files:
            firsts |= {s: min(first, firsts.get(s, first)) for s, (first, _) in file.spans.items()}
        late = max(firsts.values()) >= trading.start + step
    if late:
        proposal.settings["listed"] = "data"
        proposal.reasons["listed"] = "nothing is expected of a symbol before its first record"
    if early := sorted(symbol for symbol, (_, last) in days.items() if last < end):
        outcome = (
            'They count as delisted. If their files are only incomplete, remove listed = "data".'
            if late
            else 'The rest will be a gap. If they were delisted, set listed = "data".'
        )
        proposal.notes.append(f"These symbols stop before {end}: {listing(early, 5)}. {outcome}")


def _choose_sparse(proposal: Proposal, files: Sequence[FileProfile], calendar: Calendar) -> None:
    """Sparse excuses every hole, so it is chosen only where each is short and the market plainly thin."""
    step, rows = files[0].step, sum(file.rows for file in files)
    holes = np.concatenate([np.empty(0, np.int32), *(h for file in files for h in file.sparsity.holes)])
    if not step or len(holes) < 20 or any(file.sparsity.without_volume for file in files):
        return
    if calendar.name != ALWAYS_OPEN:  # nights and weekends are no holes
        holes = holes[holes.astype(np.int64) * step < (40 if calendar.name == FOREX else 7) * HOUR]
    thin = files[0].layout in _LEAVE_OUT_EMPTY_BARS or sum(file.sparsity.flat for file in files) * 10 >= rows
    if len(holes) < 20 or not thin:
        return
    trading = calendar.hours.trim(calendar.span_of(proposal.settings["end"]))
    tail = (trading.end - max(file.last for file in files)) // step if trading else 0
    if max(holes.max(), tail) <= 15 * holes.mean() and _has_every_day(files, calendar):
        proposal.settings["sparse"] = True
        proposal.reasons["sparse"] = "the market is thin, and bars without trades are left out"
    else:
        proposal.notes.append(
            "Bars without trades seem to be left out, but a hole, or the silence at the end, is too long "
            "to be only that. All will be gaps; sparse = true would excuse all."
        )


def _has_every_day(files: Sequence[FileProfile], calendar: Calendar) -> bool:
    for same in by_symbol(files):
        days = np.unique(calendar.day_numbers(all_times(same)))
        sessions = calendar.session_days
        if not np.isin(sessions[(sessions > days[0]) & (sessions < days[-1])], days).all():
            return False
    return True


def _note_unfinished_day(proposal: Proposal, files: Sequence[FileProfile], calendar: Calendar) -> None:
    step, end = files[0].step, proposal.settings["end"]
    trading = calendar.hours.trim(calendar.span_of(end))
    if "sparse" in proposal.settings or not step or step == DAY or not trading:
        return
    if (stop := max(file.last for file in files) + step) < trading.end:
        proposal.notes.append(
            f"The bars stop at {format_time(stop)}, before {end} is over, so the rest of it is missing. "
            "Make end a day earlier, or accept the gap with `marketdata gaps accept`."
        )
