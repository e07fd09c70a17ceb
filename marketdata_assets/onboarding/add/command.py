"""Finding the files, and appending their feeds to the settings."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from marketdata_assets.onboarding.add.actions import Linker, use_map_files
from marketdata_assets.onboarding.add.calendar_fit import CalendarFit
from marketdata_assets.onboarding.add.grouping import (
    Hints,
    all_times,
    by_symbol,
    feeds_of,
    keep_numbered_symbols_apart,
)
from marketdata_assets.onboarding.add.lives import as_listings, without_strays
from marketdata_assets.onboarding.add.patterns import matched, path_and_symbols
from marketdata_assets.onboarding.add.profile import FileProfile, profile
from marketdata_assets.onboarding.add.proposal import Proposal, check_step, choose_calendar, propose
from marketdata_assets.onboarding.add.stamping import by_stamp
from marketdata_assets.onboarding.inspection import printable
from resources.calendars.names import calendar_name
from resources.core.errors import FileError, MarketdataError, UsageError
from resources.core.intervals import Span
from resources.core.wording import counted, listing
from resources.kinds import Kind
from resources.project.settings_file import defined_calendar, load_settings, parse_settings, settings_file
from resources.providers.files.patterns import LISTINGS_ENDING, MatchedFile, matching_files
from resources.readers.file_names import stem_of
from resources.readers.layouts.catalog import LAYOUTS, LEAN_MAP
from resources.readers.options import FileFeed
from resources.readers.reader import OtherContentError, ReadRequest
from resources.settings.calendars import CalendarDefinition
from resources.settings.model import Feed

_SHOWN_FAULTS = 10
_NOT_DATA = {name for layout in LAYOUTS for name in layout.companions}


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
    settings = load_settings(target) if target.exists() else None
    existing, calendars = (settings.feeds, settings.calendars) if settings else ({}, {})
    named = _named_calendar(given["calendar"], calendars) if "calendar" in given else None
    paths, report = _not_yet_added(_find(arguments), {} if name else existing, target.parent)
    if not paths:
        return "\n".join(report)
    request = replace(request, guess=True)
    files, others = _profile_all(paths, request, symbol)
    passed_over = {name for names in others.values() for name in names}
    lists = [file for file in files if file.kind is Kind.ACTIONS]
    maps = others.pop(LEAN_MAP, []) if any(file.layout.name == "lean" for file in files) else []
    report += [f"Passed over, as they hold {holds}: {listing(names, 5)}." for holds, names in others.items()]
    if not files:
        rest = " or the other files" if len(paths) > 1 else ""
        nothing = f"There are no records to load in {_shown(next(iter(paths)))}{rest}."
        raise UsageError("\n".join([*report, nothing]))
    empty = {
        path for path in paths.keys() - {file.path for file in files} if str(_shown(path)) not in passed_over
    }
    proposals = [
        proposal
        for group, hints in feeds_of([file for file in files if file.kind is not Kind.ACTIONS])
        for proposal in _proposals(group, hints, named, empty, request, given, target.parent)
    ]
    if name and len(proposals) > 1:
        kinds = "; ".join(proposal.summary for proposal in proposals)
        raise UsageError(
            f"These files make {len(proposals)} feeds ({kinds}). Leave out --name, or add each alone."
        )
    taken = {other.replace("-", "_") for other in existing}
    if name and name.replace("-", "_") in taken:
        raise UsageError(f"{target} has a feed {name} already. Give another --name.")

    def free_name(wanted: str) -> str:
        names = (f"{wanted}_{n}" if n > 1 else wanted for n in count(1))
        taken.add(free := next(each for each in names if each not in taken))
        return free

    for proposal in proposals:
        proposal.name = name or free_name(proposal.name)
    use_map_files(proposals, maps, target.parent)
    linker = Linker(request, given, existing, empty, target.parent, name, free_name)
    proposals += linker.propose(proposals, lists)
    known, listings = dict(calendars), dict(_listings_files(proposals, target.parent))
    tables = [_calendar_table(proposal, known) + _as_toml(proposal) for proposal in proposals]
    _append(target, "\n".join(tables), listings)
    for proposal, table in zip(proposals, tables, strict=True):
        report += [f"Added {proposal.name} to {_shown(target)}: {proposal.summary}.", "", table]
        report += [f"Note: {note}\n" for note in proposal.notes]
    return "\n".join(map(printable, "\n".join([*report, "Run `marketdata sync` to load."]).split("\n")))


def _named_calendar(given: str, calendars: Mapping[str, CalendarDefinition]) -> CalendarFit:
    if own := defined_calendar(given, calendars):
        return CalendarFit(own["calendar"], "", own["calendar_definition"])
    try:
        return CalendarFit(calendar_name(str(given).strip()), "")
    except ValueError as error:
        raise UsageError(f"calendar: {error}") from None


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _find(arguments: Sequence[str]) -> dict[Path, str | None]:
    """Each file, with the symbol that a pattern captured."""
    found: dict[Path, str | None] = {}
    for argument in arguments:
        path = Path(argument).expanduser()
        if path.is_dir():
            matches = [each for each in matching_files("**/*", path.absolute()) if _is_data(each.path)]
        else:
            matches = [MatchedFile(path)] if path.is_file() else matching_files(argument, Path.cwd())
        if not matches:
            raise UsageError(f"There is no data file at {argument}.")
        found |= {
            Path(os.path.abspath(file)): symbol for file, symbol, _ in matches if file.suffix != ".CHECKSUM"
        }
    if not found:
        raise UsageError("Those are checksums. Give the files that they belong to.")
    return found


def _is_data(file: Path) -> bool:
    stem = stem_of(file.name)
    return stem != file.name and stem.lower() not in _NOT_DATA and not stem.startswith("~$")


def _not_yet_added(
    paths: dict[Path, str | None], feeds: Mapping[str, Feed], folder: Path
) -> tuple[dict[Path, str | None], list[str]]:
    report = []
    for feed in feeds.values():
        if not isinstance(feed, FileFeed):
            continue
        patterns = [feed.path] if isinstance(feed.path, str) else feed.path or ()
        if held := paths.keys() & matched(patterns, folder, feed.symbols):
            what = f"{len(held):,} of the files" if len(held) > 1 else _shown(next(iter(held)))
            span = f"from {feed.start}" + (
                f" to {feed.end}; move those to load other days" if feed.end else ""
            )
            report.append(f"The feed {feed.name} has {what} already, {span}. --name adds a second feed.")
            paths = {path: symbol for path, symbol in paths.items() if path not in held}
    return paths, report


def _profile_all(
    paths: Mapping[Path, str | None], request: ReadRequest, symbol: str | None
) -> tuple[list[FileProfile], dict[str, list[str]]]:
    """The files that have records, and the names of those that hold other things, by what they hold."""
    files, others, faults = [], {}, {}
    for number, (path, captured) in enumerate(paths.items(), 1):
        try:
            files.append(profile(path, request, symbol or captured))
        except OtherContentError as other:
            others.setdefault(other.holds, []).append(str(_shown(path)))
        except FileError as fault:
            faults[path] = fault
        if number % 500 == 0:
            print(f"Read {number:,} of {len(paths):,} files.", file=sys.stderr)
    # A short file may leave open what those beside it show.
    shown = {s: {f.choices[s] for f in files if f and s in f.choices} for s in ("date_order", "decimal")}
    if agreed := {setting: values.pop() for setting, values in shown.items() if len(values) == 1}:
        for path in list(faults):
            with suppress(FileError):
                files.append(profile(path, _with_options(request, agreed), symbol or paths[path]))
                del faults[path]
    if faults:
        more = (
            [f"And {counted(len(faults) - _SHOWN_FAULTS, 'more file')}."]
            if len(faults) > _SHOWN_FAULTS
            else []
        )
        raise MarketdataError(
            "\n".join([*map(str, list(faults.values())[:_SHOWN_FAULTS]), *more, "Nothing was added."])
        )
    files = [file for file in files if file]
    _name_the_nameless([file for file in files if file.kind is not Kind.ACTIONS])
    keep_numbered_symbols_apart(files)
    return files, others


def _with_options(request: ReadRequest, options: Mapping[str, str]) -> ReadRequest:
    return replace(request, options=request.options.model_copy(update=options))


def _name_the_nameless(files: Sequence[FileProfile]) -> None:
    """A file that names no symbol is called after itself or, among several, after its folder."""
    nameless = [file for file in files if "" in file.spans]
    for file in nameless:
        called = stem_of(file.path.name) if len(nameless) == 1 else file.path.parent.name
        file.spans, file.nameless = {called or "UNNAMED": file.spans[""]}, True


def _proposals(
    group: list[FileProfile],
    hints: Hints,
    named: CalendarFit | None,
    empty: set[Path],
    request: ReadRequest,
    given: Mapping[str, Any],
    folder: Path,
) -> Iterator[Proposal]:
    check_step(group[0])
    sound = without_strays(all_times(group))
    group = [_within(file, request, sound) for file in group]
    request = replace(request, within=sound)
    if len(by_symbol(group)) == 1 and all(file.guessed for file in group):  # as tickers are written
        group = [replace(file, spans={s.upper(): span for s, span in file.spans.items()}) for file in group]
    fit = named or choose_calendar(group, hints)
    if fit.timezone:  # the times move, and some may turn out never to have happened
        group = [_read_again(file, request, {"timezone": fit.timezone}) for file in group]
    for alike in by_stamp(group, fit.over(all_times(group))):
        for part in [alike] if path_and_symbols(alike, empty, folder) else by_symbol(alike):
            if not (where := path_and_symbols(part, empty, folder)):
                way_out = (
                    "Add the files of other dates beside it too"
                    if part[0].match.date
                    else "Give it a plainer name"
                )
                raise UsageError(f"No pattern matches just {_shown(part[0].path)}. {way_out}.")
            yield propose(part, fit, *where, given)


def _within(file: FileProfile, request: ReadRequest, sound: Span) -> FileProfile:
    if sound.start <= file.first and file.last < sound.end:
        return file
    again = _read_again(file, replace(request, within=sound), {})
    return replace(again, stray_at_the_end=file.last >= sound.end)


def _read_again(file: FileProfile, request: ReadRequest, more: Mapping[str, str]) -> FileProfile:
    options = {key: value for key, value in file.choices.items() if key in ("date_order", "decimal")}
    again = profile(file.path, _with_options(request, {**options, **more}), next(iter(file.spans)))
    kept = {"named": file.named, "has_symbols": file.has_symbols, "step": file.step, "guesses": file.guesses}
    return replace(again or file, nameless=file.nameless, stray_at_the_end=file.stray_at_the_end, **kept)


def _listings_files(proposals: Sequence[Proposal], folder: Path) -> Iterator[tuple[Path, str]]:
    """Each with its text. The proposals come to name them."""
    for proposal in proposals:
        if not proposal.ended or "listings" in proposal.settings:
            continue
        names = (f"{proposal.name}{f'_{n}' if n > 1 else ''}{LISTINGS_ENDING}" for n in count(1))
        name = proposal.settings["listings"] = next(free for free in names if not (folder / free).exists())
        proposal.reasons["listings"] = "the symbols that have ended"
        proposal.notes.append(
            f"These symbols stop before {proposal.days.last}, and are written to {name} as ended: "
            f"{listing(list(proposal.ended), 100)}. Delete the row of any whose file is only incomplete."
        )
        yield folder / name, as_listings(proposal.ended)


def _calendar_table(proposal: Proposal, known: dict[str, CalendarDefinition]) -> str:
    """The table of a calendar that was made for it, under a free name; nothing if the settings have it."""
    if not (definition := proposal.calendar):
        return ""
    stem = proposal.settings["calendar"]
    names = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
    taken = {name.casefold(): each for name, each in known.items()}
    name = next(name for name in names if taken.get(name.casefold(), definition) == definition)
    proposal.settings["calendar"] = name
    if name.casefold() in taken:
        return ""
    known[name] = definition
    return (
        tomlkit.dumps({"calendars": {name: definition.model_dump(mode="json", exclude_defaults=True)}}) + "\n"
    )


def _as_toml(proposal: Proposal) -> str:
    table = tomlkit.table()
    for key, value in proposal.settings.items():
        if isinstance(value, dict):
            item = tomlkit.inline_table()
            item.update(value)
        else:
            item = tomlkit.item(value)
        if isinstance(item, tomlkit.items.Array):
            item.multiline(len(item.as_string()) > 90)
        table.add(key, item.comment(proposal.reasons[key]) if key in proposal.reasons else item)
    return tomlkit.dumps({"feeds": {proposal.name: table}})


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
