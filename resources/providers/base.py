"""The provider interface: instrument data, and records with what each answer proves about coverage.

A provider only fetches. Clipping to the range, dropping unfinished bars, deduplication, the ledger and
retries across runs are done for it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field

from resources.core.errors import ProviderError
from resources.core.intervals import Span, Spans, union
from resources.core.times import MINUTE
from resources.core.wording import listing
from resources.kinds import Kind
from resources.settings.model import Feed, Prices
from resources.settings.values import BaseUrl, StreamUrl

if TYPE_CHECKING:  # reading the settings imports providers, and must stay quick
    import psycopg
    import pyarrow as pa

    from resources.providers.stream import Stream

F = TypeVar("F", bound=Feed)


class CustomFeed(Feed):
    """A feed of a user's own provider."""

    base_url: BaseUrl | None = None
    stream_url: StreamUrl | None = None
    options: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Instrument:
    """What a provider knows of a symbol. The listing times are positive evidence: leave them out if unsure.

    `tick_size`, `lot_size` and `status` among the attributes become columns of `dwd.dim_instrument`.
    """

    attributes: Mapping[str, str] = field(default_factory=dict)
    listed_from: int | None = None
    listed_until: int | None = None
    pauses: Spans = ()  # between a delisting and a new listing under the same symbol
    filler: bool = False  # any records that it gives for time outside the listing are made up, and left out


class Sourced(NamedTuple):
    """Records from one of several sources that overlap. Where they disagree, the highest `rank` wins."""

    records: pa.Table | pa.RecordBatch
    source: str
    rank: int = 0
    dense_ids: bool = False
    tier: int | None = None  # sources of one tier were given no order by the user, so they must agree
    span: Span = Span(0, 0)  # of all that this source has for the symbol
    rows: int = 0
    # Many small sources may travel as one. Its records are then so many of each of these, in turn.
    members: tuple[tuple[Sourced, int], ...] = ()


class Spanned(NamedTuple):
    """What a feed's files say by their silence about a record."""

    # Each file's time and count of records. A stored record in that time that none of them has is gone,
    stretches: tuple[tuple[Span, int], ...] = ()
    trimmed: Spans = ()  # unless it may be one that a file had before it was shortened,
    deleted: Spans = ()  # or that of a file which is gone and was not replaced

    def joined(self, other: Spanned) -> Spanned:
        stretches = tuple(dict.fromkeys([*self.stretches, *other.stretches]))
        return Spanned(stretches, union(self.trimmed, other.trimmed), union(self.deleted, other.deleted))


NOTHING_SPANNED = Spanned()


@dataclass(frozen=True)
class Answer:
    """All that a provider has for `span`, and what that proves."""

    span: Span
    # Tables in the columns of the feed's kind, in the source's order. It may be a generator: if
    # that raises, this answer's days fail and the provider is asked for its next answer.
    records: Iterable[pa.Table | pa.RecordBatch | Sourced] = ()
    # The file or request, for tracing a row back. Never put a secret in it.
    source: str = ""
    # The provider vouches that it left nothing out, so silence means that nothing traded.
    # A bar that a dense feed lacks is a gap all the same.
    complete: bool = False
    # Trade ids run on by one, so a jump is lost trades.
    dense_ids: bool = False
    # Positive evidence of why the span is empty.
    absent: Literal["not_listed", "beyond_history"] | None = None
    # Time that the provider knows it did not record. It stays a gap, though its day has other ticks.
    lacking: Spans = ()
    # This span failed, though later ones may not.
    error: ProviderError | None = None
    # Only files restate what they gave before.
    spanned: Spanned = NOTHING_SPANNED
    # The interval at which the venue now settles funding, so that a longer one is not taken for a delay.
    interval: int = 0


@dataclass(frozen=True)
class Defaults:
    """A provider's values for the settings of the same names."""

    delay: int = 15 * MINUTE
    sparse: bool = False
    recheck: int = 0
    refresh: int = 15 * MINUTE


@dataclass(frozen=True)
class RuleResult:
    """Of one rule of the conformance suite."""

    rule: str
    problem: str | None = None


@dataclass(frozen=True)
class ProviderContext:
    folder: Path  # of the settings file
    scratch: Path  # for caches; anything in it may be deleted between runs
    # Opens an autocommit connection to the product's database, for state that all runs share.
    connect: Callable[[], AbstractContextManager[psycopg.Connection[Any]]]
    now: Callable[[], int]
    shares_limits: bool = True  # false for a dry run's few requests, which must not need the database
    shared: Path | None = None  # like `scratch`, for all of the project's feeds


class Provider(ABC, Generic[F]):
    """One feed's source. An instance lives for one run, and is used by one thread at a time."""

    kinds: ClassVar[tuple[Kind, ...]] = tuple(Kind)  # whose history `fetch` gives
    streamed_kinds: ClassVar[tuple[Kind, ...]] = ()  # that `stream` gives
    all_series: ClassVar[bool] = True  # whether it may be asked for mark, index and premium candles
    feed_model: ClassVar[type[Feed]] = CustomFeed  # the settings that it takes
    prices: ClassVar[Prices | None] = None  # what it has done to its prices and dividends, if that is fixed

    def __init__(self, feed: F, context: ProviderContext) -> None:
        self.feed = feed
        self.context = context

    @abstractmethod
    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        """Answers for consecutive parts of `span`, oldest first. Time that none covers had no data.

        Raise `ProviderError` on a failure: the whole days answered before it are kept.
        """

    def fetch_again(self, symbol: str, span: Span) -> Iterator[Answer]:
        """For time of which some is stored, where it may be worth comparing the vendor's sources."""
        return self.fetch(symbol, span)

    def stream(self) -> Stream:
        """For a feed with `live = true`."""
        raise NotImplementedError

    def restated(self) -> Span:
        """The time that the vendor restates after a split or a dividend.

        What is stored of it is asked for again with every load, so that it stays on one basis.
        """
        return Span(0, 0)

    def reading_ahead(self, symbols: Collection[str], span: Span) -> AbstractContextManager[object]:
        """Entered around the fetches of these symbols within `span`, so that they can share some work."""
        return nullcontext()

    def instrument(self, symbol: str) -> Instrument:
        return Instrument()

    def instrument_since(self, symbol: str, since: int) -> Instrument:
        """It need be right only about the time from `since` on, which may save requests."""
        return self.instrument(symbol)

    def catalog(self) -> Mapping[str, Instrument]:
        """Every symbol that the vendor has ever listed, for patterns. Raise rather than give only some.

        Each has what is known without asking about it. Its status and times must change if it is relisted.
        """
        raise NotImplementedError

    def rows_per_day(self, symbol: str) -> int | None:
        """A rough count for one symbol's ticks, to size a backfill. It must not contact the vendor."""
        return None

    def close(self) -> None:
        """Release connections and files."""

    @classmethod
    def defaults(cls, feed: F) -> Defaults:
        return Defaults()

    @classmethod
    def check_settings(cls, feed: F) -> Iterator[tuple[str, str]]:
        """Each mistake, as the setting's key and a sentence. It must not contact the vendor."""
        yield from cls._check_kind(feed)
        if not feed.symbols:
            yield "symbols", 'name at least one, like symbols = ["BTCUSDT"].'
        if feed.patterns and cls.catalog is Provider.catalog:
            yield (
                "symbols",
                f"{feed.patterns[0]!r} is a pattern, and {feed.provider} cannot list its symbols.",
            )
        if feed.series != "trades" and not cls.all_series:
            yield "series", f"{feed.provider} has no {feed.series} candles."
        if cls.prices and feed.prices not in (None, cls.prices):
            yield "prices", f'those of {feed.provider} are always "{cls.prices}". Remove it.'

    @classmethod
    def _check_kind(cls, feed: F) -> Iterator[tuple[str, str]]:
        if feed.kind not in (*cls.kinds, *cls.streamed_kinds):
            yield "kind", f"{feed.provider} has {listing(cls.kinds or cls.streamed_kinds)}, not {feed.kind}."
        elif feed.live and (feed.kind not in cls.streamed_kinds or feed.series != "trades"):
            what = feed.kind if feed.series == "trades" else f"{feed.series} candles"
            yield "live", f"{feed.provider} has no stream of {what}. Remove it."
        elif feed.kind not in cls.kinds and not (feed.live or feed.end):
            yield "kind", f"{feed.provider} has {feed.kind} only as a stream. Add live = true."

    @classmethod
    def with_defaults(cls, feed: F) -> F:
        usual = vars(cls.defaults(feed)) | {"prices": cls.prices, "only_recorded": feed.kind not in cls.kinds}
        return feed.model_copy(update={key: usual[key] for key in usual.keys() - feed.model_fields_set})
