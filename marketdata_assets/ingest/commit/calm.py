"""Which streamed ticks may be judged a little later. The rules read weeks, and a stream commits every second.

Only calm ones wait: no rule on prices could find anything in them, and the stream vouches for their silences.
"""

import numpy as np

from marketdata_assets.ingest.commit.summary import LoadSummary
from marketdata_assets.ingest.fetch.batch import Fetched
from resources.coverage.state import Coverage
from resources.settings.model import Feed
from resources.suspects.rollups import by_minute

_CALM_MOVE = 1.25


class Calm:
    """It knows each symbol's last price for as long as its committer lives."""

    def __init__(self) -> None:
        self._closes: dict[str, float] = {}

    def may_wait(self, feed: Feed, before: Coverage, fetched: Fetched, seen: LoadSummary) -> bool:
        if not (fetched.evidence.streamed and by_minute(feed) and feed.kind.spec.prices):
            return False
        if not seen.records:
            return True
        rollups, last = seen.rollups, self._closes.get(fetched.symbol, np.nan)
        self._closes[fetched.symbol] = float(rollups["close"][-1])
        if not _follows(before, seen) or seen.findings or rollups["flaw"].any():
            return False
        prices = np.concatenate([rollups["low"], rollups["high"], [last] if before.records else []])
        return bool(0 < prices.max() < prices.min() * min(_CALM_MOVE, feed.max_jump))


def _follows(before: Coverage, seen: LoadSummary) -> bool:
    """Whether none of its records can be stored already."""
    if seen.may_repeat or not (before.records and seen.records):
        return not seen.may_repeat
    if seen.id_runs and before.id_runs and seen.records.start == before.records.end - 1:
        return seen.id_runs[0].first_id > before.id_runs[-1].last_id
    return seen.records.start >= before.records.end
