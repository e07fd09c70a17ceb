"""What the longs of a perpetual paid its shorts at each settlement."""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple

from resources.core.times import HOUR, time_property
from resources.kinds.base import Cadence, Completeness, Field, FieldType, KindSpec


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

    funded_at = time_property("funded_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["funding"]:
        return "funding"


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
    cadence=Cadence(longest=8 * HOUR, hours_field="interval_hours"),
    event=Funding,
    identity=("rate_type",),
    unique=True,
    # Venues cap a rate at a few percent, so a larger one is likely to be a percentage itself.
    oddities=lambda funding: {"rate_over_10_percent": abs(funding["rate"]) > 0.1},
    judged=("rate",),
    needs_any_of=("rate",),
    facts=("fact_funding",),
)
