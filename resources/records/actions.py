"""What actions do to prices, for the checks and for adjusting."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from resources.calendars.calendar import Ints
from resources.records.order import with_columns
from resources.records.tables import floats, pc
from resources.records.trading_days import integers


class Effects(NamedTuple):
    """The actions of each place, such as a day, together. The places are in order."""

    places: Ints
    ratios: Any  # 1 where there is no split
    amounts: Any  # of dividends and spin-offs; 0 where there is none


def are(actions: pa.Table, *words: str) -> np.ndarray:
    return pc.is_in(actions["action"].cast(pa.string()), pa.array(words, pa.string())).to_numpy()


def after_later_splits(actions: pa.Table, splits: pa.Table) -> pa.Table:
    """Amounts as they were paid, for each share of today. Both tables have `symbol` and `ex_date`."""
    factors, days = np.ones(len(actions)), integers(actions["ex_date"])
    splits = splits.filter(are(splits, "split"))
    each = splits["symbol"].to_pylist(), integers(splits["ex_date"]), floats(splits["ratio"])
    for symbol, day, ratio in zip(*each, strict=True):
        factors[pc.equal(actions["symbol"], symbol).to_numpy() & (days < day)] *= ratio
    moved = (factors != 1) & actions["amount"].is_valid().to_numpy()
    if not moved.any():
        return actions
    shown = [
        np.format_float_positional(a, 12, fractional=False, trim="-")
        for a in (floats(actions["amount"]) / factors)[moved]
    ]
    amounts = actions["amount"].cast(pa.string()).combine_chunks()
    amounts = pc.replace_with_mask(amounts, pa.array(moved), pa.array(shown, pa.string()))
    return with_columns(actions, {"amount": amounts})


def effects(actions: pa.Table, places: Ints) -> Effects:
    """`places` runs alongside the rows of `actions`."""
    distinct, which = np.unique(places, return_inverse=True)
    ratios, amounts = np.ones(len(distinct)), np.zeros(len(distinct))
    splits, payments = are(actions, "split"), are(actions, "dividend", "spinoff")
    np.multiply.at(ratios, which[splits], floats(actions["ratio"])[splits])
    np.add.at(amounts, which[payments], floats(actions["amount"])[payments])
    return Effects(distinct, ratios, amounts)


def at_close(amounts: Any, closes: Any) -> Any:
    """The factor for earlier prices, where a dividend buys shares at the close of its ex-date."""
    return closes / (closes + amounts)


def at_previous_close(amounts: Any, previous: Any) -> Any:
    """The same where it is taken off the close before. `previous` is per share of the ex-date."""
    return 1 - amounts / previous
