"""The size of all open positions in a contract, measured at regular times."""

from datetime import date
from decimal import Decimal
from typing import Literal, NamedTuple

from resources.core.times import DAY, time_property
from resources.kinds.base import Cadence, Completeness, Field, KindSpec
from resources.kinds.in_files import TIME_NAMES, InFiles


class OpenInterest(NamedTuple):
    """`open_interest` is in coins or contracts, and `open_interest_value` in the quote currency."""

    feed: str
    symbol: str
    measured_ns: int
    open_interest: Decimal | None
    open_interest_value: Decimal | None
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    instrument: str = ""
    replaces: int | None = None  # in an `observed` plan, the `replay_sequence` of the event that it corrects

    measured_at = time_property("measured_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["open_interest"]:
        return "open_interest"


_NAMES = {
    "time": f"measured_at create_time {TIME_NAMES}",
    "open_interest": "open_interest sum_open_interest open_interest_amount oi 持仓量 미결제약정",
    "open_interest_value": "open_interest_value sum_open_interest_value",
}

SPEC = KindSpec(
    singular="open_interest",
    time_field="measured_at",
    fields=(Field("open_interest", required=True), Field("open_interest_value")),
    completeness=Completeness.PERIODIC,
    cadence=Cadence(longest=DAY),
    event=OpenInterest,
    unique=True,
    oddities=lambda measured: {"negative_size": measured["open_interest"] < 0},
    judged=("open_interest",),
    needs_any_of=("open_interest", "open_interest_value"),
    files=InFiles(
        _NAMES,
        precedence=0,
        keyword=r"(?i)open.?interest|\boi\b|持仓量|미결제약정",
        named_bars="open[-_ ]?interest|(?<![a-z])oi(?![a-z])",
    ),
    facts=("fact_open_interest",),
)
