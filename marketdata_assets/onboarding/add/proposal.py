"""The settings of one new feed, each with the reason for it where there was a choice."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np

from marketdata_assets.onboarding.add.calendar_fit import CalendarFit, HoursFit, fit_days
from marketdata_assets.onboarding.add.calendar_scores import Activity
from marketdata_assets.onboarding.add.extents import Extent, sessions_between
from marketdata_assets.onboarding.add.grouping import Hints
from marketdata_assets.onboarding.add.own_calendar import daily_pauses
from marketdata_assets.onboarding.add.profile import (
    FileProfile,
    all_times,
    recent_times,
    symbols_in,
    usual_times,
)
from marketdata_assets.onboarding.inspection import columns_used, skipped_lines
from marketdata_assets.onboarding.sizing import PARQUET_FROM_ROWS, both_sizes
from resources.calendars.calendar import Calendar
from resources.calendars.grid import bar_grid
from resources.calendars.names import ALWAYS_OPEN, CME_PRODUCTS, CME_SETTLEMENTS
from resources.core.errors import UsageError
from resources.core.times import DAY, MINUTE, SECOND, day_from_number, format_time
from resources.core.wording import counted, listing
from resources.readers.formats.cells import Skipped
from resources.readers.layouts.column_names import action_columns
from resources.readers.parsing.records import OUTLIERS
from resources.readers.parsing.spacing import timeframe_name, too_long_bars
from resources.records.trading_days import utc_dates
from resources.settings.calendars import CalendarDefinition


@dataclass
class Proposal:
    name: str
    summary: str
    days: Extent
    settings: dict[str, Any]
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    calendar: CalendarDefinition | None = None
    loose: list[str] = field(default_factory=list)  # the symbols that start late or stop early
    ended: dict[str, Extent] = field(default_factory=dict)  # those that stop early
    continuous: dict[str, dict[str, str]] = field(default_factory=dict)  # the tables of its series
    files: Sequence[FileProfile] = ()
    sessions: Calendar | None = None  # its calendar, over its files' days

    def choose(self, key: str, value: Any, why: str) -> None:
        self.settings[key], self.reasons[key] = value, why


def choose_calendar(files: Sequence[FileProfile], hints: Hints) -> CalendarFit:
    one, cadence = files[0], files[0].kind.spec.cadence
    if cadence and cadence.on_utc_hours:
        zone = _zone_of_settlements(files) if one.zoneless else None
        why = "in this one begin at UTC's midnight"
        return CalendarFit(ALWAYS_OPEN, "perpetuals trade at weekends too", timezone=zone, why_timezone=why)
    fit = _best_calendar(files, hints)
    if fit is None:
        raise UsageError(
            f"{one.path}: its times have no zone, and its market's hours do not show which it is. Give it "
            "with --timezone. An FX broker whose week opens on Monday at 00:00 keeps America/New_York+7h."
        )
    return fit


def _best_calendar(files: Sequence[FileProfile], hints: Hints) -> CalendarFit | None:
    """None where it takes the zone of the times to tell."""
    one = files[0]
    if hints == (ALWAYS_OPEN,):
        unclear = one.zoneless and one.layout.likely_zones
        return None if unclear else CalendarFit(ALWAYS_OPEN, "this market trades at weekends too")
    if one.step == DAY:
        fit = fit_days(usual_times(files), hints, symbols_in(files), dated=all(file.dated for file in files))
        return None if one.zoneless and fit.calendar != ALWAYS_OPEN else fit
    return HoursFit(files, hints).best()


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
    if not file.kind.spec.on_grid:
        return
    if not file.step:
        problem = "it has too few bars to show their length. Give it, like --timeframe 1m."
        raise UsageError(f"{file.path}: {problem}")
    if too_long := too_long_bars(file.step):
        raise UsageError(f"{file.path}: {too_long}")
    if DAY % file.step or file.step % SECOND:
        raise UsageError(
            f"{file.path}: its bars are {timeframe_name(file.step)} apart, which does not divide a day. "
            "If they are shorter bars with some left out, say so, like --timeframe 1m."
        )


def propose(
    files: Sequence[FileProfile], fit: CalendarFit, path: Mapping[str, Any], given: Mapping[str, Any]
) -> Proposal:
    """`path` has that setting, and `symbols`. Each step adds settings, reasons or notes."""
    closed = _pauses(files, fit, given)
    calendar = fit.over(all_times(files), closed)
    days = _days_by_symbol(files, calendar)
    proposal = _outline(files, fit, path, days, closed)
    proposal.sessions = calendar
    _choose_end(proposal)
    _note_assumptions(proposal, fit)
    _choose_store(proposal)
    _write_down_choices(proposal)
    _write_down_stamp(proposal)
    _note_columns(proposal)
    note_lines(proposal)
    _note_other_parts(proposal)
    _note_outliers(proposal)
    _find_loose_ends(proposal, calendar, days)
    _choose_sparse(proposal, calendar)
    _note_unfinished_day(proposal, calendar)
    proposal.reasons = {key: why for key, why in proposal.reasons.items() if key not in given}
    proposal.settings |= {key: value for key, value in given.items() if key != "calendar"}
    for key, value in files[0].judgement.settings.items():
        proposal.choose(key, value, files[0].judgement.reasons[key])
    return proposal


def _outline(
    files: Sequence[FileProfile],
    fit: CalendarFit,
    path: Mapping[str, Any],
    days: Mapping[str, Extent],
    closed: Sequence[str],
) -> Proposal:
    one, rows = files[0], sum(file.rows for file in files)
    whole = Extent(min(first for first, _ in days.values()), max(last for _, last in days.values()))
    timeframe = timeframe_name(one.step) if one.kind.spec.on_grid and one.step else None
    settings = {
        "kind": one.kind.value,
        "provider": "files",
        "venue": one.venue or _venue_of(fit),
        **path,
    }
    settings |= {"timeframe": timeframe, "series": one.series, "timezone": fit.timezone}
    settings |= {"calendar": fit.calendar, "closed": list(closed), "start": whole.first}
    reasons = {"calendar": fit.why, "closed": "no day has a bar then"}
    reasons["timezone"] = f"the times have no zone, and {fit.why_timezone}"
    name = _name(files, list(days), "_".join(filter(None, [one.series, timeframe or one.kind])))
    records = " ".join(filter(None, [timeframe, one.kind.plural]))
    summary = f"{rows:,} {records} of {listing(sorted(days), 5)} in {counted(len(files), 'file')}"
    settings = {key: value for key, value in settings.items() if value}
    return Proposal(name, summary, whole, settings, reasons, calendar=fit.definition, files=files)


def _choose_end(proposal: Proposal) -> None:
    end = proposal.days.last
    if any(file.outlier_at_the_end for file in proposal.files):
        proposal.choose("end", end, "the last day of the sound records")
    else:
        why = f"the files' last day, now {end}; remove it to be told when they are late"
        proposal.choose("end", "data", why)


def _note_assumptions(proposal: Proposal, fit: CalendarFit) -> None:
    one, note = proposal.files[0], proposal.notes.append
    if one.zoneless and not fit.timezone:
        note("The times have no zone and are read as UTC. If they are local, set timezone.")
    if any(file.nameless for file in proposal.files):
        note("Nothing in the files names their symbol. Write it in symbols now.")
    if one.match.guessed and (scale := one.match.defaults.price_scale):
        note(f'Prices are multiplied by {scale}. If they must not be, set layout = "plain".')
    if fit.doubt:
        note(f"{fit.doubt} If you know the market's calendar, name it in the settings now.")


def _choose_store(proposal: Proposal) -> None:
    if (rows := sum(file.rows for file in proposal.files)) > PARQUET_FROM_ROWS:
        sizes = both_sizes(proposal.files[0].kind, rows)
        proposal.choose("store", "parquet", f"so many records take {sizes}")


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
    return "cme" if fit.calendar in (*CME_PRODUCTS, CME_SETTLEMENTS) else fit.calendar.lower()


def _write_down_choices(proposal: Proposal) -> None:
    """So that every load reads these files as they were read here, and later ones like them."""
    files = proposal.files
    guesses = {setting: why for file in files for setting, why in file.guesses.items()}
    for setting in dict.fromkeys(setting for file in files for setting in file.choices):
        values = {file.choices.get(setting) for file in files}
        if setting not in ("layout", "encoding"):  # the others do not bear on a file that has no need of them
            values.discard(None)
        if len(values) == 1 and setting != "stamp" and values != {"calendar"}:
            proposal.choose(setting, values.pop(), guesses.get(setting, "as the files show"))


def _write_down_stamp(proposal: Proposal) -> None:
    if proposal.files[0].at_close:
        proposal.choose("stamp", "close", "the columns, or the first and last bars of a session, show this")
    elif proposal.files[0].step != DAY and any(file.stamp_unknown for file in proposal.files):
        proposal.choose("stamp", "open", 'as is usual; write "close" if the times are when the bars end')


def _note_columns(proposal: Proposal) -> None:
    if not (matches := [file.match for file in proposal.files if not file.requests]):
        return
    used = list(dict.fromkeys(map(columns_used, matches)))
    proposal.notes.append(f"The columns that are read: {listing(used, 1)}.")
    ignored: dict[str, None] = {}
    for match in matches:
        of_actions = action_columns(match.header) if match.kind.spec.prices else ()  # they get their own feed
        ignored |= dict.fromkeys(match.column_name(at) for at in match.unused if at not in of_actions)
    if ignored:
        proposal.notes.append(f"The columns that are ignored: {listing(list(ignored), 100)}.")


def _note_other_parts(proposal: Proposal) -> None:
    if others := [f"{name} in {file.path.name}" for file in proposal.files for name in file.passed_over]:
        proposal.notes.append(f"Passed over, as sheets or packed files with no records: {listing(others)}.")


def note_lines(proposal: Proposal) -> None:
    if skipping := [file for file in proposal.files if file.skipped]:
        shown = [f"{file.path.name}: {skipped_lines(file.skipped)}" for file in skipping[:5]]
        rest = Skipped()
        for what, (count, _) in (each for file in skipping[5:] for each in file.skipped.items()):
            rest.add(what, count)
        if rest:
            shown.append(f"{counted(len(skipping) - 5, 'more file')}: {skipped_lines(rest)}")
        proposal.notes.append("\n  ".join(["The lines that are skipped:", *shown]))
    if ends := [f"{file.open_end!r} in {file.path.name}" for file in proposal.files if file.open_end]:
        proposal.notes.append(f"Is the last value whole? No line end follows {listing(ends, 5)}.")


def _days_by_symbol(files: Sequence[FileProfile], calendar: Calendar) -> dict[str, Extent]:
    days: dict[str, Extent] = {}
    for file in files:
        for symbol, span in file.spans.items():
            first, last = (day_from_number(ns // DAY) if file.dated else calendar.day_of(ns) for ns in span)
            if file.step == DAY and calendar.name == ALWAYS_OPEN:
                first, last = map(day_from_number, utc_dates(np.array(span)))
            before = days.get(symbol, (first, last))
            days[symbol] = Extent(min(first, before[0]), max(last, before[1]))
    return days


def _name(files: Sequence[FileProfile], symbols: Sequence[str], ending: str) -> str:
    subject = symbols[0] if len(symbols) == 1 else files[0].path.parent.name
    if len(symbols) > 1 and len(files) == 1:
        subject = files[0].path.name.partition(".")[0]
    subject = re.sub(r"[^a-z0-9]+", "_", subject.lower())[:40].strip("_") or "files"
    return subject if subject.endswith(ending) else f"{subject}_{ending}"


def _find_loose_ends(proposal: Proposal, calendar: Calendar, extents: Mapping[str, Extent]) -> None:
    start, end = proposal.days
    eve = timedelta(days=1)
    for symbol, extent in extents.items():
        if sessions_between(calendar, extent.last, end):
            proposal.ended[symbol] = extent
        if symbol in proposal.ended or sessions_between(calendar, start - eve, extent.first - eve):
            proposal.loose.append(symbol)


def _note_outliers(proposal: Proposal) -> None:
    for file in [file for file in proposal.files if OUTLIERS in file.skipped][:5]:
        count, line = file.skipped[OUTLIERS]
        more = f", and so are {count - 1:,} more" if count > 1 else ""
        proposal.notes.append(
            f"{file.path.name}, line {line}: its time is years from the other records{more}. "
            "The feed's start and end leave it out. Mend the line, or move those if it is right."
        )


def _choose_sparse(proposal: Proposal, calendar: Calendar) -> None:
    """Sparse excuses short holes, so it is chosen only where they are many and the market is plainly thin."""
    files = proposal.files
    step, rows = files[0].step, sum(file.rows for file in files)
    if not step or any(file.sparsity.without_volume for file in files):
        return
    grid = bar_grid(calendar, step)
    pauses = (each for file in files for each in file.sparsity.holes)
    starts, ends = np.hstack([np.empty((2, 0), np.int64), *pauses])
    holes = grid.slots_before(ends) - grid.slots_before(starts)  # nights and weekends are no holes
    holes = holes[holes > 0]
    thin = files[0].layout.sparse or sum(file.sparsity.flat for file in files) * 10 >= rows
    if len(holes) < 20 or not thin:
        return
    proposal.choose("sparse", True, "the market is thin, and bars without trades are left out")
    trading = calendar.hours.trim(calendar.span_of(proposal.days.last))
    tail = (trading.end - max(file.last for file in files)) // step if trading else 0
    longest = int(15 * holes[holes <= 15 * holes.mean()].mean())  # an outage must not raise the bound
    if max(holes.max(), tail) > longest:
        bound = timeframe_name(max((longest + 1) * step, MINUTE))
        proposal.choose("max_silence", bound, "some holes are far longer than the rest, and stay gaps")


def _note_unfinished_day(proposal: Proposal, calendar: Calendar) -> None:
    step, end = proposal.files[0].step, proposal.days.last
    trading = calendar.hours.trim(calendar.span_of(end))
    excused = "sparse" in proposal.settings and "max_silence" not in proposal.settings
    if excused or not step or step == DAY or not trading:
        return
    if (stop := max(file.last for file in proposal.files) + step) < trading.end:
        proposal.notes.append(
            f"The bars stop at {format_time(stop)}, before {end} is over, so the rest of it is missing. "
            "Add the rest, set end to the day before, or accept the gap with `marketdata gaps accept`."
        )
