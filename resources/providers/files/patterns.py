"""Which files a feed's `path` means, and the symbol that each one's name gives."""

import glob
import os
import re
from collections.abc import Collection
from pathlib import Path

# Checksums, downloads in progress, and the lock files of spreadsheets.
_NOT_DATA = re.compile(r"(\.(checksum|part|partial|crdownload|download|tmp)$)|^~\$|^\.", re.IGNORECASE)
_WILDCARDS = re.compile(r"(\{symbol\}|\*\*/|\*+|\?|\[!?.[^\]]*\])")


def matching_files(
    pattern: str, folder: Path, symbols: Collection[str] = ()
) -> list[tuple[Path, str | None]]:
    """With `symbols`, `{symbol}` matches only those, in any letter case and with _ or - for a / or :."""
    pattern = os.path.normpath(os.path.expanduser(pattern))
    if (folder / pattern).is_file():  # a name may hold characters that are special in a glob
        return [(folder / pattern, None)]
    if (folder / pattern).is_dir():
        pattern = os.path.join(glob.escape(pattern), "*").removeprefix("./")
    spellings = {re.sub("[/:]", mark, symbol).casefold(): symbol for mark in "_-" for symbol in symbols}
    spellings |= {symbol.casefold(): symbol for symbol in symbols}
    shape = _as_regex(pattern, spellings)
    found: list[tuple[Path, str | None]] = []
    for name in sorted(glob.glob(re.sub(r"\**\{symbol\}\**", "*", pattern), root_dir=folder, recursive=True)):
        if _NOT_DATA.search(os.path.basename(name)) or not (folder / name).is_file():
            continue
        if "{symbol}" not in pattern:
            found.append((folder / name, None))
        elif match := shape.fullmatch(name):
            symbol = match["symbol"]
            found.append(
                (folder / name, symbol if symbol in symbols else spellings.get(symbol.casefold(), symbol))
            )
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
        else:  # glob has checked the brackets already
            parts.append({"**/": "(?:.*/)?", "**": ".*"}.get(part, "[^/]*?" if part[0] == "*" else "[^/]"))
    return re.compile("".join(parts), re.DOTALL)
