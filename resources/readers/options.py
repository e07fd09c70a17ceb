"""The settings of a feed that say where its files are and how to read them."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from resources.core.errors import suggestion
from resources.kinds import Kind
from resources.readers.layouts.catalog import LAYOUT_NAMES
from resources.readers.layouts.column_names import FIELDS
from resources.settings.model import Feed
from resources.settings.values import Section, Word, ZoneName

TIME_UNITS = ("s", "ms", "us", "ns", "excel")
_DIRECTIVES = "YymdbBHIMSfpzZaAFT%"
# Where these are not set, the reader infers them from each file.
_INFERRED = ("layout", "stamp", "date_order", "decimal", "sheet")


def _paths(value: Any) -> Any:
    globs = value if isinstance(value, list | tuple) else [value]
    if value is not None and not (globs and all(isinstance(glob, str) for glob in globs)):
        raise ValueError('give a pattern like "data/*.csv", or a list of them.')
    return value


def _layout(given: str) -> str:
    name = given.lower().replace("_", "-")
    # A layout's name may be followed by the kind, as in "tardis-trades".
    for known in (name, re.sub(r"-(candles|trades|quotes)$", "", name)):
        if known in ("auto", *LAYOUT_NAMES):
            return known
    listing = f" The layouts are: {', '.join(sorted(LAYOUT_NAMES))}."
    raise ValueError(f"{given!r} is not a layout.{suggestion(name, LAYOUT_NAMES) or listing}")


def _columns(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    columns = {}
    for key, column in table.items():
        name = "time" if key.lower() in (kind.time_field for kind in Kind) else key.lower()
        if name not in FIELDS:
            listing = f" The fields are: {', '.join(FIELDS)}."
            raise ValueError(
                f"{key!r} is not a field.{suggestion(name, FIELDS) or listing} "
                'The field goes first, like { close = "Settle" }.'
            )
        if type(column) not in (str, int) or (isinstance(column, int) and column < 1):
            raise ValueError(f"give {key} a column's name, or its number counted from 1.")
        columns[name] = column
    return columns


def _time_format(text: str) -> str:
    if text.lower() in TIME_UNITS:
        return text.lower()
    used = re.findall(r"%-?(.?)", text.replace("%F", "%Y%m%d").replace("%T", "%H%M%S"))
    if unknown := [letter for letter in used if not letter or letter not in _DIRECTIVES]:
        raise ValueError(f"%{unknown[0]} is not one of {' '.join(f'%{letter}' for letter in _DIRECTIVES)}.")
    counts = [sum(letter in group for letter in used) for group in ("Yy", "mbB", "d", "HI", *"MSfp", "zZ")]
    if min(counts[:3]) < 1 or max(counts) > 1:
        raise ValueError(
            f'{text!r} must have a year, a month and a day, each once, like "%d/%m/%Y %H:%M:%S". '
            f"For numbers write one of {', '.join(TIME_UNITS)}."
        )
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f'{name!r} is not an encoding such as "utf-8", "cp1251" or "cp949".') from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n\0':
        raise ValueError(f'{text!r} is not a separator. Give one character, like ";", or "tab".')
    return text


_Separator = Annotated[str, StringConstraints(strip_whitespace=False), AfterValidator(_separator)]


class FileOptions(Section):
    path: Annotated[str | tuple[str, ...] | None, BeforeValidator(_paths)] = None
    layout: Annotated[str, AfterValidator(_layout)] = "auto"
    timezone: ZoneName | None = None
    columns: Annotated[dict[str, str | int], BeforeValidator(_columns)] | None = None
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    stamp: Annotated[Literal["open", "close"], Word] | None = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], Word] | None = None
    decimal: Literal[".", ","] | None = None
    separator: _Separator | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class ReadRequest:
    kind: Kind | None = None  # None: work it out
    options: FileOptions = field(default_factory=FileOptions)
    step: int | None = None  # the feed's bar length, if known
    exchange_hours: bool = False  # the calendar is not 24/7, so intraday times need a zone
    skip_symbols: frozenset[str] = frozenset()  # their rows are dropped before their values are read


class FileFeed(Feed, FileOptions):
    """A feed of the `files` provider."""

    meaning = (*Feed.meaning, *_INFERRED, "timezone", "columns", "time_format")

    def may_confirm(self, key: str) -> bool:
        return key in _INFERRED or (key, self.timezone) == ("timezone", "UTC")
