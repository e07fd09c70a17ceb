"""From a file's first rows to its layout: where the data begins, and which column is which."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from resources.core.errors import suggestion
from resources.kinds import Kind
from resources.readers import limits
from resources.readers.errors import Advice, OtherContent, ParseError
from resources.readers.file_names import DateInName, date_in
from resources.readers.formats.cells import Row, is_comment
from resources.readers.layouts.catalog import FORMS
from resources.readers.layouts.column_names import folded, required
from resources.readers.layouts.layout import SHAPES, Form
from resources.readers.matching.columns import OTHER_DATES, column_at, holds_times, is_time_of_day
from resources.readers.matching.header import choose_kind, has_signature, match_header
from resources.readers.matching.headerless import fits, is_data, match_positions
from resources.readers.matching.layout_match import IN_NAME, LayoutMatch, Rows, Sample, lacking_fields

_TOO_MANY_TITLES = (
    f"it has more than the limit of {limits.TITLE_ROWS} rows above its header. Delete them or, if it has "
    "columns of fixed width, export it as CSV."
)
_NO_DATE_IN_NAME = 'Where the date is in the name, say so in path, like "data/{date:%Y%m%d}.csv".'


def match_layout(sample: Sample) -> LayoutMatch:
    _refuse_other_content(sample, fallback=False)
    for at, row in _first_rows(sample):
        found = [_with_date(sample, match, row.line) for match in _matches_at(sample, at)]
        if whole := [match for match in found if not lacking_fields(match.kind, match.fields)]:
            match = choose_kind(sample, whole, row.line) if whole[0].header else whole[0]
            _ask_about_near_misses(sample, match, found, row.line)
            _refuse_records_above(sample, match)
            if reason := sample.request.options.refuse.get(match.layout.name):
                raise ParseError(reason)
            _refuse_dates_alone(sample, match)
            _ask_if_named_otherwise(sample, match)
            return replace(match, where=_where(sample, match, row.line))
    _refuse_other_content(sample, fallback=True)
    raise _no_match(sample)


def _matches_at(sample: Sample, at: int) -> list[LayoutMatch]:
    """With this row as the header, or as the first record."""
    if not is_data(sample.head[at].cells):
        return match_header(sample, at)
    if any(isinstance(column, str) for columns in sample.columns.values() for column in columns):
        return []  # names need a header
    return [match] if (match := match_positions(sample, at)) else []


def _first_rows(sample: Sample) -> Iterator[tuple[int, Row]]:
    """Those that may be the header or the first record. Comments do not count towards the limit."""
    titles = 0
    for at, row in enumerate(sample.head):
        if titles > limits.TITLE_ROWS:
            return
        titles += not is_comment(row.cells)
        numbered = at == 0 and row.cells == [str(number) for number in range(len(row.cells))]  # by pandas
        if len(row.cells) > 1 and not numbered:
            yield at, row


def _refuse_other_content(sample: Sample, *, fallback: bool) -> None:
    """A `fallback` form counts only where the file cannot be read as records."""
    headers = [row.cells for _, row in _first_rows(sample) if not is_data(row.cells)]
    for _, form in FORMS:
        if not form.is_read and form.fallback == fallback and _is_of_form(sample, headers, form):
            raise OtherContent(form.holds)


def _is_of_form(sample: Sample, headers: Rows, form: Form) -> bool:
    if form.unless in sample.kinds:
        return False
    if form.path and (sample.columns or (form.cells and sample.request.kind)):
        return False  # a name alone does not overrule a user who has said what the file holds
    if form.signature and not any(has_signature(header, form) for header in headers):
        return False
    return sample.fits_path(form) and (not form.cells or fits(form, sample.rows_from(0)))


def _with_date(sample: Sample, match: LayoutMatch, line: int) -> LayoutMatch:
    """Where no column is so named: from `path`, a column that holds dates, or a guess at the name."""
    if _has_dates(sample, match):
        return match
    known, guessed = (_date_from_name(sample, match, guess=guess) for guess in (False, sample.request.guess))
    columns = [] if known else _columns_of_dates(sample, match)
    if not columns:
        return replace(match, fields={**match.fields, "date": IN_NAME}, date=guessed) if guessed else match
    names = [match.column_name(at) for at in columns]
    if len(columns) > 1 or (guessed and not re.search("date|time", folded(names[0]))):
        places = " and ".join([*names, *(["the file's name"] if guessed else [])])
        problem = f"no column is named as the time, and {places} hold dates. Choose one, like"
        raise ParseError(Advice(problem, "columns", f"{{ date = {columns[0] + 1} }}"), line=line)
    return replace(match, fields={**match.fields, "date": columns[0]})


def _has_dates(sample: Sample, match: LayoutMatch) -> bool:
    if match.fields.keys() & {"date", "close_time"}:
        return True
    if "time" not in match.fields:
        return False
    first = next(iter(sample.values(match, match.fields["time"])), "0")
    return not is_time_of_day(first, sample.request.options.time_format or match.defaults.time_format)


def _date_from_name(sample: Sample, match: LayoutMatch, *, guess: bool) -> DateInName | None:
    """For rows that have only a time of day, and for bars that have no time at all."""
    if "time" not in match.fields and not match.kind.spec.revised:
        return None
    date = DateInName(sample.request.day) if sample.request.day else None
    for name in (sample.path.rpartition("/")[2], sample.name):
        date = date or date_in(name, match.layout, guess=guess)
    return date


def _columns_of_dates(sample: Sample, match: LayoutMatch) -> list[int]:
    """Among those that are not read, in a file that lacks nothing else."""
    if (
        not match.header
        or "date" in sample.columns
        or set(lacking_fields(match.kind, match.fields)) - {"time"}
    ):
        return []
    named_otherwise = [at for at in match.unused if OTHER_DATES.search(folded(match.column_name(at)))]
    if not sample.rows_from(match.first):  # as a holiday's file may be
        return [at for at in match.unused if re.search("date|time", folded(match.column_name(at)))][:1]
    return [at for at in match.unused if at not in named_otherwise and holds_times(sample.values(match, at))]


def _where(sample: Sample, match: LayoutMatch, line: int) -> dict[int, tuple[str, ...]]:
    """A layout's own conditions hold where the file has their columns."""
    where, given = {}, sample.request.options.where or {}
    for column, values in {**(match.defaults.where or {}), **given}.items():
        if (at := column_at(column, match.header, match.width)) is not None:
            where[at] = values
        elif column in given:
            near = suggestion(column, match.header) or " Give a column's name, or its number from 1."
            raise ParseError(f"it has no column {column!r}, which where names.{near}", line=line)
    return where


def _refuse_records_above(sample: Sample, match: LayoutMatch) -> None:
    times = [at for at in match.time_columns if at != IN_NAME]
    prices = [match.fields[name] for name in required(match.kind)]
    for line, cells in sample.head[: match.first]:
        if len(cells) < match.width or cells[:3] == ["0", "1", "2"]:
            continue
        timed = not times or re.fullmatch(f"{SHAPES['moment']}|{SHAPES['clock']}", cells[times[0]])
        if timed and any(cells[at] and re.fullmatch(SHAPES["number"], cells[at]) for at in prices):
            problem = "it looks like a record, but stands among the titles. Move it below them, or delete it."
            raise ParseError(problem, line=line)


def _refuse_dates_alone(sample: Sample, match: LayoutMatch) -> None:
    """A day's figure is known only at its end, so it is not put at midnight unless the kind is asked for."""
    if not match.kind.spec.cadence or sample.request.kind or not sample.has_dates_alone(match):
        return
    if not any(":" in value for at in match.unused for value in sample.values(match, at)[:1]):
        raise OtherContent(f"{match.kind.replace('_', ' ')} with no time of day")


def _ask_about_near_misses(sample: Sample, match: LayoutMatch, found: list[LayoutMatch], line: int) -> None:
    """Bars with a price under an odd name would pass for trades, by their last price and their volume."""
    for other in found:
        files, lacking = other.kind.spec.files, lacking_fields(other.kind, other.fields)
        is_near = 0 < len(lacking) * 2 <= len(files.prices) and lacking[0] in files.prices
        if is_near and files.precedence >= match.kind.spec.files.precedence:
            problem = (
                f"it has the columns of {match.kind}, and those of {other.kind} but for the {lacking[0]}. Set"
            )
            after = f', or kind = "{match.kind}".'
            raise ParseError(Advice(problem, "columns", f"{{ {lacking[0]} = NAME }}", after), line=line)


def _ask_if_named_otherwise(sample: Sample, match: LayoutMatch) -> None:
    """Some vendors give open interest and funding as bars, and only the file's or folder's name says so."""
    if (
        not sample.request.guess
        or sample.request.kind
        or not match.kind.spec.on_grid
        or "volume" in match.fields
    ):
        return
    for kind in Kind:
        if re.search(kind.spec.files.named_bars or "$^", "/".join(sample.path.lower().split("/")[-2:])):
            raise ParseError(
                f"its columns are those of bars, but its name says {kind.replace('_', ' ')}. For that, give "
                f"--kind {kind} --set 'columns={{ {required(kind)[0]} = {match.fields['open'] + 1} }}', "
                f"which reads each row's open. If they are prices, give --kind {match.kind}."
            )


def _no_match(sample: Sample) -> ParseError:
    """The likeliest cause."""
    if kind := sample.request.kind:
        any_kind = replace(sample, request=replace(sample.request, kind=None))
        with suppress(ParseError):
            other = match_layout(any_kind).kind
            problem = f"it holds {other}, not {kind}. Set"
            return ParseError(Advice(problem, "kind", other, ", or leave it out of path."))
        if not sample.kinds:  # its name says that it holds another
            return _no_match(any_kind)
    head = sample.head
    first = next((at for at, row in enumerate(head) if is_data(row.cells)), len(head))
    at = max(range(first - 1, -1, -1) or [0], key=lambda at: sum(map(bool, head[at].cells)))
    line, cells = head[at]
    if len(sample.rows_from(0)) - len(sample.rows_from(at)) > limits.TITLE_ROWS:
        return ParseError(_TOO_MANY_TITLES, line=line)
    shown = ", ".join(cell[:30] for cell in cells[:15])
    if problem := _absent_column(sample, cells, shown):
        return ParseError(problem, line=line)
    if is_data(cells) or sum(map(bool, cells)) < 2 <= len(head) - first:
        return _unknown_positions(sample, head[first])
    return ParseError(_lacking_columns(sample, at, shown), line=line)


def _absent_column(sample: Sample, header: list[str], shown: str) -> str | None:
    for field, columns in sample.columns.items():
        for column in columns:
            if column_at(column, header, len(header)) is None:
                near = suggestion(str(column), header) or f" The line has: {shown}."
                return f"it has no column {column!r}, which columns gives for {field}.{near}"
    return None


def _unknown_positions(sample: Sample, row: Row) -> ParseError:
    known = "any known layout" if sample.wanted == "auto" else f"the layout {sample.wanted}"
    problem = (
        f"it has no header, and its {len(row.cells)} columns do not fit {known}. Mend the line, or "
        "number the columns from 1 by what they hold, in the form"
    )
    advice = Advice(problem, "columns", "{ time = N, open = N, … }", f".{_other_separator(row)}")
    return ParseError(advice, line=row.line)


def _lacking_columns(sample: Sample, at: int, shown: str) -> str | Advice:
    """Those of the kind that the header comes nearest to."""
    lacking = {kind: ["time", *required(kind)] for kind in sample.kinds}
    lacking |= {match.kind: lacking_fields(match.kind, match.fields) for match in match_header(sample, at)}
    kind = min(lacking, key=lambda kind: len(lacking[kind]) / (len(required(kind)) + 1))
    problem = f"to read {kind} it needs a column for {', '.join(lacking[kind])}, but it has: {shown}."
    if lacking[kind] == ["time"]:
        return f"{problem} Name its column in columns. {_NO_DATE_IN_NAME}"
    garbled = "" if shown.isascii() else ' If they look garbled, set the encoding, like encoding = "cp1251".'
    example = f"{{ {lacking[kind][0]} = NAME, … }}"
    hints = f".{garbled}{_other_separator(sample.head[at])}"
    return Advice(f"{problem} Say which is which, in the form", "columns", example, hints)


def _other_separator(row: Row) -> str:
    """Decimal commas can be taken for the separator, where they part every row alike."""
    others = [each for each in ";|" if each in "".join(row.cells)]
    return f' If its cells are parted in the wrong places, set separator = "{others[0]}".' if others else ""
