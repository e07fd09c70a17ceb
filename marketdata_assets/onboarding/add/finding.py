"""Finding the files to add and reading each once. Every one that is passed over is named."""

import glob
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from marketdata_assets.ingest.unread.judging import with_options
from marketdata_assets.onboarding.add.patterns import matched
from marketdata_assets.onboarding.add.profile import FileProfile, profile
from resources.core.errors import FileError, UsageError
from resources.core.wording import counted, listing
from resources.providers.files.patterns import MatchedFile, matching_files
from resources.readers.errors import ReadError, UnreadableFilesError
from resources.readers.file_names import stem_of
from resources.readers.layouts.catalog import LAYOUTS
from resources.readers.options import FileFeed, ReadRequest
from resources.settings.model import Feed

NO_RECORDS = "no records"
_SPELLINGS = ("date_order", "decimal")
_NOT_DATA = {name for layout in LAYOUTS for name in layout.companions}


class PassedOver(defaultdict[str, list[Path]]):
    """Files, by what they hold."""

    def __init__(self) -> None:
        super().__init__(list)

    def lines(self) -> list[str]:
        lines = []
        for holds, paths in self.items():
            count = f" That is {counted(len(paths), 'file')}." if len(paths) > 1 else ""
            names = listing([str(shown(path)) for path in paths], 100)
            lines.append(f"Passed over, as they hold {holds}: {names}.{count}")
        return lines


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def find(arguments: Sequence[str], passed: PassedOver) -> dict[Path, str | None]:
    """Each file, with the symbol that a pattern captured."""
    found: dict[Path, str | None] = {}
    for argument in arguments:
        path = Path(argument).expanduser()
        if path.is_dir():
            matches = _in_folder(path.absolute(), passed)
        else:
            matches = [MatchedFile(path)] if path.is_file() else matching_files(argument, Path.cwd())
        if not matches:
            raise UsageError(f"There is no data file at {argument}.")
        for file, symbol, _ in matches:
            if file.suffix != ".CHECKSUM":
                found[Path(os.path.abspath(file))] = symbol
    if not found:
        raise UsageError("Those are checksums. Give the files that they belong to.")
    return found


def _in_folder(folder: Path, passed: PassedOver) -> list[MatchedFile]:
    """Hidden files, and checksums, are not counted."""
    matches = [each for each in matching_files("**/*", folder) if _is_data(each.path)]
    everything = (folder / name for name in glob.glob("**/*", root_dir=folder, recursive=True))
    for path in sorted(set(everything) - {each.path for each in matches}):
        if path.is_file() and path.suffix != ".CHECKSUM":
            passed["no records, to judge by their names"].append(path)
    return matches


def _is_data(file: Path) -> bool:
    stem = stem_of(file.name)
    return stem != file.name and stem.lower() not in _NOT_DATA


def not_yet_added(
    paths: dict[Path, str | None], feeds: Mapping[str, Feed], folder: Path
) -> tuple[dict[Path, str | None], list[str]]:
    report = []
    for feed in feeds.values():
        if not isinstance(feed, FileFeed):
            continue
        if held := paths.keys() & matched(feed.paths, folder, feed.symbols):
            what = f"{len(held):,} of the files" if len(held) > 1 else shown(next(iter(held)))
            end = f" to {feed.end}; move those to load other days" if feed.end else ""
            span = f"from {feed.start}{end}"
            report.append(f"The feed {feed.name} has {what} already, {span}. --name adds a second feed.")
            paths = {path: symbol for path, symbol in paths.items() if path not in held}
    return paths, report


def profile_all(
    paths: Mapping[Path, str | None], request: ReadRequest, symbol: str | None, passed: PassedOver
) -> list[FileProfile]:
    """Those that have records."""
    symbols = {path: symbol or captured for path, captured in paths.items()}
    files: dict[Path, FileProfile | None] = {}
    faults: dict[Path, FileError] = {}
    for number, path in enumerate(paths, 1):
        try:
            files[path] = profile(path, request, symbols[path])
        except FileError as fault:
            faults[path] = fault
        if number % 500 == 0:
            print(f"Read {number:,} of {len(paths):,} files.", file=sys.stderr)
    agreed, endings = _agreed(list(filter(None, files.values()))), {path.suffix for path in files}
    for path, fault in list(faults.items()):
        if holds := _other_content(path, fault, endings):
            passed[holds].append(path)
            del faults[path]
        elif agreed:  # a short file may leave open what those beside it show
            with suppress(FileError):
                files[path] = profile(path, with_options(request, agreed), symbols[path])
                del faults[path]
    if faults:
        raise UnreadableFilesError(list(faults.values()))
    if empty := [path for path, file in files.items() if not file]:
        passed[NO_RECORDS] = empty
    return _with_other_kinds(_judged_alike(list(filter(None, files.values())), request, symbols))


def _with_other_kinds(files: list[FileProfile]) -> list[FileProfile]:
    """A recording is read once more for each."""
    others = (profile(file.path, other, None) for file in files for other in file.requests[1:])
    return [*files, *filter(None, others)]


def _other_content(path: Path, fault: FileError, endings: Collection[str]) -> str | None:
    """`endings` are those of the files read. Among JSON files, one of words is a failed download."""
    if isinstance(fault, ReadError) and fault.holds:
        return fault.holds
    may_be_words = path.suffix == ".txt" or (path.suffix == ".json" and ".json" not in endings)
    if endings and may_be_words and not fault.column:
        with suppress(OSError), path.open("rb") as stream:
            # Records are mostly digits.
            start = stream.read(20_000).replace(b"\0", b"")
            return "notes" if len(re.findall(rb"\d", start)) * 5 < len(start) else None
    return None


def _judged_alike(
    files: list[FileProfile], request: ReadRequest, symbols: Mapping[Path, str | None]
) -> list[FileProfile]:
    """A column that one file shows to be needed is read in all that have the same header."""
    needed = {file.match.header: file.judgement for file in files if "columns" in file.judgement.settings}
    found = []
    for file in files:
        if not file.judgement.settings and (judgement := needed.get(file.match.header)):
            settings = _spellings(file) | judgement.settings
            if again := profile(file.path, with_options(request, settings), symbols[file.path]):
                own = replace(judgement, currencies=again.judgement.currencies)
                file = replace(again, judgement=own, guesses=file.guesses)
        found.append(file)
    return found


def _spellings(file: FileProfile) -> dict[str, str]:
    return {key: value for key, value in file.choices.items() if key in _SPELLINGS}


def _agreed(files: Sequence[FileProfile]) -> dict[str, str]:
    chosen = {key: {file.choices[key] for file in files if key in file.choices} for key in _SPELLINGS}
    return {key: values.pop() for key, values in chosen.items() if len(values) == 1}


def read_again(file: FileProfile, request: ReadRequest) -> FileProfile:
    if file.requests:
        request = replace(file.requests[0], within=request.within)
    again = profile(file.path, with_options(request, _spellings(file) | file.judgement.settings), file.symbol)
    kept = ("named", "has_symbols", "step", "guesses", "judgement", "nameless", "outlier_at_the_end")
    return replace(again or file, **{name: getattr(file, name) for name in kept})
