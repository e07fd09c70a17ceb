"""What a load noticed about one day of its records, with an example."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

REPEATED = "repeated"  # one source gave a record twice
DISPUTED = "disputed"  # and with different values
# Records that were retracted: their source gave other values, took them out, or a person did.
RETRACTIONS = CORRECTED, REMOVED, EXCLUDED = "corrected", "removed", "excluded"
# Release 0.1 noted a tick that came back with other values, or left its file, and kept it as it was.
CONFLICT, WITHDRAWN = "conflict", "withdrawn"
SILENCE = "silence"  # no fault: a load's longest time without a tick, counted in seconds


class Finding(NamedTuple):
    finding: str
    trading_day: date
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    first_ns: int
    last_ns: int
    example: str
    symbol: str = ""


def faults(findings: Iterable[Finding]) -> list[Finding]:
    return [found for found in findings if found.finding not in (SILENCE, *RETRACTIONS)]


def totals(findings: Iterable[Finding]) -> Counter[str]:
    counts = Counter[str]()
    for found in findings:
        counts[found.finding] += found.count
    return counts


def tally(findings: Iterable[Finding]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(totals(findings).items()))
