"""Quote sizes, which the tape gave in round lots until 2025-11-03. They are stored as shares."""

import numpy as np
import pyarrow as pa

from resources.core.times import parse_time
from resources.providers.tables import times
from resources.records.order import with_columns
from resources.records.tables import floats, pc

SHARES_SINCE = parse_time("2025-11-03T01:00:00Z")  # as Monday's overnight session began
_SIZES = ("bid_size", "ask_size")
_FEWEST_UNMARKED = 10


def round_lot(trades: pa.Table) -> int:
    """A few dear shares had lots of 10 or 1. Their small trades show it, by not being marked as odd lots."""
    sizes = floats(trades["size"])
    marked = pc.match_substring(trades["conditions"], "I").fill_null(False).to_numpy()
    for lot in (1, 10):
        small = (sizes >= lot) & (sizes < 10 * lot)
        if np.sum(small & ~marked) >= _FEWEST_UNMARKED and not np.any(marked & (sizes >= lot)):
            return lot
    return 100


def in_shares(quotes: pa.Table, lot: int) -> pa.Table:
    factors = np.where(times(quotes) < SHARES_SINCE, lot, 1)
    for name in _SIZES:
        shares = pc.multiply_checked(quotes[name].cast(pa.int64()), factors)
        quotes = with_columns(quotes, {name: shares.cast(pa.string())})
    return quotes
