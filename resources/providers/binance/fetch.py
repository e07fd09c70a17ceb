"""What one fetch of Binance's candles or trades works with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from resources.providers.binance.archive import Archive
from resources.providers.binance.options import BinanceFeed
from resources.providers.binance.rest import Rest


@dataclass
class Fetch:
    feed: BinanceFeed
    symbol: str
    archive: Archive
    rest: Rest
    folder: Path
    now: Callable[[], int]
