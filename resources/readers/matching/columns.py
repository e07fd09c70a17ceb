"""Which column holds each field: by the settings, then by its usual names, and then by what it holds."""

import re
from collections.abc import Sequence
from itertools import pairwise

from resources.readers.layouts.column_names import NAMES, folded
from resources.readers.layouts.layout import SHAPES, Form, Layout
from resources.readers.matching.layout_match import Rows, Sample, defaults_of, given_columns, own_fields

# These dates are an instrument's, or say when a row was written.
OTHER_DATES = re.compile(
    "^exp|expir|matur|deliver|listing|ipo|^pay|record|declar|updat|modifi|fetch|load|retriev"
)
_INDEX_NAMES = ("", "index", "unnamed0", "indexlevel0")  # as pandas writes them
_COUNT_FROM_1970 = r"1\d{9}(\d{3}){0,3}(\.\d+)?"


def holds_times(values: Sequence[str]) -> bool:
    """Nearly all are dates, or all are counts from 1970 and in order, as few other large numbers are."""
    counts = [value for value in values if re.fullmatch(_COUNT_FROM_1970, value)]
    if counts and len(counts) == len(values):
        steps = [(a < b) - (a > b) for a, b in pairwise(counts)]
        return abs(sum(steps)) * 4 >= sum(map(abs, steps)) * 3
    dates = [value for value in values if re.fullmatch(SHAPES["dated"], value)]
    return len(dates) * 10 > len(values) * 9


def column_at(column: str | int, header: Sequence[str], width: int) -> int | None:
    """A column as the settings give it: by its name, or by its number from 1."""
    if isinstance(column, str) and column in header:
        return header.index(column)
    if isinstance(column, int) or column.isdecimal():
        return int(column) - 1 if 0 < int(column) <= width else None
    places = [at for at, name in enumerate(header) if folded(name) == folded(column)]
    return places[0] if len(places) == 1 and folded(column) else None


def comparable(names: Sequence[str]) -> list[str]:
    """One-letter names differ by case alone at some vendors, so those are not folded."""
    return [name if len(name) == 1 else folded(name) for name in names]


def is_time_of_day(cell: str, time_format: str | None) -> bool:
    if not time_format:
        return bool(re.fullmatch(rf"{SHAPES['clock']}|\d{{1,4}}|[012]\d{{5}}|9[0-5]\d{{3}}", cell))
    if "%" in time_format:
        return not re.search("%-?[YyF]", time_format)
    digits = {"s": 5, "ms": 8, "us": 11, "ns": 14, "excel": 1}[time_format]
    return bool(re.fullmatch(rf"\d{{1,{digits}}}([.,]\d*)?", cell))


class Columns:
    """A header read as one form. It has no `fields` if a column that the settings give is not there."""

    def __init__(self, sample: Sample, header: Sequence[str], rows: Rows, layout: Layout, form: Form) -> None:
        self.header, self.names, self.rows = header, [folded(name) for name in header], rows
        self.layout, self.form, self.time_format = layout, form, sample.request.options.time_format
        self.given = own_fields(form.kind, given_columns(defaults_of(layout, form)) | sample.columns)
        self.fields: dict[str, int] = {}
        self.series: list[int] = []  # further columns of the symbol
        if not self._take_given():
            self.fields, self.series = {}, []
            return
        self._take_usual_names()
        self._drop_company_name()
        self._find_volumes_by_currency()
        self._drop_false_clocks()
        self._find_times()
        self._keep_date_beside_clock()
        if narrow := form.kind.spec.files.narrow:
            self.fields = narrow(self.fields, self.names, rows, self.given, bool(sample.request.kind))

    def _first_value(self, at: int) -> str:
        return next((cells[at] for cells in self.rows if cells[at]), "")

    def _is_open(self, field: str) -> bool:
        """Whether the kind has this field, and nothing has said which column it is."""
        return field in NAMES[self.form.kind] and field not in self.fields and field not in self.given

    def _take_given(self) -> bool:
        for field, columns in self.given.items():
            for column in columns:
                if (at := column_at(column, self.header, len(self.header))) is None:
                    return False
                if self.fields.setdefault(field, at) != at:
                    self.series.append(at)
        return True

    def _take_usual_names(self) -> None:
        places: dict[str, int] = {}
        for spelled in (self.header, self.names):  # as it is written first, since T is not t
            for at, name in enumerate(spelled):
                if at not in self.fields.values():
                    places.setdefault(name, at)
        for field, usual in NAMES[self.form.kind].items():
            names = [*comparable(self.form.columns.get(field, "").split()), *usual]
            if field not in self.given and (found := [places[name] for name in names if name in places]):
                self.fields[field] = found[0]

    def _drop_company_name(self) -> None:
        """A column called `name` is the symbol only if it holds tickers."""
        at = self.fields.get("symbol")
        if at is None or "symbol" in self.given or self.names[at] != "name":
            return
        if self.rows and not re.fullmatch(r"[\d^]*[A-Z][A-Z\d./-]*", self.rows[0][at]):
            del self.fields["symbol"]

    def _find_volumes_by_currency(self) -> None:
        """`Volume BTC` and `Volume USDT`, told apart by the pair's name."""
        if not (self._is_open("volume") and self.rows and "symbol" in self.fields):
            return
        pair = folded(self.rows[0][self.fields["symbol"]])
        for at, name in enumerate(self.names):
            currency = name.removeprefix("volume")
            if currency in ("", name):
                continue
            if pair.startswith(currency):
                self.fields["volume"] = at
            elif pair.endswith(currency):
                self.fields["quote_volume"] = at

    def _drop_false_clocks(self) -> None:
        for clock in self.form.kind.spec.clocks:
            if (
                clock in self.fields
                and clock not in self.given
                and not self._is_second_clock(self.fields[clock])
            ):
                del self.fields[clock]

    def _is_second_clock(self, at: int) -> bool:
        """In a file of no known vendor, a `local_timestamp` in words may be the same time in another zone."""
        time, value, known_vendor = self.fields.get("time"), self._first_value(at), not self.layout.general
        if time is None or time == at:
            return False
        if self.names[at] in (pair := {"timestamp", "localtimestamp"}):
            return {self.names[at], self.names[time]} == pair and (value.isdigit() or known_vendor)
        has_a_clock = re.fullmatch(SHAPES["epoch"], value) or ":" in value
        return known_vendor or not value or bool(has_a_clock and re.fullmatch(SHAPES["moment"], value))

    def _is_time_of_day(self, field: str) -> bool:
        value = self._first_value(self.fields[field])
        if self.time_format and value and is_time_of_day(value, self.time_format):
            return True
        if re.fullmatch(r"\d{5}", value):  # by itself, it is a spreadsheet's date
            return "date" in self.fields
        return bool(re.fullmatch(r"\d\d?:\d\d.*|\d{1,6}|[012]\d{8}", value))

    def _find_times(self) -> None:
        """A closing time may be the time of day. An index, or a first column of any name, may be the date."""
        fields = self.fields
        if (
            "time" not in fields
            and {"date", "close_time"} <= fields.keys()
            and self._is_time_of_day("close_time")
        ):
            fields["time"] = fields["close_time"]
        if not self._is_open("date") or ("time" in fields and not self._is_time_of_day("time")):
            return
        for at, name in enumerate(self.names):
            leading = at == 0 and at not in fields.values() and not self._first_value(at).isdigit()
            index = name in _INDEX_NAMES or (leading and not OTHER_DATES.search(name))
            if index and re.fullmatch(SHAPES["moment"], self._first_value(at)):
                fields["date"] = at
                return

    def _keep_date_beside_clock(self) -> None:
        """Where either column has a whole time, only one is read."""
        fields, time_given = self.fields, "time" in self.given
        if not fields.keys() >= {"time", "date"}:
            return
        if not self._is_time_of_day("time"):
            date_wins = not time_given and ("date" in self.given or not self._first_value(fields["time"]))
            del fields["time" if date_wins else "date"]
        elif not time_given:
            found = (re.search(r"\d\d?:\d\d", cells[fields["date"]]) for cells in self.rows)
            clocks = {clock[0] for clock in found if clock}
            if len(clocks) > 2:  # the dates have times of their own, and this column only repeats a part
                del fields["time"]
