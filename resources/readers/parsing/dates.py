"""Dates in all their spellings. A column has few distinct ones, so each is worked out once."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

from resources.core.times import day_number
from resources.readers.months import MONTHS

DATE = r"(?P<date>(?:\d{1,4}|\pL{3,9})[-/. 年년]+(?:\d\d?|\pL{3,9})[-/., 月월]+\d{1,4})[.日일]?"


def day_of(year: str, month: str, day: str) -> int | None:
    """Days since 1970, or None where there is no such date."""
    try:
        century = 0 if len(year) != 2 else 2000 if int(year) < 50 else 1900
        return day_number(date(century + int(year), MONTHS.get(month[:3]) or int(month), int(day)))
    except ValueError:
        return None


def own_order(text: str) -> str | None:
    """A four-digit year in front, or a month's name, says which part is which."""
    if text[0].isalpha():
        return "mdy"
    if len(text) > 4 and text[:4].isdecimal():
        return "ymd"
    return "dmy" if re.search(r"[^\W\d]{3}", text) else None


@lru_cache(maxsize=100_000)
def read_date(text: str, order: str) -> int | None:
    """`text` fits `DATE`."""
    parts = dict(zip(own_order(text) or order, re.findall(r"\d+|[^\W\d年년月월]+", text), strict=False))
    return day_of(parts.get("y", ""), parts.get("m", ""), parts.get("d", ""))


def date_order_of(dates: Iterable[str], usual: str | None) -> tuple[str | None, bool]:
    """The one order in which all these dates exist, or else the layout's `usual` one, or else the likeliest.

    With it, whether that is only a guess.
    """
    days: dict[str, set[int]] = {"dmy": set(), "mdy": set(), "ymd": set()}
    for text in dates:
        if usual is None and re.match(r"\d\d?\.\d", text):
            usual = "dmy"  # no country writes the month first with dots
        possible = {order: day for order in days if (day := read_date(text, order)) is not None}
        if len(possible) <= 1:  # with none, any order that has held so far leads to this date as the fault
            return next(iter(possible or days)), False
        days = {order: days[order] for order in possible}
        for order, day in possible.items():
            days[order].add(day)
    if days.get("ymd") and (order := _by_span(days)):
        return order, order != usual
    return usual if usual in days else None, False


def _by_span(days: dict[str, set[int]]) -> str | None:
    """With two-digit years, the wrong order turns days into years."""
    spans = {order: max(numbers) - min(numbers) for order, numbers in days.items()}
    year_first, others = spans.pop("ymd"), min(spans.values())
    if year_first * 10 < others:
        return "ymd"
    return next(iter(spans)) if others * 10 < year_first and len(spans) == 1 else None
