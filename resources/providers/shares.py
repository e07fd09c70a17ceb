"""What the vendors of shares have in common: daily bars by date, and lists of splits and dividends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Context, Decimal
from math import prod
from typing import Any, NamedTuple

import pyarrow as pa

from resources.calendars.calendar import Calendar, Ints
from resources.core.errors import ProviderError
from resources.core.intervals import Span, clip, subtract, union
from resources.kinds import Kind
from resources.kinds.actions import possible_totals
from resources.providers.base import Answer
from resources.providers.tables import from_columns

_DIGITS = Context(prec=16)
_WAY_OUT = "Take the actions from a file, or go on without that day's by `marketdata gaps accept`."


class Action(NamedTuple):
    ex_date: date
    action: str
    value: Decimal  # its ratio or its amount
    id: str = ""  # tells two equal ones from one that is given twice
    doubt: str = ""  # why it cannot be stored
    currency: str | None = None
    pay_date: date | None = None
    type: str = ""  # such as regular or special, which makes an equal one no repeat


def split_ratio(new: str, old: str) -> Decimal:
    return _DIGITS.divide(Decimal(new), Decimal(old))


def text_columns(rows: Any, *names: str) -> pa.Table:
    """Of a reply's list of objects."""
    if not isinstance(rows, list):
        raise TypeError("not a list")
    return pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in names))


def daily_bars(calendar: Calendar, days: Ints, **columns: object) -> pa.Table:
    """Each opens as its day begins."""
    dates = pa.array(days.astype("datetime64[D]"), pa.date32())
    return from_columns(Kind.CANDLES, open_time=calendar.day_starts(days), date=dates, **columns)


def action_answers(
    calendar: Calendar, span: Span, actions: Iterable[Action], source: str
) -> Iterator[Answer]:
    """They vouch for `span`."""
    by_day: dict[tuple[date, str], list[Action]] = defaultdict(list)
    doubts: dict[Span, str] = {}
    for each in dict.fromkeys(actions):
        if each.doubt:
            doubts[calendar.span_of(each.ex_date)] = each.doubt
        by_day[each[:2]].append(each)
    joined = [each for key in sorted(by_day) for each in _joined(by_day[key])]
    doubted = {part: doubts[day] for day in doubts for part in clip((day,), span)}
    for part in sorted([*doubted, *subtract(union([span]), union(doubted))]):
        if part in doubted:
            yield Answer(part, error=ProviderError(f"{doubted[part]} {_WAY_OUT}", lasting=True))
            continue
        first, last = calendar.days_of(part)
        rows = [_row(calendar, each) for each in joined if first <= each.ex_date <= last]
        yield Answer(part, [pa.Table.from_pylist(rows)], source, complete=True)


def _joined(alike: list[Action]) -> list[Action]:
    """A day's splits are multiplied, and its payments added up. Two sums make the day disputed."""
    if alike[0].action == "split":
        return [alike[0]._replace(value=Decimal(prod(each.value for each in alike)))]
    totals = possible_totals([(each.type, each.value) for each in alike])
    return [alike[0]._replace(value=total) for total in totals]


def _row(calendar: Calendar, each: Action) -> dict[str, Any]:
    row = {"effective_at": calendar.instant(each.ex_date), "ex_date": each.ex_date, "action": each.action}
    row |= {"ratio": None, "amount": None, "currency": each.currency, "pay_date": each.pay_date}
    return row | {"ratio" if each.action == "split" else "amount": f"{each.value:f}"}


def dollar_dividend(
    vendor: str, day: str, amount: str, currency: str | None, paid: str | None, id: str
) -> Action:
    """Of a US share. Its day's may be added up, so one in another currency cannot be stored."""
    is_foreign = (currency or "USD").upper() != "USD"
    doubt = f"{vendor} gives the dividend of {amount} on {day} in {currency}." if is_foreign else ""
    pay_date = date.fromisoformat(paid) if paid else None
    return Action(date.fromisoformat(day), "dividend", Decimal(amount), id, doubt, currency, pay_date)
