"""Splits and cash dividends. Each takes effect as its ex-date begins, and a day has at most one of either."""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple

from resources.core.times import time_property
from resources.kinds.base import Completeness, Field, FieldType, KindSpec


class ActionType(StrEnum):
    SPLIT = "split"
    DIVIDEND = "dividend"


class Action(NamedTuple):
    """One revision of a `Split` or a `Dividend`."""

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


SPEC = KindSpec(
    singular="action",
    time_field="effective_at",
    day_field="ex_date",
    fields=(
        Field("ex_date", FieldType.DATE, required=True),
        Field("action", FieldType.LABEL, required=True, choices=ActionType),
        Field("ratio"),
        Field("amount"),
    ),
    completeness=Completeness.SPORADIC,
    event=Action,
    events={ActionType.SPLIT: Split, ActionType.DIVIDEND: Dividend},
    identity=("action",),
    revised=True,
    judged=("ratio", "amount"),
    needs_any_of=("ratio", "amount"),
    replay_rank=0,
    facts=("fact_action",),
)
