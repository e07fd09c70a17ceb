"""From a file's first rows to its layout: where the data begins, and which column is which."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from resources.core.errors import suggestion
from resources.kinds import Kind
from resources.readers import limits
from resources.readers.formats.cells import ParseError, Row
from resources.readers.layouts.catalog import LAYOUTS, SHAPES, Layout
from resources.readers.layouts.column_names import NAMES, folded, required
from resources.readers.matching.headerless import headerless_layout, is_data
from resources.readers.options import FileOptions

_WIDE_LABELS = ("ticker", "date", "datetime")
_EXAMPLES = {
    Kind.CANDLES: 'columns = { time = "When", open = "First", high = 3, low = 4, close = 5 }',
    Kind.TRADES: 'columns = { time = "When", price = "Rate", size = 3 }',
    Kind.QUOTES: 'columns = { time = "When", bid = "Buy", ask = 3 }',
}


@dataclasses.dataclass(frozen=True)
class LayoutMatch:
    layout: Layout
    header: tuple[str, ...]  # empty where the file has none
    width: int
    first: int  # the place in the head of the first row of data
    fields: Mapping[str, int]
    # A wide table has a set of columns for each symbol.
    symbols: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)

    def column_name(self, at: int) -> str:
        return self.header[at] if at < len(self.header) and self.header[at] else str(at + 1)

    @property
    def time_columns(self) -> list[int]:
        """The date and the time of day, or the one column that has both."""
        return [self.fields[n] for n in ("date", "time") if n in self.fields] or [self.fields["close_time"]]

    @property
    def used(self) -> list[int]:
        return sorted({at for fields in (self.fields, *self.symbols.values()) for at in fields.values()})

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(self.width)) - set(self.used))


def match_layout(head: Sequence[Row], kind: Kind | None, options: FileOptions, file_name: str) -> LayoutMatch:
    by_name = any(isinstance(column, str) and column for column in (options.columns or {}).values())
    kinds = [kind] if kind else list(NAMES)
    for at, row in enumerate(head[: limits.TITLE_ROWS + 1]):
        if at == 0 and row.cells == [str(number) for number in range(len(row.cells))]:
            continue  # pandas numbers columns that have no names
        if not is_data(row.cells):
            if match := _by_header(head, at, kinds, options):
                return match
        elif not by_name and (match := _by_position(head, at, kinds, options, file_name)):
            return match
    raise _no_match(head, kinds, options, file_name)


def _by_position(
    head: Sequence[Row], first: int, kinds: list[Kind], options: FileOptions, file_name: str
) -> LayoutMatch | None:
    cells = head[first].cells
    width = len(cells)
    given = {field: int(at) - 1 for field, at in (options.columns or {}).items() if at}
    above = [row.cells for row in head[:first] if row.cells[:3] != ["0", "1", "2"]]
    if any(is_data(title) and len(title) * 2 > width for title in above):
        return None  # taking a damaged first record for a title would lose it
    if given and max(given.values()) >= width:
        return None
    for kind in kinds:
        if not _lacking(kind, given):
            return LayoutMatch(Layout("columns", kind), (), width, first, _own(kind, given))
    if above and options.layout == "auto" and sum(map(bool, above[-1])) >= max(3, width - 1):
        return None  # a header that was not understood may say that the order is another
    if not (layout := headerless_layout(head[first:], kinds, options.layout, file_name)):
        return None
    fields = {field: at for at, (field, _) in enumerate(layout.positions) if field in NAMES[layout.kind]}
    fields = {field: at for field, at in fields.items() if field not in (options.columns or {})}
    fields |= _own(layout.kind, given)
    if _lacking(layout.kind, fields):
        return None
    return LayoutMatch(layout, (), len(layout.positions), first, fields)


def _own(kind: Kind, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {field: at for field, at in fields.items() if field in NAMES[kind]}


def _lacking(kind: Kind, fields: Mapping[str, int]) -> list[str]:
    lacking = [field for field in required(kind) if field not in fields]
    return lacking if fields.keys() & {"time", "date", "close_time"} else ["time", *lacking]


def _by_header(head: Sequence[Row], at: int, kinds: list[Kind], options: FileOptions) -> LayoutMatch | None:
    header = head[at].cells
    first = _first_below(head, at)
    data = [row.cells + [""] * (len(header) - len(row.cells)) for row in head[first:]]
    if tickers := _tickers_beside(head, at):
        return _wide(head, at, tickers, options) if Kind.CANDLES in kinds else None
    found = []
    for kind in kinds:
        layout = _named_layout(header, kind, options.layout)
        fields = _fields(header, data, layout, options)
        if not _lacking(kind, fields):
            found.append(LayoutMatch(layout, tuple(header), _named_width(header, data), first, fields))
    if not found:
        return None
    # Bars often come with a last price, a bid and an ask, so they win. Trades beside quotes are either.
    if len(found) > 1 and found[0].layout.kind is not Kind.CANDLES:
        if found[-1].layout.name == "plain":
            raise ParseError(
                'it has the columns of trades and of quotes. Say which to read, like kind = "trades".',
                line=head[at].line,
            )
        found.reverse()
    _refuse_twins(found[0], data, options, head[at].line)
    return found[0]


def _tickers_beside(head: Sequence[Row], at: int) -> Sequence[str] | None:
    """yfinance puts the tickers in a row of their own, above or below the names. It may have no label."""
    names = [folded(name) for name in head[at].cells]
    for cells in (head[n].cells for n in (at - 1, at + 1) if 0 <= n < len(head)):
        if len(cells) != len(names) or "close" not in names:
            continue
        if folded(cells[0]) == "ticker" and names[0] == "price":
            return cells
        # A row of units differs from it in that no two closes stand under different words.
        closes = {cell for cell, name in zip(cells, names, strict=True) if name == "close"}
        if not cells[0] and len(closes) > 1 and all(cells.count(ticker) >= 4 for ticker in closes):
            return cells
    return None


def _named_width(header: Sequence[str], data: Sequence[Sequence[str]]) -> int:
    """The number of columns, less empty ones at the end."""
    width = len(header)
    while not header[width - 1] and not any(cells[width - 1] for cells in data):
        width -= 1
    return width


def _first_below(head: Sequence[Row], at: int) -> int:
    """Where the data begins: past any comments, and a full row or two of units or more names."""
    below = [n for n in range(at + 1, len(head)) if not re.match(r"#( |$)", head[n].cells[0])]
    for n in below[:3]:
        cells = head[n].cells
        one_ticker = not cells[0] and len(set(cells[1:])) == 1
        if not one_ticker and any(re.match(r"\W*\d|\w{3,9}\.? \d", cell) for cell in cells):
            return n
        if len(cells) < len(head[at].cells):
            break
    return below[0] if below else at + 1


def _named_layout(header: Sequence[str], kind: Kind, wanted: str) -> Layout:
    names = {*header, *map(folded, header)}
    of_kind = [layout for layout in LAYOUTS if layout.kind is kind]
    signed = [
        layout for layout in of_kind if layout.signature and names.issuperset(_spelled(layout.signature))
    ]
    if wanted == "auto":
        return signed[0] if signed else Layout("plain", kind)
    return next((layout for layout in signed + of_kind if layout.name == wanted), Layout(wanted, kind))


def _spelled(names: str) -> list[str]:
    return [name if len(name) == 1 else folded(name) for name in names.split()]


def _fields(
    header: Sequence[str], data: Sequence[Sequence[str]], layout: Layout, options: FileOptions
) -> dict[str, int]:
    names = [folded(name) for name in header]
    given = _own(layout.kind, options.columns or {})
    fields: dict[str, int] = {}
    for field, column in given.items():
        if isinstance(column, int) and column <= len(header):
            fields[field] = column - 1
        elif column in header and column:
            fields[field] = header.index(column)
        elif isinstance(column, str) and folded(column) and names.count(folded(column)) == 1:
            fields[field] = names.index(folded(column))
        elif column:
            return {}
    taken = set(fields.values())
    for field, usual in NAMES[layout.kind].items():
        if field in given:
            continue
        for name in (*_spelled(layout.columns.get(field, "")), *usual):
            places = [at for at, other in enumerate(names) if name in (other, header[at]) and at not in taken]
            if places:
                # One-letter names differ by case alone at some vendors.
                fields[field] = next((at for at in places if header[at] == name), places[0])
                break
    if "symbol" in fields and "symbol" not in given and names[fields["symbol"]] == "name":
        tickers = (re.fullmatch(r"[\d^]*[A-Z][A-Z\d./-]*", cells[fields["symbol"]]) for cells in data[:1])
        if not all(tickers):  # it is a company's name
            del fields["symbol"]
    if layout.only and folded(layout.only[0]) in names:
        fields["only"] = names.index(folded(layout.only[0]))
    if layout.kind is Kind.CANDLES and "volume" not in fields and "volume" not in given:
        pair = next((cells[fields["symbol"]] for cells in data if "symbol" in fields), "")
        fields |= _volumes_by_currency(names, pair)
    return _settle_times(fields, names, data, set(given))


def _volumes_by_currency(names: Sequence[str], symbol: str) -> dict[str, int]:
    """`Volume BTC` and `Volume USDT`, told apart by the pair's name."""
    pair, found = folded(symbol), {}
    for at, name in enumerate(names):
        if (currency := name.removeprefix("volume")) != name and currency:
            if pair.startswith(currency):
                found["volume"] = at
            elif pair.endswith(currency):
                found["quote_volume"] = at
    return found


def _settle_times(
    fields: dict[str, int], names: Sequence[str], data: Sequence[Sequence[str]], given: set[str]
) -> dict[str, int]:
    """Keep `date` only beside a time of day. An index or a first column of any name may be the date."""

    def sample(at: int) -> str:
        return next((cells[at] for cells in data if cells[at]), "")

    def is_clock(at: int) -> bool:
        return bool(re.fullmatch(r"\d\d?:\d\d.*|\d{1,6}|[012]\d{8}", sample(at))) and not (
            re.fullmatch(r"\d{5}", sample(at)) and "date" not in fields
        )

    if "time" not in fields and {"date", "close_time"} <= fields.keys() and is_clock(fields["close_time"]):
        fields["time"] = fields["close_time"]
    if "date" not in fields and "date" not in given and ("time" not in fields or is_clock(fields["time"])):
        for at, name in enumerate(names):
            leading = at == 0 and at not in fields.values() and not sample(at).isdigit()
            index = leading or name in ("", "index", "unnamed0", "indexlevel0")
            if index and re.fullmatch(SHAPES["moment"], sample(at)):
                fields["date"] = at
                break
    if "time" in fields and "date" in fields and "time" not in given and is_clock(fields["time"]):
        clocks = {clock for cells in data for clock in re.findall(r"\d\d?:\d\d", cells[fields["date"]])[:1]}
        if len(clocks) > 2:  # the dates have times of their own, and this column only repeats a part
            del fields["time"]
    if "time" in fields and "date" in fields and not is_clock(fields["time"]):
        date_wins = "time" not in given and ("date" in given or not sample(fields["time"]))
        del fields["time" if date_wins else "date"]
    return fields


def _refuse_twins(match: LayoutMatch, data: Sequence[Sequence[str]], options: FileOptions, line: int) -> None:
    names = [name if len(name) == 1 else folded(name) for name in match.header]
    for field, at in match.fields.items():
        if field in (options.columns or {}) or not names[at]:
            continue
        for other in (n for n, name in enumerate(names) if name == names[at] and n != at):
            if other not in match.fields.values() and any(cells[at] != cells[other] for cells in data):
                raise ParseError(
                    f"columns {at + 1} ({match.header[at]}) and {other + 1} ({match.header[other]}) "
                    f"could each be the {field}. Choose one, like columns = {{ {field} = {at + 1} }}.",
                    line=line,
                )


def _wide(head: Sequence[Row], at: int, tickers: Sequence[str], options: FileOptions) -> LayoutMatch | None:
    layout, header = Layout("yfinance", Kind.CANDLES), ["Date", *head[at].cells[1:]]
    dates = int(folded(header[1]) in _WIDE_LABELS)  # row numbers may stand before them
    places: dict[str, list[int]] = {}
    for column, ticker in enumerate(tickers):
        if column and ticker:
            places.setdefault(ticker, [dates]).append(column)
    symbols = {}
    for ticker, columns in places.items():
        fields = _fields([header[column] for column in columns], [], layout, options)
        if _lacking(Kind.CANDLES, fields):
            return None
        symbols[ticker] = {field: columns[place] for field, place in fields.items()}
    if not symbols:
        return None
    below = (n for n in range(at + 1, len(head)) if head[n].cells is not tickers)
    first = next((n for n in below if folded(head[n].cells[0]) not in _WIDE_LABELS), len(head))
    return LayoutMatch(layout, tuple(header), len(header), first, next(iter(symbols.values())), symbols)


def _no_match(head: Sequence[Row], kinds: list[Kind], options: FileOptions, file_name: str) -> ParseError:
    if len(kinds) == 1:
        with suppress(ParseError):
            other = match_layout(head, None, options, file_name).layout.kind
            return ParseError(
                f'it holds {other}, not {kinds[0]}. Set kind = "{other}", or leave it out of path.'
            )
    first = next((at for at, row in enumerate(head) if is_data(row.cells)), len(head))
    row = max(head[:first][::-1] or head[:1], key=lambda row: sum(map(bool, row.cells)))
    shown = ", ".join(cell[:30] for cell in row.cells[:15])
    for field, column in (options.columns or {}).items():
        absent = column > len(row.cells) if isinstance(column, int) else column and column not in row.cells
        if absent:
            near = suggestion(str(column), row.cells) or f" The line has: {shown}."
            return ParseError(
                f"it has no column {column!r}, which columns gives for {field}.{near}", line=row.line
            )
    if is_data(row.cells) or sum(map(bool, row.cells)) < 2 <= len(head) - first:
        row = head[first]
        known = "any known layout" if options.layout == "auto" else f"the layout {options.layout}"
        return ParseError(
            f"it has no header, and its {len(row.cells)} columns do not fit {known}. Mend the line, or "
            "number the columns from 1, like columns = { time = 1, price = 2, size = 3 }.",
            line=row.line,
        )
    lacking = {kind: _lacking(kind, _fields(row.cells, [], Layout("", kind), options)) for kind in kinds}
    kind = min(kinds, key=lambda kind: len(lacking[kind]) / (len(required(kind)) + 1))
    garbled = "" if shown.isascii() else ' If they look garbled, set the encoding, like encoding = "cp1251".'
    return ParseError(
        f"to read {kind} it needs a column for {', '.join(lacking[kind])}, but it has: {shown}. "
        f"Say which is which, like {_EXAMPLES[kind]}.{garbled}",
        line=row.line,
    )
