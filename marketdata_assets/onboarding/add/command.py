"""Finding the files, and appending their feeds to the settings."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from marketdata_assets.onboarding.add.calendar_fit import CalendarFit
from marketdata_assets.onboarding.add.grouping import by_symbol, feeds_of
from marketdata_assets.onboarding.add.patterns import matched, path_and_symbols
from marketdata_assets.onboarding.add.proposal import Proposal, check_step, choose_calendar, propose
from marketdata_assets.onboarding.add.survey import FileProfile, survey
from resources.calendars.names import calendar_name
from resources.core.errors import FileError, MarketdataError, UsageError
from resources.project.settings_file import load_settings, parse_settings, settings_file
from resources.providers.files.patterns import matching_files
from resources.readers.file_names import stem_of
from resources.readers.options import FileFeed
from resources.readers.reader import ReadRequest
from resources.settings.model import Feed

_SHOWN_FAULTS = 10
# The last four come with each Databento download.
_NOT_DATA = ("readme", "license", "licence", "metadata", "manifest", "condition", "symbology")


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
    existing = load_settings(target).feeds if target.exists() else {}
    paths, report = _not_yet_added(_find(arguments), {} if name else existing, target.parent)
    if not paths:
        return "\n".join(report)
    files = _survey_all(paths, request, symbol)
    empty = {file.path for file in files if not file.rows}
    if len(empty) == len(files):
        others = " or the other files" if len(files) > 1 else ""
        raise UsageError(f"There are no records in {_shown(files[0].path)}{others}.")
    proposals = list(_proposals([file for file in files if file.rows], empty, request, given, target.parent))
    if name and len(proposals) > 1:
        kinds = "; ".join(proposal.summary for proposal in proposals)
        raise UsageError(
            f"These files make {len(proposals)} feeds ({kinds}). Leave out --name, or add each alone."
        )
    taken = {other.replace("-", "_") for other in existing}
    if name and name.replace("-", "_") in taken:
        raise UsageError(f"{target} has a feed {name} already. Give another --name.")
    for proposal in proposals:
        names = (f"{proposal.name}_{n}" if n > 1 else proposal.name for n in count(1))
        proposal.name = name or next(free for free in names if free not in taken)
        taken.add(proposal.name)
    _append(target, "\n".join(map(_as_toml, proposals)))
    for proposal in proposals:
        report += [f"Added {proposal.name} to {_shown(target)}: {proposal.summary}.", "", _as_toml(proposal)]
        report += [f"Note: {note}\n" for note in proposal.notes]
    return "\n".join([*report, "Run `marketdata sync` to load."])


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _find(arguments: Sequence[str]) -> dict[Path, str | None]:
    """Each file, with the symbol that a pattern captured."""
    found: dict[Path, str | None] = {}
    for argument in arguments:
        path = Path(argument).expanduser()
        if path.is_dir():
            matches = [(file, None) for file, _ in matching_files("**/*", path.absolute()) if _is_data(file)]
        else:
            matches = [(path, None)] if path.is_file() else matching_files(argument, Path.cwd())
        if not matches:
            raise UsageError(f"There is no data file at {argument}.")
        found |= {
            Path(os.path.abspath(file)): symbol for file, symbol in matches if file.suffix != ".CHECKSUM"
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


def _survey_all(
    paths: Mapping[Path, str | None], request: ReadRequest, symbol: str | None
) -> list[FileProfile]:
    files, faults = [], []
    for number, (path, captured) in enumerate(paths.items(), 1):
        try:
            files.append(survey(path, request, symbol or captured))
        except FileError as fault:
            faults.append(str(fault))
            if len(faults) == _SHOWN_FAULTS:
                break
        if number % 500 == 0:
            print(f"Read {number:,} of {len(paths):,} files.", file=sys.stderr)
    if faults:
        raise MarketdataError("\n".join([*faults, "Nothing was added."]))
    _name_the_nameless(files)
    return files


def _name_the_nameless(files: Sequence[FileProfile]) -> None:
    """A file that names no symbol is called after itself or, among several, after its folder."""
    nameless = [file for file in files if "" in file.spans]
    for file in nameless:
        called = stem_of(file.path.name) if len(nameless) == 1 else file.path.parent.name
        file.spans = {called or "UNNAMED": file.spans[""]}


def _proposals(
    files: Sequence[FileProfile],
    empty: set[Path],
    request: ReadRequest,
    given: Mapping[str, Any],
    folder: Path,
) -> Iterator[Proposal]:
    for group, hint in feeds_of(files):
        check_step(group[0])
        if len(by_symbol(group)) == 1 and all(file.guessed for file in group):  # as tickers are written
            group = [
                replace(file, spans={s.upper(): span for s, span in file.spans.items()}) for file in group
            ]
        named = given.get("calendar")
        fit = CalendarFit(calendar_name(named), "") if named else choose_calendar(group, hint)
        if fit.timezone:  # the times move, and some may turn out never to have happened
            local = replace(request, options=request.options.model_copy(update={"timezone": fit.timezone}))
            group = [
                replace(survey(file.path, local, next(iter(file.spans))), named=file.named, step=file.step)
                for file in group
            ]
        for part in [group] if path_and_symbols(group, empty, folder) else by_symbol(group):
            if not (where := path_and_symbols(part, empty, folder)):
                raise UsageError(f"No pattern matches just {_shown(part[0].path)}. Give it a plainer name.")
            yield propose(part, fit, *where, given)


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


def _append(target: Path, feeds: str) -> None:
    """The user's own bytes are never rewritten."""
    try:
        before = target.read_bytes().decode("utf-8-sig") if target.exists() else ""
        gap = "" if not before.strip() else "\n" if before.endswith("\n") else "\n\n"
        addition = (gap + feeds).replace("\n", "\r\n" if "\r\n" in before else "\n")
        parse_settings(before + addition, target)
        with target.open("ab") as stream:
            stream.write(addition.encode())
    except OSError as error:
        raise MarketdataError(f"{target} cannot be written: {error.strerror}.") from error
