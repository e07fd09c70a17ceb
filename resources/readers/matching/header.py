"""Telling the layout and the kind of a file that names its columns."""

import re
from collections.abc import Sequence

from resources.kinds import Kind
from resources.readers.errors import Advice, ParseError
from resources.readers.formats.cells import Row, is_comment
from resources.readers.layouts.catalog import LAYOUTS, PLAIN, YFINANCE
from resources.readers.layouts.column_names import NAMES, folded
from resources.readers.layouts.layout import Form, Layout
from resources.readers.matching.columns import Columns, comparable
from resources.readers.matching.layout_match import LayoutMatch, Rows, Sample, lacking_fields

_WIDE_LABELS = ("ticker", "date", "datetime")


def match_header(sample: Sample, at: int) -> list[LayoutMatch]:
    """One for each kind, the likeliest first. They may lack fields."""
    header, first = tuple(sample.head[at].cells), _first_below(sample.head, at)
    if not any(name and not name[0].isdigit() for name in header):
        return []
    if tickers := _tickers_beside(sample.head, at):
        return _match_wide(sample, at, tickers) if "close" in NAMES[sample.kinds[0]] else []
    rows = [cells + [""] * (len(header) - len(cells)) for cells in sample.rows_from(first)]
    width, found = _named_width(header, rows), []
    for kind in sample.kinds:
        layout, form = _layout_of(sample, header, kind)
        columns = Columns(sample, header, rows, layout, form)
        fields, series = columns.fields, tuple(columns.series)
        found.append(LayoutMatch(layout, form, header, width, first, fields, series=series))
    return found


def choose_kind(sample: Sample, found: list[LayoutMatch], line: int) -> LayoutMatch:
    """Between two of one precedence, such as trades and quotes, a vendor's layout or the user decides."""
    highest = max(match.kind.spec.files.precedence for match in found)
    found = [match for match in found if match.kind.spec.files.precedence == highest]
    found = [match for match in found if not match.form.fallback] or found
    match = found[-1]
    # A day's last price and volume, beside its closing quote, are no trade.
    if len(found) > 1 and match.layout is PLAIN and not sample.has_dates_alone(match):
        one, other = found[0].kind, match.kind
        problem = f"it has the columns of {one} and of {other}. Say which:"
        raise ParseError(Advice(problem, "kind", one, f' or kind = "{other}".'), line=line)
    if sample.wanted == "auto":
        _ask_for_its_layout(sample, match, line)
    if not match.symbols:
        _refuse_duplicate_columns(sample, match, line)
    return match


def _ask_for_its_layout(sample: Sample, match: LayoutMatch, line: int) -> None:
    if match.form.question:
        raise ParseError(match.form.question, line=line)
    if match.form.must_be_named and not sample.request.guess:
        name = match.layout.name
        problem = f"its columns are those of the layout {name}, and mean more than their names say. Set"
        after = '. To read them by their names alone, set layout = "plain".'
        raise ParseError(Advice(problem, "layout", name, after), line=line)


def has_signature(header: Sequence[str], form: Form) -> bool:
    names = form.signature.split()
    if form.question:
        return list(header) == names
    return bool(names) and {*header, *map(folded, header)}.issuperset(comparable(names))


def _layout_of(sample: Sample, header: Sequence[str], kind: Kind) -> tuple[Layout, Form]:
    for layout, form in sample.forms:
        if form.holds is kind and has_signature(header, form) and sample.fits_path(form):
            return layout, form
    if sample.wanted == "auto":
        return PLAIN, Form(kind)
    layout = next(layout for layout in LAYOUTS if layout.name == sample.wanted)
    return layout, next((form for form in layout.forms if form.holds is kind and form.signature), Form(kind))


def _first_below(head: Sequence[Row], at: int) -> int:
    """Where the data begins: past any comments, and a full row or two of units or more names."""
    below = [n for n in range(at + 1, len(head)) if not is_comment(head[n].cells)]
    for n in below[:3]:
        cells = head[n].cells
        one_ticker = not cells[0] and len(set(cells[1:])) == 1
        if not one_ticker and any(re.match(r"\W*\d|\w{3,9}[.,]? \d", cell) for cell in cells):
            return n
        if len(cells) < len(head[at].cells):
            break
    return below[0] if below else len(head)


def _named_width(header: Sequence[str], rows: Rows) -> int:
    """The number of columns, less empty ones at the end."""
    width = len(header)
    while not header[width - 1] and not any(cells[width - 1] for cells in rows):
        width -= 1
    return width


def _refuse_duplicate_columns(sample: Sample, match: LayoutMatch, line: int) -> None:
    names, rows = comparable(match.header), sample.rows_from(match.first)
    for field, at in match.fields.items():
        if field in sample.columns or at < 0 or not names[at]:
            continue
        for other in (n for n, name in enumerate(names) if name == names[at] and n not in match.used):
            if any(cells[at : at + 1] != cells[other : other + 1] for cells in rows):
                both = f"{at + 1} ({match.header[at]}) and {other + 1} ({match.header[other]})"
                problem = f"columns {both} could each be the {field}. Choose one, like"
                raise ParseError(Advice(problem, "columns", f"{{ {field} = {at + 1} }}"), line=line)


def _tickers_beside(head: Sequence[Row], at: int) -> Sequence[str] | None:
    """yfinance puts the tickers in a row of their own, above or below the names."""
    names = [folded(name) for name in head[at].cells]
    beside = (head[n].cells for n in (at - 1, at + 1) if 0 <= n < len(head))
    return next((cells for cells in beside if _are_tickers(cells, names)), None)


def _are_tickers(cells: Sequence[str], names: Sequence[str]) -> bool:
    if len(cells) != len(names) or "close" not in names:
        return False
    if folded(cells[0]) == "ticker" and names[0] == "price":
        return True
    # It may have no label. A row of units differs from it in that no two closes stand under different words.
    closes = {cell for cell, name in zip(cells, names, strict=True) if name == "close"}
    return not cells[0] and len(closes) > 1 and all(cells.count(ticker) >= 4 for ticker in closes)


def _match_wide(sample: Sample, at: int, tickers: Sequence[str]) -> list[LayoutMatch]:
    head, form, header = sample.head, Form(sample.kinds[0]), ("Date", *sample.head[at].cells[1:])
    dates = int(folded(header[1]) in _WIDE_LABELS)  # row numbers may stand before them
    places: dict[str, list[int]] = {}
    for column, ticker in enumerate(tickers):
        if column and ticker:
            places.setdefault(ticker, [dates]).append(column)
    symbols = {}
    for ticker, columns in places.items():
        fields = Columns(sample, [header[column] for column in columns], [], YFINANCE, form).fields
        symbols[ticker] = {field: columns[place] for field, place in fields.items()}
    if not symbols or any(lacking_fields(form.kind, fields) for fields in symbols.values()):
        return []
    below = (n for n in range(at + 1, len(head)) if head[n].cells is not tickers)
    first = next((n for n in below if folded(head[n].cells[0]) not in _WIDE_LABELS), len(head))
    return [LayoutMatch(YFINANCE, form, header, len(header), first, next(iter(symbols.values())), symbols)]
