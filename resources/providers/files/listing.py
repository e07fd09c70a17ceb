"""The files that a feed has now, each with a version that changes when it does. None is opened."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from resources.providers.files.patterns import MatchedFile, matching_files
from resources.readers.options import FileFeed, FileOptions

# Raise it when a mended reader gives other records for some files, so that all are read again.
_READER_VERSION = 3
_READING = {
    *FileOptions.model_fields,
    "kind",
    "timeframe",
    "calendar",
    "calendar_definition",
    "symbols",
    "start",
    "end",
}


@dataclass(frozen=True)
class ListedFile:
    path: Path
    name: str  # relative to the settings file where it can be, so that the folder may move
    symbol: str | None  # from the name
    version: str  # changes with the file, and with the settings that say how to read it
    modified_ns: int
    pattern: int  # the place in `path` of the first that matches
    day: date | None = None  # from the name
    reading: str = ""  # changes with the settings alone
    size: int = 0


def list_files(feed: FileFeed, folder: Path) -> dict[str, ListedFile]:
    settings = feed.model_dump_json(include=_READING, exclude={"path"}, exclude_defaults=True)
    how = hashlib.sha256(f"{_READER_VERSION}{settings}".encode()).hexdigest()
    listed = {}
    for pattern, glob in enumerate(feed.paths):
        for path, symbol, day in feed_files(feed, glob, folder):
            name = str(path).removeprefix(f"{folder}/")
            if name not in listed and (stamp := file_stamp(path)):
                checksum = file_stamp(path.with_name(f"{path.name}.CHECKSUM"))
                facts = (how, name, pattern, symbol, day, stamp, checksum)
                version = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
                listed[name] = ListedFile(
                    path, name, symbol, version, stamp[1], pattern, day, f"{how} {symbol} {day}", stamp[0]
                )
    return listed


def feed_files(feed: FileFeed, glob: str, folder: Path) -> Iterator[MatchedFile]:
    """Those of the symbols that it names, and then those of the symbols that its patterns match."""
    if feed.named or not feed.patterns:
        yield from matching_files(glob, folder, feed.named)
    if feed.patterns:
        files = matching_files(glob, folder)
        wanted = set(feed.matching({file.symbol for file in files if file.symbol}))
        yield from (file for file in files if not file.symbol or file.symbol in wanted)


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    """The change time shows an edit that put the modification time back."""
    try:
        facts = path.stat()
    except FileNotFoundError:
        return None
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def listing_version(feed: FileFeed, listed: dict[str, ListedFile]) -> str:
    return hashlib.sha256(repr((feed.path, [file.version for file in listed.values()])).encode()).hexdigest()
