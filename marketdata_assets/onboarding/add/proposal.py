"""The settings of one new feed, each with the reason for it where there was a choice."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np

from marketdata_assets.onboarding.add.calendar_fit import CalendarFit, HoursFit, fit_days
from marketdata_assets.onboarding.add.calendar_scores import Activity
from marketdata_assets.onboarding.add.grouping import Hints, all_times, recent_times, usual_times
from marketdata_assets.onboarding.add.lives import ENDED_AFTER_SESSIONS, Life, sessions_between
from marketdata_assets.onboarding.add.own_calendar import daily_pauses
from marketdata_assets.onboarding.add.profile import FileProfile
from marketdata_assets.onboarding.inspection import columns_used, skipped_lines
from marketdata_assets.onboarding.sizing import PARQUET_FROM_ROWS, both_sizes
from resources.calendars.calendar import Calendar
from resources.calendars.grid import bar_grid
from resources.calendars.names import ALWAYS_OPEN, CME_PRODUCTS
from resources.core.errors import UsageError
from resources.core.times import DAY, MINUTE, SECOND, day_from_number, format_time
from resources.core.wording import counted, listing
from resources.kinds import Kind
from resources.readers.formats.cells import Skipped
from resources.readers.matching.actions import has_action_columns
from resources.readers.parsing.spacing import timeframe_name, too_long_bars
from resources.readers.reader import STRAYS
from resources.records.trading_days import utc_dates
from resources.settings.calendars import CalendarDefinition


@dataclass
class Proposal:
    name: str
    summary: str
    days: Life
    settings: dict[str, Any]
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    calendar: CalendarDefinition | None = None
    ended: dict[str, Life] = field(default_factory=dict)  # for its listings file
    files: Sequence[FileProfile] = ()
    sessions: Calendar | None = None  # its calendar, over its files' days


def choose_calendar(files: Sequence[FileProfile], hints: Hints) -> CalendarFit:
    one, symbols = files[0], sorted({symbol for file in files for symbol in file.spans})
    if one.kind is Kind.FUNDING:
        zone = _zone_of_settlements(files) if one.zoneless else None
        fit = CalendarFit(ALWAYS_OPEN, "perpetuals trade at weekends too", timezone=zone)
    elif hints == (ALWAYS_OPEN,):
        fit = CalendarFit(ALWAYS_OPEN, "this market trades at weekends too")
        fit = None if one.zoneless and one.layout.likely_zones else fit
    elif one.step == DAY:
        fit = fit_days(usual_times(files), hints, symbols, dated=all(file.dated for file in files))
        fit = None if one.zoneless and fit.calendar != ALWAYS_OPEN else fit
    else:
        fit = HoursFit(
            Activity(recent_times(files), one.step),
            hints,
            symbols,
            one.zoneless,
            one.layout.likely_zones,
            one.zone,
            one.utc_offset,
            any(file.stamp_unknown and not file.at_close for file in files),
        ).best()
    if fit is None:
        raise UsageError(
            f"{one.path}: its times have no zone, and its market's hours do not show which it is. Give it "
            "with --timezone. An FX broker whose week opens on Monday at 00:00 keeps America/New_York+7h."
        )
    return fit


def _zone_of_settlements(files: Sequence[FileProfile]) -> str | None:
    """Venues settle on UTC's fourth hours, or hourly. None where the times fit that as they are."""
    minutes = (recent_times(files) + MINUTE) // (15 * MINUTE) * 15
    if (minutes % 240 == 0).mean() > 0.6 or np.median(np.diff(minutes, append=minutes[-1])) < 240:
        return None
    ahead = (min(file.first for file in files) + MINUTE) % DAY // (15 * MINUTE) * 15
    if ahead % 60 == 0 and ahead < 8 * 60 and ((minutes - ahead) % 240 == 0).all():
        return f"Etc/GMT{-ahead // 60:+}"  # these zones count westwards
    raise UsageError(
        f"{files[0].path}: its times have no zone, and are not the hours of UTC at which funding is settled. "
        "Give the zone that they were written in with --timezone."
    )


def check_step(file: FileProfile) -> None:
    if file.kind is not Kind.CANDLES:
        return
    if not file.step:
        raise UsageError(
            f"{file.path}: it has too few bars to show their length. Give it, like --timeframe 1m."
        )
    if too_long := too_long_bars(file.step):
        raise UsageError(f"{file.path}: {too_long}")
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
    closed = _pauses(files, fit, given)
    calendar = fit.over(all_times(files), closed)
    days = _days_by_symbol(files, calendar)
    start, end = min(first for first, _ in days.values()), max(last for _, last in days.values())
    stray_at_the_end = any(file.stray_at_the_end for file in files)
    timeframe = timeframe_name(one.step) if one.kind is Kind.CANDLES and one.step else None
    settings = {
        "kind": one.kind.value,
        "provider": "files",
        "venue": one.layout.venue or _venue_of(fit),
        "path": patterns[0] if len(patterns) == 1 else patterns,
        "symbols": symbols,
        "timeframe": timeframe,
        "series": one.series,
        "timezone": fit.timezone,
        "calendar": fit.calendar,
        "closed": list(closed),
        "start": start,
        "end": end if stray_at_the_end else "data",
    }
    rows, records = sum(file.rows for file in files), f"{timeframe} candles" if timeframe else one.kind.value
    proposal = Proposal(
        _name(files, list(days), "_".join(filter(None, [one.series, timeframe or one.kind.value]))),
        f"{rows:,} {records} of {listing(sorted(days), 5)} in {counted(len(files), 'file')}",
        Life(start, end),
        {key: value for key, value in settings.items() if value},
        {
            "calendar": fit.why,
            "end": "the last day of the sound records"
            if stray_at_the_end
            else f"the files' last day, now {end}; remove it to be told when they are late",
        },
        calendar=fit.definition,
        files=files,
        sessions=calendar,
    )
    if fit.timezone and one.kind is Kind.FUNDING:
        proposal.reasons["timezone"] = "the times have no zone, and in this one begin at UTC's midnight"
    elif fit.timezone:
        proposal.reasons["timezone"] = "the times have no zone, and fit the trading hours in this one"
    elif one.zoneless:
        proposal.notes.append("The times have no zone and are read as UTC. If they are local, set timezone.")
    if any(file.nameless for file in files):
        proposal.notes.append("Nothing in the files names their symbol. Write it in symbols now.")
    if one.match.guessed and (scale := one.match.defaults.price_scale):
        proposal.notes.append(f'Prices are multiplied by {scale}. If they must not be, set layout = "plain".')
    if fit.doubt:
        proposal.notes.append(f"{fit.doubt} If you know the market's calendar, name it in the settings now.")
    if closed:
        proposal.reasons["closed"] = "no day has a bar then"
    if rows > PARQUET_FROM_ROWS:
        proposal.settings["store"] = "parquet"
        proposal.reasons["store"] = f"so many records take {both_sizes(one.kind, rows)}"
    _write_down_choices(proposal, files)
    _note_what_is_left_out(proposal, files)
    _note_strays(proposal, files)
    _choose_listed(proposal, calendar, days)
    _choose_sparse(proposal, files, calendar)
    _note_unfinished_day(proposal, files, calendar)
    proposal.reasons = {key: why for key, why in proposal.reasons.items() if key not in given}
    proposal.settings |= {key: value for key, value in given.items() if key != "calendar"}
    return proposal


def _pauses(files: Sequence[FileProfile], fit: CalendarFit, given: Mapping[str, Any]) -> tuple[str, ...]:
    if "closed" in given:
        return tuple([given["closed"]] if isinstance(given["closed"], str) else given["closed"])
    if fit.calendar == ALWAYS_OPEN or not files[0].step:
        return ()
    times = recent_times(files)
    return daily_pauses(Activity(times, files[0].step), fit.over(times))


def _venue_of(fit: CalendarFit) -> str:
    if fit.calendar == ALWAYS_OPEN or (fit.definition and fit.definition.sessions):
        return "files"
    return "cme" if fit.calendar in CME_PRODUCTS else fit.calendar.lower()


def _write_down_choices(proposal: Proposal, files: Sequence[FileProfile]) -> None:
    """So that every load reads these files as they were read here, and later ones like them."""
    guesses = {setting: why for file in files for setting, why in file.guesses.items()}
    for setting in dict.fromkeys(setting for file in files for setting in file.choices):
        values = {file.choices.get(setting) for file in files}
        if setting not in ("layout", "encoding"):  # the others do not bear on a file that has no need of them
            values.discard(None)
        if len(values) == 1 and setting != "stamp" and values != {"calendar"}:
            proposal.settings[setting] = values.pop()
            proposal.reasons[setting] = guesses.get(setting, "as the files show")
    if files[0].at_close:
        proposal.settings["stamp"] = "close"
        proposal.reasons["stamp"] = "the columns, or the first and last bars of a session, show this"
    elif files[0].step != DAY and any(file.stamp_unknown for file in files):
        proposal.settings["stamp"] = "open"
        proposal.reasons["stamp"] = 'as is usual; write "close" if the times are when the bars end'


def _note_what_is_left_out(proposal: Proposal, files: Sequence[FileProfile]) -> None:
    matches = {columns_used(file.match): file.match for file in files}
    proposal.notes.append(f"The columns that are read: {listing(list(matches), 1)}.")
    unused = dict.fromkeys(f.match.column_name(at) for f in files for at in f.match.unused)
    if ignored := [
        name for name in unused if not has_action_columns([name])
    ]:  # those get a feed of their own
        proposal.notes.append(f"The columns that are ignored: {listing(ignored, 30)}.")
    if skipping := [file for file in files if file.skipped]:
        shown = [f"{file.path.name}: {skipped_lines(file.skipped)}" for file in skipping[:5]]
        rest = Skipped()
        for what, (count, _) in (each for file in skipping[5:] for each in file.skipped.items()):
            rest.add(what, count)
        if rest:
            shown.append(f"{counted(len(skipping) - 5, 'more file')}: {skipped_lines(rest)}")
        proposal.notes.append("\n  ".join(["The lines that are skipped:", *shown]))
    if ends := [f"{file.open_end!r} in {file.path.name}" for file in files if file.open_end]:
        proposal.notes.append(f"Is the last value whole? No line end follows {listing(ends, 5)}.")


def _days_by_symbol(files: Sequence[FileProfile], calendar: Calendar) -> dict[str, Life]:
    days: dict[str, Life] = {}
    for file in files:
        for symbol, span in file.spans.items():
            first, last = (day_from_number(ns // DAY) if file.dated else calendar.day_of(ns) for ns in span)
            if file.step == DAY and calendar.name == ALWAYS_OPEN:
                first, last = map(day_from_number, utc_dates(np.array(span)))
            before = days.get(symbol, (first, last))
            days[symbol] = Life(min(first, before[0]), max(last, before[1]))
    return days


def _name(files: Sequence[FileProfile], symbols: Sequence[str], ending: str) -> str:
    subject = symbols[0] if len(symbols) == 1 else files[0].path.parent.name
    if len(symbols) > 1 and len(files) == 1:
        subject = files[0].path.name.partition(".")[0]
    subject = re.sub(r"[^a-z0-9]+", "_", subject.lower())[:40].strip("_") or "files"
    return subject if subject.endswith(ending) else f"{subject}_{ending}"


def _choose_listed(proposal: Proposal, calendar: Calendar, lives: Mapping[str, Life]) -> None:
    start, end = proposal.days
    eve = timedelta(days=1)
    if late := sorted(
        s for s, life in lives.items() if sessions_between(calendar, start - eve, life.first - eve)
    ):
        proposal.settings["listed"] = "data"
        proposal.reasons["listed"] = "nothing is expected of a symbol before its first record"
        proposal.notes.append(
            f"These symbols begin after {start}, and count as listed from their first records: "
            f'{listing(late, 20)}. If their files are only incomplete, remove listed = "data".'
        )
    lacking = {symbol: sessions_between(calendar, life.last, end) for symbol, life in sorted(lives.items())}
    proposal.ended = {s: lives[s] for s, sessions in lacking.items() if sessions >= ENDED_AFTER_SESSIONS}
    if behind := [s for s, sessions in lacking.items() if 0 < sessions < ENDED_AFTER_SESSIONS]:
        proposal.notes.append(
            f"These symbols stop just before {end}, so the rest will be a gap: {listing(behind, 20)}."
        )


def _note_strays(proposal: Proposal, files: Sequence[FileProfile]) -> None:
    for file in [file for file in files if STRAYS in file.skipped][:5]:
        count, line = file.skipped[STRAYS]
        more = f", and so are {count - 1:,} more" if count > 1 else ""
        proposal.notes.append(
            f"{file.path.name}, line {line}: its time is years from the other records{more}. "
            "The feed's start and end leave it out. Mend the line, or move those if it is right."
        )


def _choose_sparse(proposal: Proposal, files: Sequence[FileProfile], calendar: Calendar) -> None:
    """Sparse excuses short holes, so it is chosen only where they are many and the market is plainly thin."""
    step, rows = files[0].step, sum(file.rows for file in files)
    if not step or any(file.sparsity.without_volume for file in files):
        return
    grid = bar_grid(calendar, step)
    starts, ends = np.hstack(
        [np.empty((2, 0), np.int64), *(h for file in files for h in file.sparsity.holes)]
    )
    holes = grid.slots_before(ends) - grid.slots_before(starts)  # nights and weekends are no holes
    holes = holes[holes > 0]
    thin = files[0].layout.sparse or sum(file.sparsity.flat for file in files) * 10 >= rows
    if len(holes) < 20 or not thin:
        return
    proposal.settings["sparse"] = True
    proposal.reasons["sparse"] = "the market is thin, and bars without trades are left out"
    trading = calendar.hours.trim(calendar.span_of(proposal.days.last))
    tail = (trading.end - max(file.last for file in files)) // step if trading else 0
    longest = int(15 * holes[holes <= 15 * holes.mean()].mean())  # an outage must not raise the bound
    if max(holes.max(), tail) > longest:
        proposal.settings["max_silence"] = timeframe_name(max((longest + 1) * step, MINUTE))
        proposal.reasons["max_silence"] = "some holes are far longer than the rest, and stay gaps"


def _note_unfinished_day(proposal: Proposal, files: Sequence[FileProfile], calendar: Calendar) -> None:
    step, end = files[0].step, proposal.days.last
    trading = calendar.hours.trim(calendar.span_of(end))
    excused = "sparse" in proposal.settings and "max_silence" not in proposal.settings
    if excused or not step or step == DAY or not trading:
        return
    if (stop := max(file.last for file in files) + step) < trading.end:
        proposal.notes.append(
            f"The bars stop at {format_time(stop)}, before {end} is over, so the rest of it is missing. "
            "Add the rest, set end to the day before, or accept the gap with `marketdata gaps accept`."
        )
