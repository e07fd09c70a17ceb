"""What the declaration of a record kind says. Reading the settings imports it, so it needs no Arrow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, EnumType, auto
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from resources.calendars.calendar import Calendar, Ints
from resources.kinds.in_files import InFiles

# Decimal fields by name, as NumPy floats in which null is NaN.
Floats: TypeAlias = Mapping[str, Any]
_USUAL_FILES = InFiles()


class Completeness(Enum):
    """What it takes for a stretch of time to be whole."""

    GRID = auto()  # a record in each slot of the feed's timeframe
    STREAM = auto()  # records on each day, with a proof that none is lost
    PERIODIC = auto()  # a record after each interval, which may change
    SPORADIC = auto()  # only that the source has answered for it, since most days have no record


class FieldType(Enum):
    DECIMAL = auto()
    INTEGER = auto()
    TEXT = auto()
    LABEL = auto()  # text with few distinct values
    DATE = auto()
    TIME = auto()
    FLAG = auto()


def single_prices(price: Any, volume: Any, unpriced: Any) -> dict[str, Any]:
    """What `KindSpec.prices` gives for records that have one price each."""
    same = dict.fromkeys(("open", "high", "low", "close"), price)
    return same | {"volume": volume, "unpriced": unpriced, "active": np.ones(len(price), bool)}


def in_nanoseconds(name: str) -> str:
    """What a time such as `executed_at` or `open_time` is called where it is an integer."""
    return f"{name.rpartition('_')[0]}_ns"


@dataclass(frozen=True)
class Field:
    name: str
    type: FieldType = FieldType.DECIMAL
    required: bool = False  # a provider must give the column
    stored: bool = True  # false for what only guides the load
    shown: bool = True  # in history and plans
    choices: EnumType | None = None
    remark: bool = False  # a stored record that lacks it is the same record, and stays as it is
    default: str | None = None  # stored where the source says nothing
    tolerance: float = 0  # a relative change below this is the source's rounding, and no revision


@dataclass(frozen=True)
class Cadence:
    """Of a periodic kind."""

    longest: int  # no longer interval is inferred, unless the feed's timeframe is longer
    hours_field: str | None = None  # in which a record may state its interval
    on_utc_hours: bool = False  # its market never closes, and records fall on round hours of UTC


@dataclass(frozen=True)
class KindSpec:
    singular: str
    time_field: str
    fields: tuple[Field, ...]
    completeness: Completeness
    # The NamedTuple that pages and sessions give. A time such as `executed_at` is `executed_ns` in it.
    event: type[Any]
    events: Mapping[Any, type[Any]] | None = None  # subclasses of it, by a record's id
    # The field with the date of a record that has no time of day. Its time is the start of that day.
    day_field: str | None = None
    # The field with a record's id, then any that ids are unique within. Those are stored as '' for null.
    # A record with no id is known by its values, and its ordinal among equal rows of its source.
    identity: tuple[str, ...] = ()
    id_order: tuple[str, ...] = ()  # where the ids are a few words: their order at one instant
    counts_ids: bool = False  # a source may number its records one by one, so that a jump shows a loss
    # A symbol has one record for each time and identity, so one that comes again is a repeat or a correction.
    unique: bool = False
    # Each record changes what those before it left, as in an order book. Such a kind is always in Parquet.
    cumulative: bool = False
    cadence: Cadence | None = None
    # A record is known by its time and any id, and other values for those are a new revision.
    revised: bool = False
    # The value rules: a mask for each way of being odd, given the fields in `judged`.
    oddities: Callable[[Floats], Mapping[str, Any]] = lambda values: {}
    judged: tuple[str, ...] = ()
    # For the rules on suspect gaps, from the same fields: each record's `open`, `high`, `low`, `close` and
    # `volume`, whether it is `unpriced`, and whether it is `active` and so no filler. None: no such rules.
    prices: Callable[[Floats], Mapping[str, Any]] | None = None
    rebased: tuple[str, ...] = ()  # the fields that a source may restate on another basis, as after a split
    makes_bars: bool = False  # its records add up to bars, so a venue's own bars can check their volume
    # Feeds of prices name such a feed as their `actions`. It has their symbols, and lists none of its own.
    adjusts_prices: bool = False
    # A row with none of these is no record.
    needs_any_of: tuple[str, ...] = ()
    # When each record can first be known, where that is not its own time: from the calendar, the length
    # of a bar, the times written and their trading days. It is stored as `close_ns`, and replays then.
    closes: Callable[[Calendar, int, Ints, Ints], Ints] | None = None
    replay_rank: int = 9  # at one instant, the kind with the lowest replays first
    venue_clock: str | None = None  # the field with the venue's own time, where that is not `time_field`
    files: InFiles = _USUAL_FILES
    facts: tuple[str, ...] = ()  # the DWD tables that it can fill
    bytes_per_row: int = 400  # in ODS and DWD together, with their indexes

    @property
    def on_grid(self) -> bool:
        """Whether its records belong in slots, as bars do."""
        return self.completeness is Completeness.GRID

    @cached_property
    def decimals(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields if field.type is FieldType.DECIMAL)

    @cached_property
    def clocks(self) -> tuple[str, ...]:
        """A tick's times besides `time_field`. Two recordings of one tick may differ in them."""
        return tuple(field.name for field in self.fields if field.type is FieldType.TIME)

    @cached_property
    def remarks(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields if field.remark)

    @cached_property
    def values(self) -> tuple[Field, ...]:
        """The fields in which two records of one identity can disagree."""
        apart = (*self.identity, *self.clocks, *self.remarks)
        return tuple(field for field in self.fields if field.stored and field.name not in apart)
