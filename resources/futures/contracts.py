"""A contract's root and month, from its symbol, and what a file says of it besides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from resources.calendars.calendar import Calendar
from resources.core.intervals import Span
from resources.core.times import FOREVER
from resources.coverage.flags import Flag, Label
from resources.coverage.state import Coverage
from resources.settings.model import MONTH_CODES

_ROOT, _CODE = r"(?P<root>[A-Z\d]*[A-Z][A-Z\d]*?)", f"(?P<code>[{MONTH_CODES}])"
_SPELLINGS = (
    rf"{_ROOT}[-_ ]?{_CODE}(?P<year>\d{{4}}|\d\d?)",  # ESH4, ESH24, ESH2024, VX_K2007
    rf"{_ROOT}[-_](?P<year>\d{{4}}){_CODE}",  # ES-2024H
    rf"(?P<year>(19|20)\d\d){_ROOT}{_CODE}",  # 2024ESH
    rf"{_ROOT}[-_]?(?P<year>(19|20)\d\d)(?P<month>0[1-9]|1[0-2])(00)?",  # ES_20240300
    rf"{_ROOT} (?P<month>0[1-9]|1[0-2])-(?P<year>\d\d)",  # ES 03-24
    r"(?P<root>[A-Z]{1,2})(?P<year>\d\d?)(?P<month>0[1-9]|1[0-2])",  # rb2405, RM705
)
_AFFIXES = re.compile(r"^(CME_|CFE_|ICE_|[@/])|\.[A-Z]+$")
_BLOOMBERG = {"VX": "UX", "ZN": "TY", "ZB": "US", "ZF": "FV", "ZT": "TU", "6E": "EC", "6J": "JY", "6B": "BP"}
OVER_AFTER = timedelta(days=62)  # from the start of its month; some trade into the next


class Contract(NamedTuple):
    symbol: str
    root: str
    month: date  # the first day of the month of delivery
    last_trade: date | None = None
    first_notice: date | None = None
    multiplier: str | None = None
    span: Span = Span(-FOREVER, FOREVER)  # in which the symbol means it, since short years come round again
    next_month: date | None = None  # of the contract after it, in some series' chain
    # While a series holds it: later contracts, each with a day from which a hole may hide that it took over.
    blind: tuple[tuple[str, int], ...] = ()

    @property
    def key(self) -> tuple[str, str, date]:
        return self.symbol, self.root, self.month

    @property
    def deadline(self) -> date | None:
        return min(filter(None, (self.last_trade, self.first_notice)), default=None)

    @property
    def terms(self) -> dict[str, str | None]:
        """As manifests and DWD show them."""
        days = {"last_trade": self.last_trade, "first_notice": self.first_notice}
        dates = {name: day and f"{day}" for name, day in days.items()}
        return {"root": self.root, "month": f"{self.month:%Y-%m}", **dates, "multiplier": self.multiplier}

    @property
    def flag(self) -> Flag:
        details = self.root, self.month, self.last_trade, self.first_notice, self.multiplier
        return Flag(self.span, details=tuple(f"{each or ''}" for each in details))


def recorded(symbol: str, state: Coverage) -> Iterator[Contract]:
    """What the ledger has of a symbol's contracts."""
    for flag in state.flags.get(Label.CONTRACT, ()):
        root, month, *days, multiplier = map(str, flag.details)
        last, notice = (date.fromisoformat(day) if day else None for day in days)
        yield Contract(symbol, root, date.fromisoformat(month), last, notice, multiplier or None, flag.span)


def spelled(symbol: str, traded: date) -> Contract | None:
    """A short year is the first that fits a contract which trades on that day."""
    bare = _AFFIXES.sub("", symbol.upper())
    # Such a name as RM705 fits the first spelling too, but no year is written with three digits.
    order = _SPELLINGS[::-1] if re.fullmatch(r"[A-Z]{1,2}\d{3,4}", bare) else _SPELLINGS
    for found in filter(None, (re.fullmatch(spelling, bare) for spelling in order)):
        parts = found.groupdict()
        month = MONTH_CODES.index(parts["code"]) + 1 if "code" in parts else int(parts["month"])
        year, cycle = int(parts["year"]), 10 ** len(parts["year"])
        if cycle < 10_000:
            year += (traded.year - 1 - year) // cycle * cycle
            while date(year, month, 1) + OVER_AFTER <= traded:
                year += cycle
        if 1900 < year < 2200:
            return Contract(symbol, parts["root"], date(year, month, 1))
    return None


def contracts_of(
    symbol: str,
    records: Span,
    calendar: Calendar,
    named: Sequence[Contract],
    by_month: Mapping[date, Sequence[Contract]],
) -> list[Contract]:
    """Those that a symbol with these records has stood for. A file has `named` it, or has it `by_month`."""
    found, day = [], calendar.day_of(records.start)
    while day <= calendar.day_of(records.end - 1):
        own = next((each for each in named if day < each.month + OVER_AFTER), None) or spelled(symbol, day)
        if not own or (found and own.month <= found[-1].month):
            break
        found.append(own if own in named else _with_terms(own, by_month.get(own.month, ())))
        day = max(day, own.month + OVER_AFTER)
    cuts = [calendar.instant(each.month + OVER_AFTER) for each in found[:-1]]
    spans = map(Span, [-FOREVER, *cuts], [*cuts, FOREVER])
    return [each._replace(span=span) for each, span in zip(found, spans, strict=False)]


def _with_terms(own: Contract, listed: Sequence[Contract]) -> Contract:
    """A file may spell it another way."""
    roots = {own.root, _BLOOMBERG.get(own.root)}
    same = (each for each in listed if each.root in roots)
    return next(same, own)._replace(symbol=own.symbol, root=own.root)
