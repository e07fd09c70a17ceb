"""What the longs of a perpetual paid its shorts at each settlement."""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple

from resources.core.times import HOUR, time_property
from resources.kinds.base import Cadence, Completeness, Field, FieldType, KindSpec
from resources.kinds.in_files import TIME_NAMES, InFiles


class RateType(StrEnum):
    REGULAR = "regular"
    SPECIAL = "special"  # outside the schedule, as for the dividend of a stock's perpetual


class Funding(NamedTuple):
    """`rate` is a fraction of the position's value. Longs pay when it is positive."""

    feed: str
    symbol: str
    funded_ns: int
    rate: Decimal
    interval_hours: int | None
    mark_price: Decimal | None
    rate_type: RateType
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    instrument: str = ""
    replaces: int | None = None  # in an `observed` plan, the `replay_sequence` of the event that it corrects

    funded_at = time_property("funded_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["funding"]:
        return "funding"


_NAMES = {
    "time": "funded_at calc_time funding_time funding_rate_timestamp settlement_time settle_time "
    + TIME_NAMES,
    "rate": "realized_rate funding_rate last_funding_rate rate funding 资金费率 資金費率 펀딩비",
    "interval_hours": "interval_hours funding_interval_hours",
}

SPEC = KindSpec(
    singular="funding",
    time_field="funded_at",
    fields=(
        Field("rate", required=True),
        Field("interval_hours", FieldType.INTEGER),
        Field("mark_price"),
        Field("rate_type", FieldType.LABEL, choices=RateType, default=RateType.REGULAR.value),
    ),
    completeness=Completeness.PERIODIC,
    cadence=Cadence(longest=8 * HOUR, hours_field="interval_hours", on_utc_hours=True),
    event=Funding,
    identity=("rate_type",),
    unique=True,
    # Venues cap a rate at a few percent, so a larger one is likely to be a percentage itself.
    oddities=lambda funding: {"rate_over_10_percent": abs(funding["rate"]) > 0.1},
    judged=("rate",),
    needs_any_of=("rate",),
    files=InFiles(
        _NAMES,
        percentages=("rate",),
        precedence=0,
        keyword="(?i)fund(ing|ed)|资金费率|資金費率|펀딩",
        named_bars="(?<![a-z])funding",
    ),
    facts=("fact_funding",),
)
