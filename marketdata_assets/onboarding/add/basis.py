"""What a source has done to its prices or dividends, by its layout and by those around its splits."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from marketdata_assets.onboarding.add.profile import FileProfile
from resources.calendars.calendar import Calendar
from resources.core.errors import UsageError
from resources.core.times import DAY
from resources.readers.options import ReadRequest
from resources.readers.parsing.spacing import times_of
from resources.readers.reader import open_records
from resources.records.actions import are
from resources.records.tables import floats, pc
from resources.records.trading_days import integers
from resources.settings.model import Prices
from resources.suspects.actions import basis_shown

_SPLITS_LOOKED_AT = 20
_NEAR = 10 * DAY
_ASK = (
    "Say which: --set prices=raw for prices as they traded, --set prices=split_adjusted, or "
    "--set prices=adjusted if dividends are taken off too."
)


def choose_prices(
    files: Sequence[FileProfile], actions: pa.Table, request: ReadRequest, calendar: Calendar
) -> tuple[Prices, str]:
    """With the reason. `actions` has each row's symbol."""
    one = files[0]
    votes = Counter(filter(None, _around_splits(files, actions, request, calendar)))
    shown = votes.most_common(1)[0][0] if votes else None
    if usual := one.prices:
        if not shown:
            return usual, "as this layout has them"
        if (shown is Prices.RAW) == (usual is Prices.RAW):
            return usual, "as this layout has them, and the closes around a split agree"
        if usual is not Prices.RAW:  # such a vendor has no raw prices, so it has missed a split
            return usual, "as this layout has them, though the closes around a split do not agree"
        problem = "such files have raw prices, but these do not move at their splits."
        raise UsageError(f"{one.path}: {problem} {_ASK}")
    if shown is Prices.RAW:
        return shown, "the closes move at the splits"
    if shown and ("adj_close" in one.match.fields or actions["amount"].null_count == len(actions)):
        return shown, "the closes do not move at the splits"
    doubt = "for dividends as well as splits" if shown else "already"
    raise UsageError(f"{one.path}: nothing shows whether its prices are adjusted {doubt}. {_ASK}")


def choose_dividends(lists: Sequence[FileProfile], actions: pa.Table) -> tuple[Prices, str] | None:
    """For lists beside prices that are adjusted for splits. None where no dividend precedes a split."""
    paid = actions.filter(are(actions, "dividend")).sort_by("ex_date")
    votes = Counter[Prices]()
    matters = False
    for split in actions.filter(are(actions, "split")).to_pylist():
        its = paid.filter(pc.equal(paid["symbol"], split["symbol"]))
        amounts, count = floats(its["amount"]), pc.less(its["ex_date"], split["ex_date"]).to_numpy().sum()
        matters |= count > 0
        if 0 < count < len(amounts):
            votes.update(filter(None, [basis_shown(float(split["ratio"]), *amounts[count - 1 : count + 1])]))
    if len(votes) == 1:
        [shown] = votes
        return shown, f"the dividends {'fall' if shown is Prices.RAW else 'do not fall'} at the splits"
    names = {
        file.match.column_name(at) for file in lists if (at := file.match.fields.get("amount")) is not None
    }
    if names == {"cash_amount"}:
        return Prices.RAW, "as this layout has them, so each is divided by the splits that follow it"
    if not matters or lists[0].layout.prices == Prices.SPLIT_ADJUSTED:
        return None
    raise UsageError(
        f"{lists[0].path}: the prices are adjusted for splits, and nothing shows if these dividends are. "
        "Say which: --set dividends=raw for amounts as they were paid, or --set dividends=split_adjusted."
    )


def _around_splits(
    files: Sequence[FileProfile], actions: pa.Table, request: ReadRequest, calendar: Calendar
) -> Iterator[Prices | None]:
    splits, looked = actions.filter(actions["ratio"].is_valid()), 0
    days = integers(splits["ex_date"]).tolist()
    for symbol, day, ratio in zip(splits["symbol"].to_pylist(), days, floats(splits["ratio"]), strict=True):
        near = [file for file in files if _is_near(file.spans.get(symbol), day)]
        closes = dict(pair for file in near for pair in _closes(file, symbol, day, request, calendar))
        before, after = [each for each in closes if each < day], [each for each in closes if each >= day]
        if before and after:
            yield basis_shown(ratio, closes[max(before)], closes[min(after)])
        if (looked := looked + bool(near)) == _SPLITS_LOOKED_AT:
            return


def _is_near(span: tuple[int, int] | None, day: int) -> bool:
    return span is not None and span[0] - _NEAR < day * DAY < span[1] + _NEAR


def _closes(
    file: FileProfile, symbol: str, day: int, request: ReadRequest, calendar: Calendar
) -> Iterator[tuple[int, float]]:
    """With the number of its day, each price near that one, in order of time."""
    with open_records(file.path, request) as records:
        for table in records.batches():
            if "symbol" in table.column_names:
                table = table.filter(pc.equal(table["symbol"], symbol))
            times = times_of(table)
            days = integers(table["date"]) if file.dated else calendar.day_numbers(times)
            declared = file.kind.spec.files.prices
            prices = floats(table["close" if "close" in declared else declared[0]])
            rows = np.flatnonzero((np.abs(days - day) * DAY < _NEAR) & (prices > 0))
            rows = rows[np.argsort(times[rows], kind="stable")]
            yield from dict(zip(days[rows].tolist(), prices[rows].tolist(), strict=True)).items()
