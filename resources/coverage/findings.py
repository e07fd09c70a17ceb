"""What a load noticed about one day of its records, with an example."""

from datetime import date
from typing import NamedTuple

REPEATED = "repeated"  # one source gave a record twice
CONFLICT = "conflict"  # a tick came back with other values
WITHDRAWN = "withdrawn"  # a changed file no longer has a tick
SILENCE = "silence"  # no fault: a load's longest time without a tick, counted in seconds


class Finding(NamedTuple):
    finding: str
    trading_day: date
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    first_ns: int
    last_ns: int
    example: str
    symbol: str = ""
