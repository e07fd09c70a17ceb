"""Splits and payments. Each takes effect as its ex-date begins, unless it has a time within the session."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple

from resources.core.times import time_property
from resources.kinds.base import Completeness, Field, FieldType, KindSpec
from resources.kinds.in_files import InFiles, Parser


class ActionType(StrEnum):
    SPLIT = "split"
    DIVIDEND = "dividend"
    SPINOFF = "spinoff"
    DELISTING = "delisting"


class Action(NamedTuple):
    """One revision of a `Split`, a `Dividend`, a `Spinoff` or a `Delisting`."""

    feed: str
    symbol: str
    effective_ns: int
    ex_date: date
    action: ActionType
    ratio: Decimal | None
    amount: Decimal | None
    revision: int
    observed_ns: int
    trading_day: date
    replay_ns: int
    replay_sequence: int
    venue: str = ""
    instrument: str = ""
    currency: str | None = None
    pay_date: date | None = None
    derived: bool | None = None  # from a vendor's adjusted close

    effective_at = time_property("effective_ns")
    observed_at = time_property("observed_ns")
    replay_at = time_property("replay_ns")

    @property
    def kind(self) -> Literal["action"]:
        return "action"


class Split(Action):
    """`ratio` is the number of new shares for each old one."""

    __slots__ = ()


class Dividend(Action):
    """`amount` is the cash for each share, on the same basis as its source's prices."""

    __slots__ = ()


class Spinoff(Action):
    """`amount` is the value that each share is given in another company's."""

    __slots__ = ()


class Delisting(Action):
    """`amount` is what each share finally paid, which may be nothing."""

    __slots__ = ()


def action_named(word: str) -> str | None:
    """An `ActionType`, or an empty text for an empty cell."""
    word = word.casefold()
    if re.search("spin|demerger", word):
        return "spinoff"
    if re.search("delist|bankrupt|worthless|liquidation|cash.?merger", word) and "stock" not in word:
        return "delisting"
    if "split" in word:
        return "split"
    if re.search("div|cash|distribution|special|regular|gain", word) and not re.search("stock|merger", word):
        return "dividend"
    return None if word else ""


def possible_totals(payments: Sequence[tuple[str, Decimal]]) -> list[Decimal]:
    """Of a day's, each with its type: with any that may be a repeat counted once, and then with all."""
    totals = (sum((amount for _, amount in each), Decimal(0)) for each in (set(payments), payments))
    return list(dict.fromkeys(totals))


def _plain_columns(
    fields: dict[str, int],
    names: Sequence[str],
    rows: Sequence[Sequence[str]],
    given: Collection[str],
    asked: bool,
) -> dict[str, int]:
    """Unless actions were `asked` for, a file is taken for them only if it is plainly a list of them."""
    if "close" in fields:
        return {f: at for f, at in fields.items() if asked and (f in given or names[at] not in VAGUE_NAMES)}
    named = any(re.search("split|div|^exdate$", names[at]) for at in fields.values())
    worded = "action" in fields and any(action_named(cells[fields["action"]]) for cells in rows)
    return fields if asked or named or worded else {}


# Beside prices these are other things, as an amount is the turnover and DIV a yield.
VAGUE_NAMES = ("amount", "div", "ratio", "value", "type", "event", "action", "id", "currency")
_NAMES = {
    "date": """
        ex_date ex_dividend_date ex_div_date execution_date effective_date date trade_date datetime
        timestamp time
    """,
    "time": "",
    "symbol": "symbol ticker code",
    "action": "action action_type type event",
    "ratio": "split_ratio split_factor split_coefficient stock_splits stock_split splits split ratio",
    "amount": "dividend dividends dividend_amount div_cash ex_dividend cash_amount cash_dividend div amount",
    "capital_gain": "capital_gains capital_gain",  # which a fund pays, with any dividend
    "value": "value",  # either of those, as the action says
    "split_from": "split_from old_rate denominator",
    "split_to": "split_to new_rate numerator",
    "action_id": "id",  # tells a day's dividends apart
    "payment_type": "dividend_type distribution_type",  # so does this, and even equal ones
    "close": "close adj_close price bid",  # shows that its rows are prices, most with no action
    "currency": "currency ccy",
    "pay_date": "pay_date payable_date payment_date",
    "derived": "",
    "derived_from": "",  # an adjusted close, whose steps against the close are the actions
    "price_factor": "",
    "split_factor": "",
    "reference_price": "",
}

SPEC = KindSpec(
    singular="action",
    time_field="effective_at",
    day_field="ex_date",
    fields=(
        Field("ex_date", FieldType.DATE, required=True),
        Field("action", FieldType.LABEL, required=True, choices=ActionType),
        Field("ratio"),
        Field("amount"),
        Field("currency", FieldType.LABEL),
        Field("pay_date", FieldType.DATE),
        Field("derived", FieldType.FLAG),
    ),
    completeness=Completeness.SPORADIC,
    event=Action,
    events=dict(zip(ActionType, (Split, Dividend, Spinoff, Delisting), strict=True)),
    identity=("action",),
    revised=True,
    judged=("ratio", "amount"),
    needs_any_of=("ratio", "amount"),
    replay_rank=0,
    id_order=tuple(ActionType),  # a day's payments are for each share after its split
    adjusts_prices=True,
    files=InFiles(
        _NAMES,
        Parser.ACTIONS,
        prices=("close",),
        dates_alone=True,
        covers_quiet_days=True,
        any_of=(
            ("amount",),
            ("ratio",),
            ("action", "value"),
            ("split_from", "split_to"),
            ("price_factor",),
            ("derived_from",),
        ),
        narrow=_plain_columns,
    ),
    facts=("fact_action",),
)
