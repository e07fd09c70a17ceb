"""The settings as frozen values. Durations are nanoseconds and sizes are bytes."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from functools import lru_cache
from itertools import filterfalse
from math import inf
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainSerializer, ValidationInfo

from resources.calendars.names import calendar_name, clock_range, pause_minutes
from resources.core.errors import UsageError, suggestion
from resources.core.locations import resolved
from resources.core.times import DAY, MINUTE, SECOND, parse_duration
from resources.kinds import Kind
from resources.kinds.base import Completeness
from resources.settings.calendars import CalendarDefinition
from resources.settings.symbols import is_pattern, matcher
from resources.settings.values import Day, Duration, OneOrMany, Section, Timeframe, Tolerance, Word

StoreName: TypeAlias = Literal["postgres", "parquet"]
MONTH_CODES, ROLL_RULES = "FGHJKMNQUVXZ", ("volume", "open_interest", "calendar")
ALIKE = "*"  # in `paired_with`, the symbols that are spelled alike
DWD_TABLES = (*(fact for kind in Kind for fact in kind.spec.facts), "dim_instrument")


def _symbol(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"put the symbol {value} in quotes, with any leading zeros.")
    if not re.fullmatch(r"[^\x00-\x1f]{1,200}", value.strip()):
        raise ValueError(f"{value!r} is not a symbol: use 1 to 200 printable characters.")
    return value


def _dwd_table(name: str) -> str:
    table = name.lower().removeprefix("dwd.")
    if table not in DWD_TABLES:
        raise ValueError(f"{name!r} is not one of {', '.join(DWD_TABLES)}.{suggestion(table, DWD_TABLES)}")
    return table


def _size(value: Any) -> str:
    # ByteSize alone stops at what it cannot read, so that "1,5GB" would be one byte.
    if not (match := re.fullmatch(r"(\d+(\.\d+)?([kmgt]i?)?)b?", str(value).replace(" ", "").lower())):
        raise ValueError(f'{value!r} is not a size. Write it like "500MB" or "2GB".')
    return f"{match[1]}b"


def _calendar(name: str, info: ValidationInfo) -> str:
    return name if info.data.get("calendar_definition") else calendar_name(name)


def _is_off(value: Any) -> bool:
    return value is False or str(value).strip().lower() == "off"


def _jump(value: Any) -> float:
    with suppress(ValueError):
        if (factor := inf if _is_off(value) else float(str(value).lower().rstrip("x× "))) > 1:
            return factor
    raise ValueError(f'{value!r} is not a factor above 1. Write it like 20, or "off".')


def _jump_text(factor: float) -> float | str:
    return "off" if factor == inf else factor


def _silence(value: Any) -> int | None:
    if value is None or _is_off(value):
        return None if value is None else 0
    if (bound := parse_duration(str(value))) < MINUTE:
        raise ValueError(f'{value!r} is under a minute. Write it like "10m", or "off".')
    return bound


def _silence_text(bound: int | None) -> str | None:
    if bound is None:
        return None
    return f"{bound // SECOND}s" if bound else "off"


def _pause(text: str) -> str:
    return clock_range(*pause_minutes(text))


def _pairs(value: Any) -> Any:
    given = value if isinstance(value, dict) else {"": value}
    pairs = {name: {ALIKE: ALIKE} if its is True else its for name, its in given.items()}
    if not (isinstance(value, dict) and all(isinstance(its, dict) for its in pairs.values())):
        raise ValueError(
            'write it like { other_feed = { "XBTUSD" = "BTC-USD" } }, with this feed\'s symbol first, '
            "or { other_feed = true } for all that are spelled alike."
        )
    return pairs


_Symbols = Annotated[
    tuple[Annotated[str, BeforeValidator(_symbol)], ...],
    OneOrMany,
    AfterValidator(lambda symbols: tuple(dict.fromkeys(symbols))),
]
_Tables = Annotated[tuple[Annotated[str, AfterValidator(_dwd_table)], ...], OneOrMany]


class Prices(StrEnum):
    """What a source has done to its prices already."""

    RAW = "raw"
    SPLIT_ADJUSTED = "split_adjusted"
    ADJUSTED = "adjusted"  # for dividends too


@lru_cache(maxsize=256)
def _patterns_and_names(symbols: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(filter(is_pattern, symbols)), tuple(filterfalse(is_pattern, symbols))


def _months(text: str) -> str:
    if not text or set(text.upper()) - set(MONTH_CODES):
        raise ValueError(f'give the letters of its months, from {MONTH_CODES}, like "HMUZ".')
    return text.upper()


class Continuous(Section):
    """A `[continuous.NAME]` table."""

    feed: str = ""
    root: str = Field(default="", min_length=1)
    roll: str = Field(default="volume", min_length=1)  # one of `ROLL_RULES`, or a file
    days_before: int | None = Field(default=None, ge=0, le=1000)
    months: Annotated[str, AfterValidator(_months)] = MONTH_CODES
    rank: Literal[1, 2] = 1

    @property
    def file(self) -> str | None:
        return None if self.roll in ROLL_RULES else self.roll

    @property
    def key(self) -> str:
        """Of all that decides its rolls."""
        return f"{self.root} {self.roll} {self.days_before} {self.months}"


class Feed(Section):
    """The keys of every `[feeds.<name>]` table. Each provider adds its own in a subclass."""

    # Changing one of these would give stored rows another meaning.
    meaning: ClassVar[tuple[str, ...]] = ("kind", "timeframe", "venue", "calendar", "series", "store")

    name: str
    kind: Annotated[Kind, Word]
    provider: str
    venue: str = Field(min_length=1, max_length=200)
    unnamed_venue: str | None = Field(default=None, exclude=True)  # the provider's name, if none is set
    symbols: _Symbols = ()
    series: Annotated[Literal["trades", "mark", "index", "premium"], Word] = "trades"
    timeframe: Timeframe | None = None
    calendar_definition: CalendarDefinition | None = None  # the `[calendars.NAME]` that `calendar` names
    calendar: Annotated[str, AfterValidator(_calendar)] = "24/7"
    closed: Annotated[tuple[Annotated[str, AfterValidator(_pause)], ...], OneOrMany] = ()
    start: Day
    end: Day | None = None
    ends_with_data: bool = False  # `end = "data"`
    data_end: date | None = Field(default=None, exclude=True)  # where that stands, once read from the ledger
    data_end_ns: int | None = Field(default=None, exclude=True)  # if that day has only its first instant
    refresh: Duration = Field(default=15 * MINUTE, ge=SECOND)
    delay: Duration = 0
    recheck: Duration = 0
    retention: Duration | None = None
    live: bool = False
    only_recorded: bool = False  # its provider has a stream of its kind, and no history
    commit_every: Duration = Field(default=2 * SECOND, ge=SECOND, le=MINUTE)  # of what is recorded
    keep_raw: Duration = 0
    sparse: bool = False
    listed: Annotated[Literal["always", "data"], Word] = "always"
    listings: str | None = Field(default=None, min_length=1)
    contracts: str | None = Field(default=None, min_length=1)  # a file of futures' terms
    continuous: dict[str, Continuous] = Field(default_factory=dict)  # the series that are made of it
    actions: str | None = Field(default=None, min_length=1)  # the feed with its splits and dividends
    prices: Annotated[Prices, Word] | None = None
    dividends: Annotated[Literal["raw", "split_adjusted"], Word] | None = None  # where not as the prices are
    currency: str | None = Field(default=None, min_length=1)  # of the prices, where not the calendar's
    max_jump: Annotated[float, BeforeValidator(_jump), PlainSerializer(_jump_text)] = 5.0
    # 0 is off.
    max_silence: Annotated[int | None, BeforeValidator(_silence), PlainSerializer(_silence_text)] = None
    dense_ids: bool | None = None
    negative_prices: bool | None = None
    fill_from: Annotated[tuple[str, ...], OneOrMany] = ()
    fill_tolerance: Tolerance = 0.005
    # By another feed's name, its symbol for each of this one's.
    paired_with: Annotated[dict[str, dict[str, str]], BeforeValidator(_pairs)] = Field(default_factory=dict)
    dwd: _Tables | None = None
    store: Annotated[StoreName, Word] = "postgres"
    lake: str | None = None  # where `storage.lake` is, for a Parquet feed

    @property
    def patterns(self) -> tuple[str, ...]:
        return _patterns_and_names(self.symbols)[0]

    @property
    def named(self) -> tuple[str, ...]:
        """The symbols that are no patterns."""
        return _patterns_and_names(self.symbols)[1]

    @property
    def has_catalog(self) -> bool:
        """Whether its symbols come from a vendor's list. Those of files are matched as the files are read."""
        return bool(self.patterns) and not self.from_files

    def matching(self, symbols: Iterable[str]) -> list[str]:
        """Those that a pattern matches and that are not named, in order."""
        shape, named = matcher(self.patterns), {symbol.casefold() for symbol in self.named}
        return sorted(each for each in symbols if shape.fullmatch(each) and each.casefold() not in named)

    def unmatched(self, symbols: Collection[str]) -> Iterator[str]:
        """A sentence for each pattern that matches none of them."""
        for pattern in self.patterns:
            if not any(map(matcher((pattern,)).fullmatch, symbols)):
                known = f", such as {', '.join(sorted(symbols)[:3])}" if symbols else ""
                yield (
                    f"symbols: the pattern {pattern!r} matches none of the {len(symbols):,} symbols "
                    f"of {self.provider}{known}. Mend it, or remove it."
                )

    @property
    def can_be_silent(self) -> bool:
        """Whether silences are looked for. A mark or an index has no volume, and may well stand still."""
        return bool(self.max_silence) or (self.max_silence is None and self.series == "trades")

    @property
    def signed(self) -> bool:
        """Whether its bars hold no prices, but figures that are as often zero or negative."""
        return self.series == "premium"

    @property
    def last_day(self) -> date | None:
        return self.end or self.data_end

    @property
    def step(self) -> int:
        """The length of a bar; 0 for other kinds."""
        return self.period if self.on_grid else 0

    @property
    def period(self) -> int:
        """The timeframe, which for a periodic kind is the longest time between two records; or 0."""
        return parse_duration(self.timeframe) if self.timeframe else 0

    @property
    def on_grid(self) -> bool:
        """Whether its records belong in slots, as bars do."""
        return self.kind.spec.on_grid

    @property
    def needs_proof(self) -> bool:
        """Whether its records cannot show by their count that a day is whole."""
        return self.sparse if self.on_grid else self.kind.spec.completeness is Completeness.STREAM

    @property
    def rules(self) -> str:
        """Changes with the settings by which records are found suspect. They are then judged again."""
        prices = f"{self.actions} {self.prices} {self.dividends} {self.currency} {self.negative_prices}"
        return f"2 {self.max_jump:g} {self.max_silence} {self.dense_ids} {self.closed} {prices}"

    @property
    def of_futures(self) -> bool:
        return bool(self.contracts or self.continuous)

    @property
    def converts_dividends(self) -> bool:
        """Whether the amounts of its actions are as they were paid, and its prices adjusted for splits."""
        return self.dividends == "raw" and self.prices is Prices.SPLIT_ADJUSTED

    @property
    def from_files(self) -> bool:
        """Files give the same answers until they change, and we can tell when they have."""
        return self.provider == "files"

    @property
    def daily(self) -> bool:
        """Whether each record stands for a whole trading day."""
        return self.step == DAY or bool(self.kind.spec.day_field)

    @property
    def facts(self) -> tuple[str, ...]:
        """The DWD facts that this feed fills. A copy of each row would undo what Parquet saves."""
        usual = ("fact_bar",) if self.store == "parquet" else self.kind.spec.facts
        wanted = usual if self.dwd is None else self.dwd
        return tuple(fact for fact in self.kind.spec.facts if fact in wanted)

    def fill_key(self, source: str) -> str:
        """Under which a source's refusal is kept, so that other settings give it another chance."""
        return f"{source} {self.fill_tolerance}{self.paired_with.get(source, '')}"

    def may_confirm(self, key: str) -> bool:
        """Whether `key` may be set although rows are stored, if it agrees with what was inferred for them."""
        return False


class Universe(Section):
    path: str = Field(min_length=1)


class BackfillSettings(Section):
    max_attempts: int = Field(default=5, ge=1, le=100)
    max_runs: int = Field(default=2, ge=1, le=1000)
    first_wait: Duration = Field(default=20 * SECOND, ge=SECOND)


class StorageSettings(Section):
    min_free: Annotated[ByteSize, BeforeValidator(_size)] = ByteSize(2_000_000_000)
    plans: str | None = None
    lake: str | None = Field(default=None, min_length=1)
    keep_runs: Duration = 30 * DAY


class DwdSettings(Section):
    overlap_seconds: int = Field(default=120, ge=0, le=10**9)
    only_tables: _Tables = ()


@dataclass(frozen=True)
class Settings:
    file: Path
    home: Path
    feeds: Mapping[str, Feed]
    backfill: BackfillSettings
    storage: StorageSettings
    dwd: DwdSettings
    calendars: Mapping[str, CalendarDefinition]
    universes: Mapping[str, Universe]

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self.file.parent

    @property
    def lake(self) -> str:
        return resolved(self.storage.lake, self.folder) if self.storage.lake else str(self.home / "lake")

    def feed(self, name: str) -> Feed:
        if name not in self.feeds:
            if owner := next((feed.name for feed in self.feeds.values() if name in feed.continuous), None):
                raise UsageError(f"{name} is a continuous series. Here, name its feed, {owner}.")
            known = f" It has: {', '.join(self.feeds) or 'none'}."
            raise UsageError(f"{self.file} has no feed {name!r}.{suggestion(name, self.feeds) or known}")
        return self.feeds[name]

    def followers(self, actions: Feed) -> list[Feed]:
        """The feeds that take their splits and dividends from this one."""
        return [feed for feed in self.feeds.values() if feed.actions == actions.name]

    def select(self, names: Iterable[str] | None) -> list[Feed]:
        """The named feeds, or all of them when none is named."""
        return [self.feed(name) for name in dict.fromkeys(names or self.feeds)]
