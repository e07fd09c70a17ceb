"""From the files that were found to their feeds, appended to the settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from marketdata_assets.freshness.notices import listings_advice
from marketdata_assets.ingest.unread.judging import with_options
from marketdata_assets.onboarding.add.actions import feeds_of_actions, use_map_files
from marketdata_assets.onboarding.add.calendar_fit import CalendarFit
from marketdata_assets.onboarding.add.extents import as_listings, without_outliers
from marketdata_assets.onboarding.add.finding import (
    NO_RECORDS,
    PassedOver,
    find,
    not_yet_added,
    profile_all,
    read_again,
    shown,
)
from marketdata_assets.onboarding.add.futures import add_continuous
from marketdata_assets.onboarding.add.grouping import (
    Hints,
    by_symbol,
    check_currencies,
    feeds_of,
    keep_numbered_symbols_apart,
)
from marketdata_assets.onboarding.add.job import Job, numbered
from marketdata_assets.onboarding.add.profile import FileProfile, all_times
from marketdata_assets.onboarding.add.proposal import Proposal, check_step, choose_calendar, propose
from marketdata_assets.onboarding.add.stamping import by_stamp
from marketdata_assets.onboarding.inspection import printable
from resources.calendars.names import calendar_name
from resources.core.errors import MarketdataError, UsageError
from resources.core.intervals import Span
from resources.core.wording import listing
from resources.project.editing import toml_value
from resources.project.settings_file import defined_calendar, load_settings, parse_settings, settings_file
from resources.providers.files.patterns import LISTINGS_ENDING
from resources.readers.file_names import stem_of
from resources.readers.layouts.catalog import LEAN_MAP
from resources.readers.options import ReadRequest
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import Settings


def add_feeds(
    arguments: Sequence[str],
    request: ReadRequest,
    given: Mapping[str, Any],
    *,
    name: str | None,
    symbol: str | None,
) -> str:
    """Returns what to tell the user. On any fault the settings stay as they were."""
    target = settings_file()
    settings = load_settings(target) if target.exists() else parse_settings("", target)
    calendar = _named_calendar(given["calendar"], settings.calendars) if "calendar" in given else None
    passed = PassedOver()
    alike = {
        key: feed for key, feed in settings.feeds.items() if not name and request.kind in (None, feed.kind)
    }
    paths, report = not_yet_added(find(arguments, passed), alike, settings.folder)
    if not paths:
        return "\n".join(report)
    job = Job(settings, replace(request, guess=True), given, name)
    files = profile_all(paths, job.request, symbol, passed)
    job.empty = set(passed.get(NO_RECORDS, ()))
    maps = passed.pop(LEAN_MAP, []) if any(file.layout.name == "lean" for file in files) else []
    report += passed.lines()
    if not files:
        rest = " or the other files" if len(paths) > 1 else ""
        report.append(f"There are no records to load in {shown(next(iter(paths)))}{rest}.")
        raise UsageError("\n".join(report))
    report += _write(_feeds(job, files, maps, calendar), settings)
    return "\n".join(map(printable, "\n".join([*report, "Run `marketdata sync` to load."]).split("\n")))


def _feeds(
    job: Job, files: list[FileProfile], maps: list[Path], calendar: CalendarFit | None
) -> list[Proposal]:
    lists = [file for file in files if file.kind.spec.adjusts_prices]
    others = [file for file in files if not file.kind.spec.adjusts_prices]
    _name_the_nameless(others)
    keep_numbered_symbols_apart(files)
    groups = feeds_of(others)
    proposals = [each for group, hints in groups for each in _proposals(job, group, hints, calendar)]
    if job.name and len(proposals) > 1:
        kinds = "; ".join(proposal.summary for proposal in proposals)
        way_out = "Leave out --name, or add each alone."
        raise UsageError(f"These files make {len(proposals)} feeds ({kinds}). {way_out}")
    if job.name and job.name.replace("-", "_") in job.taken:
        raise UsageError(f"{job.settings.file} has a feed {job.name} already. Give another --name.")
    for proposal in proposals:
        proposal.name = job.name or job.free_name(proposal.name)
        add_continuous(job, proposal)
    use_map_files(proposals, maps, job.settings.folder)
    return proposals + feeds_of_actions(job, proposals, lists)


def _write(proposals: Sequence[Proposal], settings: Settings) -> list[str]:
    """Gives what to tell the user."""
    known, listings = dict(settings.calendars), dict(_listings_files(proposals, settings.folder))
    tables = [_calendar_table(proposal, known) + _as_toml(proposal) for proposal in proposals]
    _append(settings.file, "\n".join(tables), listings)
    report = []
    for proposal, table in zip(proposals, tables, strict=True):
        report += [f"Added {proposal.name} to {shown(settings.file)}: {proposal.summary}.", "", table]
        report += [f"Note: {note}\n" for note in proposal.notes]
    return report


def _named_calendar(given: str, calendars: Mapping[str, CalendarDefinition]) -> CalendarFit:
    if own := defined_calendar(given, calendars):
        return CalendarFit(own["calendar"], "", own["calendar_definition"])
    try:
        return CalendarFit(calendar_name(str(given).strip()), "")
    except ValueError as error:
        raise UsageError(f"calendar: {error}") from None


def _name_the_nameless(files: Sequence[FileProfile]) -> None:
    """A file that names no symbol is called after itself or, among several, after its folder."""
    nameless = [file for file in files if "" in file.spans]
    for file in nameless:
        called = stem_of(file.path.name) if len(nameless) == 1 else file.path.parent.name
        file.spans, file.nameless = {called or "UNNAMED": file.spans[""]}, True


def _proposals(
    job: Job, group: list[FileProfile], hints: Hints, named: CalendarFit | None
) -> Iterator[Proposal]:
    check_step(group[0])
    check_currencies(group)
    sound = without_outliers(all_times(group))
    group = [_within(file, job.request, sound) for file in group]
    if len(by_symbol(group)) == 1 and all(file.guessed for file in group):  # as tickers are written
        for file in group:
            file.spans = {symbol.upper(): span for symbol, span in file.spans.items()}
    fit = named or choose_calendar(group, hints)
    if fit.timezone:  # the times move, and some may turn out never to have happened
        request = with_options(replace(job.request, within=sound), {"timezone": fit.timezone})
        group = [read_again(file, request) for file in group]
    for alike in by_stamp(group, fit.over(all_times(group))):
        if where := job.path_of(alike):
            yield propose(alike, fit, where, job.given)
        else:
            yield from (propose(part, fit, _own_path(job, part), job.given) for part in by_symbol(alike))


def _own_path(job: Job, files: Sequence[FileProfile]) -> dict[str, Any]:
    if where := job.path_of(files):
        return where
    dated = files[0].match.date
    way_out = "Add the files of other dates beside it too" if dated else "Give it a plainer name"
    raise UsageError(f"No pattern matches just {shown(files[0].path)}. {way_out}.")


def _within(file: FileProfile, request: ReadRequest, sound: Span) -> FileProfile:
    if sound.start <= file.first and file.last < sound.end:
        return file
    again = read_again(file, replace(request, within=sound))
    return replace(again, outlier_at_the_end=file.last >= sound.end)


def _listings_files(proposals: Sequence[Proposal], folder: Path) -> Iterator[tuple[Path, str]]:
    """Each with its text. Only `listed = "data"` takes a symbol's last record for the end of its listing."""
    for proposal in proposals:
        if not proposal.loose or "listings" in proposal.settings:
            continue
        if str(proposal.settings.get("listed")).lower() != "data":
            advice = listings_advice(proposal.name, proposal.loose)
            proposal.notes.append(f"{advice} Run `sync` first.")
            continue
        if not proposal.ended:
            continue
        names = (stem + LISTINGS_ENDING for stem in numbered(proposal.name))
        name = proposal.settings["listings"] = next(free for free in names if not (folder / free).exists())
        proposal.reasons["listings"] = "the symbols that have ended"
        proposal.notes.append(
            f"These symbols stop before {proposal.days.last}, and are written to {name} as ended: "
            f"{listing(sorted(proposal.ended), 100)}. Delete the row of any whose file is only incomplete."
        )
        yield folder / name, as_listings(proposal.ended)


def _calendar_table(proposal: Proposal, known: dict[str, CalendarDefinition]) -> str:
    """The table of a calendar that was made for it, under a free name; nothing if the settings have it."""
    if not (definition := proposal.calendar):
        return ""
    names = numbered(proposal.settings["calendar"])
    taken = {name.casefold(): each for name, each in known.items()}
    name = next(name for name in names if taken.get(name.casefold(), definition) == definition)
    proposal.settings["calendar"] = name
    if name.casefold() in taken:
        return ""
    known[name] = definition
    table = definition.model_dump(mode="json", exclude_defaults=True)
    return tomlkit.dumps({"calendars": {name: table}}) + "\n"


def _as_toml(proposal: Proposal) -> str:
    table = tomlkit.table()
    for key, value in proposal.settings.items():
        item = toml_value(value)
        table.add(key, item.comment(proposal.reasons[key]) if key in proposal.reasons else item)
    text = tomlkit.dumps({"feeds": {proposal.name: table}})
    for name, series in proposal.continuous.items():
        own = {key: value for key, value in series.items() if (key, value) != ("root", name)}
        text += "\n" + tomlkit.dumps({"continuous": {name: {"feed": proposal.name, **own}}})
    return text


def _append(target: Path, feeds: str, beside: Mapping[Path, str]) -> None:
    """The user's own bytes are never rewritten."""
    try:
        before = target.read_bytes().decode("utf-8-sig") if target.exists() else ""
        gap = "" if not before.strip() else "\n" if before.endswith("\n") else "\n\n"
        addition = (gap + feeds).replace("\n", "\r\n" if "\r\n" in before else "\n")
        parse_settings(before + addition, target)
        for path, text in beside.items():
            path.write_text(text, "utf-8")
        with target.open("ab") as stream:
            stream.write(addition.encode())
    except OSError as error:
        raise MarketdataError(f"{target} cannot be written: {error.strerror}.") from error
