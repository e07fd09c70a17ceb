"""What one fetch of a symbol's records works with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.providers.base import Answer
from resources.providers.binance.archive import Archive, is_damage
from resources.providers.binance.options import BinanceFeed
from resources.providers.binance.rest import Rest
from resources.providers.tables import joined


@dataclass(frozen=True)
class Archived:
    """One file's records. A damaged one has none."""

    records: pa.Table
    source: str = ""
    damage: ProviderError | None = None


@dataclass
class Fetch:
    feed: BinanceFeed
    symbol: str
    archive: Archive
    rest: Rest
    folder: Path
    now: Callable[[], int]
    again: bool = False  # some of it is stored already

    def answers(self, span: Span) -> Iterator[Answer]:
        raise NotImplementedError

    def file(self, period: Span | None) -> Archived:
        """For files that are small enough to hold."""
        kind = self.feed.kind
        if period is None or period.end > self.now():
            return Archived(joined(kind, []))
        try:
            tables, source = self.archive.get(self.symbol, period, self.folder)
            return Archived(joined(kind, tables), source)
        except ProviderError as error:
            if not is_damage(error):
                raise
            return Archived(joined(kind, []), damage=error)
