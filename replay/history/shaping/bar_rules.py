"""Which bars a reading asks for: of a length of time, of weeks or months, or of a size."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from replay.history.arguments import Options, read_length
from resources.core.errors import UsageError
from resources.core.times import DAY
from resources.records.bar_times import Period
from resources.records.bars import FORMS, MEASURES
from resources.settings.model import Feed

_MOST_DIGITS = 38


@dataclass(frozen=True)
class BarRule:
    step: int = 0  # a day for weeks and months, which are made of daily bars
    period: Period | None = None
    by: str | None = None
    size: Decimal = Decimal(0)

    def check_for(self, feed: Feed) -> None:
        if feed.kind not in FORMS:
            raise UsageError(f"{feed.name} holds {feed.kind}. Bars are made only from {', '.join(FORMS)}.")
        if self.by and not feed.kind.spec.makes_bars:
            raise UsageError(f"{feed.name} holds {feed.kind}, and bar_by needs trades. Give a timeframe.")
        if feed.step and self.step % feed.step:
            raise UsageError(
                f"{feed.name} has {feed.timeframe} bars. Give a timeframe that is a multiple of that."
            )


def read_bar_rule(options: Options) -> BarRule | None:
    timeframe, by, size = options.get("timeframe"), options.get("bar_by"), options.get("bar_size")
    if by is None and size is None:
        return None if timeframe is None else _of_timeframe(str(timeframe).strip())
    if timeframe is not None or by is None or size is None:
        raise UsageError('Give a timeframe, or else both bar_by and bar_size, like "volume" and 100.')
    if (measure := str(by).lower()) not in MEASURES:
        raise UsageError(f"bar_by is {by!r}. Use one of {', '.join(MEASURES)}.")
    return BarRule(by=measure, size=_size(size, whole=measure == "trades"))


def _of_timeframe(text: str) -> BarRule:
    if re.fullmatch(r"\d+M", text):
        raise UsageError(
            f'{text!r} is months at some vendors. For minutes write "{text.lower()}", and for months '
            f'"{text.lower()}o".'
        )
    found = re.fullmatch(r"(\d{1,12}) ?([a-z]+)", text.lower())
    count, unit = (int(found[1]), found[2]) if found else (0, "")
    if count == 1 and unit in ("w", "wk"):
        return BarRule(DAY, Period(months=0))
    months = count * {"mo": 1, "y": 12}.get(unit, 0)
    if months and not 12 % months:
        return BarRule(DAY, Period(months))
    try:
        step = read_length("timeframe", text)
    except UsageError:
        step = 0
    if not step or DAY % step:
        raise UsageError(
            f'{text!r} is not a timeframe. Use one that divides a day, like "100ms", "5m" or "1d", '
            'or "1w", or months that divide a year, like "1mo" or "3mo".'
        )
    return BarRule(step)


def _size(given: object, *, whole: bool) -> Decimal:
    try:
        size = Decimal(str(given))
    except InvalidOperation:
        size = Decimal(0)
    if not size.is_finite() or size <= 0 or abs(size.adjusted()) > _MOST_DIGITS:
        raise UsageError(f"bar_size is {given!r}. Give a number above zero, of up to {_MOST_DIGITS} digits.")
    if whole and size != size.to_integral_value():
        raise UsageError(f"bar_size is {given!r}. Give a whole number of trades.")
    return size
