"""Which files a feed's `path` means, and the symbol and date that each one's name gives."""

import glob
import os
import re
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import NamedTuple

from resources.readers.file_names import read_date

LISTINGS_ENDING = ".listings.csv"
# Checksums, downloads in progress, listings, and the lock files of spreadsheets.
_NOT_DATA = re.compile(
    r"\.(checksum|part|partial|crdownload|download|tmp)$|(^|\.)listings\.csv$|^~\$|^\.", re.IGNORECASE
)
_DATE = re.compile(r"\{date(?::([^}]*))?\}")
_WILDCARDS = re.compile(r"(\{symbol\}|\{date(?::[^}]*)?\}|\*\*/|\*+|\?|\[!?.[^\]]*\])")
_DATE_PARTS = {
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    "%m": r"\d\d",
    "%d": r"\d\d",
    "%b": "[A-Za-z]{3}",
    "%B": "[A-Za-z]+",
}


class MatchedFile(NamedTuple):
    path: Path
    symbol: str | None = None
    day: date | None = None


def matching_files(pattern: str, folder: Path, symbols: Collection[str] = ()) -> list[MatchedFile]:
    """With `symbols`, `{symbol}` matches only those, in any letter case and with _ or - for a / or :."""
    pattern = os.path.normpath(os.path.expanduser(pattern))
    if (folder / pattern).is_file():  # a name may hold characters that are special in a glob
        return [MatchedFile(folder / pattern)]
    if (folder / pattern).is_dir():
        pattern = os.path.join(glob.escape(pattern), "*").removeprefix("./")
    spellings = {re.sub("[/:]", mark, symbol).casefold(): symbol for mark in "_-" for symbol in symbols}
    spellings |= {symbol.casefold(): symbol for symbol in symbols}
    shape = _as_regex(pattern, spellings)
    found: list[MatchedFile] = []
    dates = [format or "%Y-%m-%d" for format in _DATE.findall(pattern)]
    stars = _DATE.sub(lambda found: "/".join("{symbol}" for _ in found[0].split("/")), pattern)
    for name in sorted(
        glob.glob(re.sub(r"\**(\{symbol\}\**)+", "*", stars), root_dir=folder, recursive=True)
    ):
        if _NOT_DATA.search(os.path.basename(name)) or not (folder / name).is_file():
            continue
        if "{symbol}" not in stars:
            found.append(MatchedFile(folder / name))
        elif match := shape.fullmatch(name):
            if (symbol := match.groupdict().get("symbol")) and symbol not in symbols:
                symbol = spellings.get(symbol.casefold(), symbol)
            if (day := read_date(match["date"], dates[0]) if dates else None) or not dates:
                found.append(MatchedFile(folder / name, symbol, day))
    return found


def _as_regex(pattern: str, spellings: Collection[str]) -> re.Pattern[str]:
    """The longest of the known symbols that fits, or else the shortest text that does."""
    known = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    capture = f"(?P<symbol>(?i:{known}))" if known else "(?P<symbol>[^/]+?)"
    parts = []
    for index, part in enumerate(_WILDCARDS.split(pattern)):
        if index % 2 == 0:
            parts.append(re.escape(part))
        elif part == "{symbol}":
            parts.append(capture)
            capture = "(?P=symbol)"
        elif dated := _DATE.fullmatch(part):
            shape = re.sub("%.", lambda found: _DATE_PARTS[found[0]], re.escape(dated[1] or "%Y-%m-%d"))
            parts.append(shape if "(?P<date>" in "".join(parts) else f"(?P<date>{shape})")
        else:  # glob has checked the brackets already
            parts.append({"**/": "(?:.*/)?", "**": ".*"}.get(part, "[^/]*?" if part[0] == "*" else "[^/]"))
    return re.compile("".join(parts), re.DOTALL)
