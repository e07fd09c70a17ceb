"""Telling the layout of a file with no header from what its cells look like."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from resources.readers.errors import Advice, ParseError
from resources.readers.formats.cells import HEAD_ROWS
from resources.readers.layouts.catalog import COLUMNS, PLAIN
from resources.readers.layouts.layout import SHAPES, Form, Layout
from resources.readers.matching.layout_match import (
    LayoutMatch,
    Rows,
    Sample,
    defaults_of,
    lacking_fields,
    own_fields,
)
from resources.readers.months import MONTHS

_MONTH = rf"(?i:{'|'.join(MONTHS)})[^\W\d]{{0,6}}"
_SPELT_DATE = rf"\d\d?[-/. ]+{_MONTH}[-/., ]+\d|{_MONTH}[-/. ]+\d\d?[-/., ]+\d"
_FIGURE = re.compile(rf"(?:[-+$€£]?[.,]?\d|{_SPELT_DATE})[-+\d.,:/\sTZeE']*")


class _Candidate(NamedTuple):
    layout: Layout
    form: Form

    def __str__(self) -> str:
        return f"{self.layout.name} {self.form.holds}"

    @property
    def places(self) -> dict[str, int]:
        return {name: at for at, (name, _) in enumerate(self.form.positions) if name != "-"}

    @property
    def meaning(self) -> object:
        """All but its places that bears on its records."""
        defaults = defaults_of(*self)
        return self.form.holds, defaults.timezone, defaults.stamp == "close", defaults.price_scale


def is_data(cells: Sequence[str]) -> bool:
    """Mostly numbers and times, which no title or header is."""
    figures = sum(map(bool, map(_FIGURE.fullmatch, cells)))
    return figures >= 2 and figures * 2 >= sum(map(bool, cells))


def match_positions(sample: Sample, first: int) -> LayoutMatch | None:
    """It may lack fields."""
    width = len(sample.head[first].cells)
    given = {name: numbers[0] - 1 for name, numbers in sample.columns.items() if numbers}
    series = tuple(number - 1 for number in sample.columns.get("symbol", [])[1:])
    if max([0, *given.values(), *series]) >= width or _follows_a_damaged_record(sample, first):
        return None
    for kind in sample.kinds:
        lacking = lacking_fields(kind, fields := own_fields(kind, given))
        if not lacking or (lacking == ["time"] and sample.request.day):
            return LayoutMatch(COLUMNS, Form(kind), (), width, first, fields, series=series)
    return _match_known_form(sample, first, given, series)


def _titles(sample: Sample, first: int) -> Rows:
    return [row.cells for row in sample.head[:first] if row.cells[:3] != ["0", "1", "2"]]


def _follows_a_damaged_record(sample: Sample, first: int) -> bool:
    """To take that for a title would lose it."""
    width = len(sample.head[first].cells)
    return any(is_data(title) and len(title) * 2 > width for title in _titles(sample, first))


def _match_known_form(
    sample: Sample, first: int, given: dict[str, int], series: tuple[int, ...]
) -> LayoutMatch | None:
    titles, (line, cells) = _titles(sample, first), sample.head[first]
    if titles and sample.wanted == "auto" and sum(map(bool, titles[-1])) >= max(3, len(cells) - 1):
        return None  # a header that was not understood may say that the order is another
    rows = list(filter(is_data, sample.rows_from(first)))
    if not (best := _best_fitting(sample, rows)):
        return None
    chosen, why = _break_tie(sample, best, rows, line)
    usual = {name: at for name, at in chosen.places.items() if name not in sample.columns}
    fields = own_fields(chosen.form.kind, usual | given)
    return LayoutMatch(*chosen, (), len(chosen.form.positions), first, fields, series=series, guessed=why)


def _best_fitting(sample: Sample, rows: Rows) -> list[_Candidate]:
    fitting = [_Candidate(layout, form) for layout, form in sample.forms if form.cells and fits(form, rows)]
    named = [each for each in fitting if each.form.path and sample.fits_path(each.form)]
    if named or sample.wanted != "auto":
        fitting = named or fitting
        return fitting if len(fitting) == 1 else _best_scoring(fitting, rows)
    return _best_scoring([each for each in fitting if not each.form.needs_its_path] or fitting, rows)


def _best_scoring(candidates: Sequence[_Candidate], rows: Rows) -> list[_Candidate]:
    scores = {each: (_sense(each.form, rows), _passes_row_test(each.form, rows)) for each in candidates}
    best = max(scores.values(), default=(0, False))
    return [each for each in candidates if scores[each] == best and best[0] >= 0.5]


def _usual(tied: list[_Candidate]) -> list[_Candidate]:
    usual = [each for each in tied if not each.form.fallback] or tied
    if len(usual) == 1 and usual[0].layout is PLAIN:  # three numbers that could be quotes could be trades too
        return usual + [each for each in tied if each.form.holds is not usual[0].form.holds]
    return usual


def _break_tie(
    sample: Sample, tied: list[_Candidate], rows: Rows, line: int
) -> tuple[_Candidate, str | None]:
    """With the reason, if it is a guess."""
    usual = _usual(tied)
    likely = [each for each in usual if re.search(each.form.likely_name or "$^", sample.name)]
    one = (likely or usual)[0]
    if not (others := [each for each in tied if _differ(one, each, rows)]):
        return one, None
    other = min(others, key=lambda each: each not in usual)
    may_guess = sample.request.guess or one.layout.name in sample.request.options.refuse
    if may_guess and (likely or other not in usual):
        return one, f"it has no header, and is likelier to be that than {others[0]}"
    raise ParseError(_question(one, other), line=line)


def _question(one: _Candidate, other: _Candidate) -> Advice:
    problem = f"it has no header, and could be {one} or {other}. Say which:"
    if one.form.holds != other.form.holds:
        return Advice(problem, "kind", one.form.holds, f' or kind = "{other.form.holds}".')
    return Advice(problem, "layout", one.layout.name, f' or layout = "{other.layout.name}".')


def fits(form: Form, rows: Rows) -> bool:
    """Most rows have its shape. A damaged one among them is named later, when it is read."""
    shapes = [re.compile(SHAPES[shape]) for _, shape in form.positions]
    fitting = sum(
        len(cells) >= len(shapes)
        and not any(cells[len(shapes) :])
        and all(shape.fullmatch(cell) for shape, cell in zip(shapes, cells, strict=False))
        for cells in rows[:50]
    )
    return fitting * 2 >= max(1, len(rows[:50]))


def _differ(one: _Candidate, other: _Candidate, rows: Rows) -> bool:
    """Whether the two could give other records."""
    ours, theirs = one.places, other.places
    moved = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]]
    if one.meaning != other.meaning or (moved and len(rows) >= HEAD_ROWS - 100):  # later rows may show it
        return True
    return any(cells[a : a + 1] != cells[b : b + 1] for cells in rows for a, b in moved)


def _passes_row_test(form: Form, rows: Rows) -> bool:
    whole = [cells for cells in rows if len(cells) >= len(form.positions)]
    return form.row_test is not None and len(list(filter(form.row_test, whole))) * 2 > len(whole)


def _sense(form: Form, rows: Rows) -> float:
    """The share of the rows that make sense when read this way."""
    names = [name for name, _ in form.positions if not (name == "quote_volume" and form.counts_contracts)]
    values = (dict(zip(names, map(_roughly, cells), strict=False)) for cells in rows)
    verdicts = [verdict for row in values if (verdict := _makes_sense(row)) is not None]
    sense = sum(verdicts) / len(verdicts) if verdicts else 1
    if "bid" in names:  # a few wide spreads are usual
        sense = round(sense)
    if form.counts_contracts:  # less of it could be checked
        sense = min(sense, 0.5)
    return max(sense, 0.5) if len(names) > 8 else sense  # so many cells fit by no chance


def _makes_sense(row: dict[str, float | None]) -> bool | None:
    bid, ask = row.get("bid"), row.get("ask")
    if bid is not None and ask is not None:
        return abs(ask - bid) <= 0.1 * abs(ask)
    bar = [price for name in ("low", "open", "close", "high") if (price := row.get(name)) is not None]
    if len(bar) < 4:
        return None
    # The mean price lies within the bar, and would not if these columns were others.
    turnover, volume = row.get("quote_volume"), row.get("volume")
    mean = turnover / volume if turnover and volume else row.get("vwap")
    rounding = abs(bar[-1]) * 1e-4
    return (
        bar[0] == min(bar)
        and bar[-1] == max(bar)
        and (not mean or bar[0] - rounding <= mean <= bar[-1] + rounding)
    )


def _roughly(cell: str) -> float | None:
    """A number's size, taking its last mark for the decimal one. Good for comparing neighbours only."""
    try:
        return float(re.sub(r"[$\s']|[.,](?=.*[.,])", "", cell[:100]).replace(",", "."))
    except ValueError:
        return None
