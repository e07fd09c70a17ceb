"""What matching starts from, and what it finds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from resources.kinds import Kind
from resources.kinds.base import Completeness
from resources.readers.file_names import DateInName
from resources.readers.formats.cells import Row, is_comment
from resources.readers.layouts.catalog import FORMS
from resources.readers.layouts.column_names import NAMES, sufficient
from resources.readers.layouts.layout import SHAPES, Form, Layout
from resources.readers.options import FileOptions, ReadRequest

# The place of a date that is in the file's name.
IN_NAME = -1
TIME_COLUMNS = {"time", "date", "close_time"}
Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Sample:
    """A table's first rows, and all else that bears on its layout."""

    head: Sequence[Row]
    request: ReadRequest
    path: str
    name: str  # of the file in a zip, where there is one

    @cached_property
    def kinds(self) -> list[Kind]:
        """Those that it may hold. A name alone does not overrule a user who has named the columns."""
        asked = self.request.kind
        if not self.columns and (named := self._kind_by_path()):
            return [named] if asked in (None, named) else []
        if asked:
            return [asked]
        words = " ".join([self.name, *(cell[:100] for row in self.head[:20] for cell in row.cells[:100])])
        return [kind for kind in Kind if re.search(kind.spec.files.keyword, words)]

    def _kind_by_path(self) -> Kind | None:
        """Among those whose columns could be anything."""
        forms = (form for _, form in FORMS if form.path and form.is_read and form.kind.spec.files.keyword)
        return next((form.kind for form in forms if self.fits_path(form)), None)

    def fits_path(self, form: Form) -> bool:
        return any(re.search(form.path or "", name) for name in (self.path, self.name))

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        return given_columns(self.request.options)

    @property
    def wanted(self) -> str:
        return self.request.options.layout

    @cached_property
    def forms(self) -> list[tuple[Layout, Form]]:
        """Those of the kinds that are asked for, in the layouts that the feed allows."""
        allowed = (each for each in FORMS if self.wanted in ("auto", each[0].name, each[0].family))
        return [(layout, form) for layout, form in allowed if form.holds in self.kinds]

    def rows_from(self, first: int) -> list[list[str]]:
        return [row.cells for row in self.head[first:] if not is_comment(row.cells)]

    def values(self, match: "LayoutMatch", at: int) -> list[str]:
        """The first cells of a column."""
        return [cells[at] for cells in self.rows_from(match.first) if at < len(cells)]

    def has_dates_alone(self, match: "LayoutMatch") -> bool:
        *dates, at = match.time_columns
        values = [] if dates or at == IN_NAME else self.values(match, at)
        alone = [value for value in values if re.fullmatch(rf"{SHAPES['date']}|\d{{5}}", value)]
        return 2 * len(alone) > len(values)


@dataclass(frozen=True)
class LayoutMatch:
    layout: Layout
    form: Form
    header: tuple[str, ...]  # empty where the file has none
    width: int
    first: int  # the place in the head of the first row of data
    fields: Mapping[str, int]
    # A wide table has a set of columns for each symbol.
    symbols: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    series: tuple[int, ...] = ()  # further columns that make up the symbol
    where: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    date: DateInName | None = None
    guessed: str | None = None  # why this layout was taken, where another fits too

    @property
    def kind(self) -> Kind:
        return self.form.kind

    @property
    def holds_ticks(self) -> bool:
        return self.kind.spec.completeness is Completeness.STREAM

    @cached_property
    def defaults(self) -> FileOptions:
        return defaults_of(self.layout, self.form)

    def column_name(self, at: int) -> str:
        if at == IN_NAME:
            return "the file's name"
        return self.header[at] if at < len(self.header) and self.header[at] else str(at + 1)

    @property
    def time_columns(self) -> list[int]:
        """The date and the time of day, or the one column that has both."""
        return [self.fields[n] for n in ("date", "time") if n in self.fields] or [self.fields["close_time"]]

    @property
    def used(self) -> list[int]:
        places = (at for fields in (self.fields, *self.symbols.values()) for at in fields.values())
        return sorted({*places, *self.series, *self.where} - {IN_NAME})

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(self.width)) - set(self.used))


def defaults_of(layout: Layout, form: Form) -> FileOptions:
    return FileOptions.model_validate({**layout.settings, **form.settings})


def given_columns(options: FileOptions) -> dict[str, list[Any]]:
    """Each field's names or numbers: none for one that is left out, and several for a symbol in parts."""
    given = (options.columns or {}).items()
    return {name: list(filter(None, each if isinstance(each, tuple) else [each])) for name, each in given}


def own_fields(kind: Kind, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: column for name, column in fields.items() if name in NAMES[kind]}


def lacking_fields(kind: Kind, fields: Mapping[str, int]) -> list[str]:
    lacking = [] if fields.keys() & TIME_COLUMNS else ["time"]
    if not any(fields.keys() >= set(each) for each in sufficient(kind)):
        lacking += [name for name in sufficient(kind)[0] if name not in fields]
    return lacking
