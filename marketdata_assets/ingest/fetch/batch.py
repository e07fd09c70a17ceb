"""What fetching hands to the commit: loads of any symbols, gathered into batches."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from marketdata_assets.ingest.fetch.buffer import Parts
from resources.core.intervals import Span, Spans
from resources.providers.base import NOTHING_SPANNED, Spanned

SYMBOLS_PER_BATCH = 250
ROWS_PER_BATCH = 160_000
SECONDS_PER_BATCH = 5  # what a slow vendor has given does not wait for the next symbol


class Streamed(NamedTuple):
    """What a recording proves. See `ingest.live.coverage`."""

    covered: Spans
    jumps: Spans


@dataclass(frozen=True)
class Evidence:
    """What a provider has said about a request so far, besides its records."""

    at: int
    final: bool = False
    rechecked: bool = False
    deferred: bool = False
    vouched: Spans = ()
    not_listed: Spans = ()
    listing_known: bool = False
    ended: Spans = ()  # from its delisting on, where a new listing would be noticed
    beyond_history: Spans = ()
    lacking: Spans = ()
    spanned: Spanned = NOTHING_SPANNED
    interval: int = 0
    streamed: Streamed | None = None


@dataclass(frozen=True)
class Fetched:
    """All that a source has of one symbol's consecutive days."""

    symbol: str
    span: Span
    parts: Parts
    evidence: Evidence
    attributes: Mapping[str, str] = field(default_factory=dict)  # of the instrument
    requests: Sequence[str] = ()


@dataclass(frozen=True)
class Failed:
    """Days that could not be had."""

    symbol: str
    span: Span
    evidence: Evidence
    error: Exception


Batch: TypeAlias = Sequence[Fetched | Failed]


def batches(loads: Iterable[Fetched | Failed]) -> Iterator[Batch]:
    batch, rows, began = [], 0, time.monotonic()
    for load in loads:
        batch.append(load)
        rows += load.parts.rows if isinstance(load, Fetched) else 0
        full = len(batch) >= SYMBOLS_PER_BATCH or rows >= ROWS_PER_BATCH
        del load  # or its records would stay in memory beside the next one's
        if full or time.monotonic() - began >= SECONDS_PER_BATCH:
            yield batch
            batch, rows, began = [], 0, time.monotonic()
    if batch:
        yield batch
