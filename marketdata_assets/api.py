"""The one import for programs: reading history, replaying plans, and writing a provider.

Nothing here writes market data or imports Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from replay.errors import (
    ClockError,
    CursorError,
    DamagedPlanError,
    ExportError,
    ExportWarning,
    HistoryRemovedError,
    IncompleteDataWarning,
    IncompletePlanError,
    NewerPlanError,
    PlanError,
    PlanTooLargeError,
    SessionError,
)
from replay.history.arguments import Clock
from replay.plans.manifest import Manifest
from replay.plans.query import Timeline
from resources.core.errors import (
    CorruptRowError,
    DatabaseError,
    FileError,
    MarketdataError,
    ProviderError,
    SettingsError,
    TooManyDigitsError,
    UnknownBookError,
    UsageError,
)
from resources.core.intervals import Span
from resources.kinds import Kind
from resources.providers.base import Answer, Defaults, Instrument, Provider
from resources.providers.base import CustomFeed as Feed
from resources.providers.stream import Stream

if TYPE_CHECKING:
    from marketdata_assets.store import Store, connect
    from replay.following.follower import Late
    from replay.history.events import Delisted, Event, Listed, Retraction, Roll
    from replay.plans.exports.exporting import Export
    from replay.plans.plan import Plan, open_plan
    from replay.playback.clock import ReplayClock, Timer
    from replay.playback.session import Consumer, ReplaySession, ReplaySessionFactory, SessionState
    from replay.results.pages import HistoryReader, Page
    from resources.books.book import Book
    from resources.kinds.actions import Delisting, Dividend, Spinoff, Split
    from resources.kinds.book import BookUpdate
    from resources.kinds.candles import Candle
    from resources.kinds.funding import Funding, RateType
    from resources.kinds.open_interest import OpenInterest
    from resources.kinds.quotes import Quote
    from resources.kinds.trades import CountsFor, Side, Trade
    from resources.providers.conformance import check_conformance

# Imported on first use: every command imports a user's provider, and so this module, and must start quickly.
_HEAVY = {
    "replay.following.follower": ("Late",),
    "replay.playback.clock": ("ReplayClock", "Timer"),
    "replay.plans.exports.exporting": ("Export",),
    "replay.results.pages": ("HistoryReader", "Page"),
    "replay.plans.plan": ("Plan", "open_plan"),
    "replay.playback.session": ("Consumer", "ReplaySession", "ReplaySessionFactory", "SessionState"),
    "marketdata_assets.store": ("Store", "connect"),
    "replay.history.events": ("Delisted", "Event", "Listed", "Retraction", "Roll"),
    "resources.kinds.actions": ("Delisting", "Dividend", "Spinoff", "Split"),
    "resources.books.book": ("Book",),
    "resources.kinds.book": ("BookUpdate",),
    "resources.kinds.candles": ("Candle",),
    "resources.kinds.funding": ("Funding", "RateType"),
    "resources.kinds.open_interest": ("OpenInterest",),
    "resources.kinds.quotes": ("Quote",),
    "resources.providers.conformance": ("check_conformance",),
    "resources.kinds.trades": ("CountsFor", "Side", "Trade"),
}

__all__ = [
    "Answer",
    "Book",
    "BookUpdate",
    "Candle",
    "Clock",
    "ClockError",
    "Consumer",
    "CorruptRowError",
    "CountsFor",
    "CursorError",
    "DamagedPlanError",
    "DatabaseError",
    "Defaults",
    "Delisted",
    "Delisting",
    "Dividend",
    "Event",
    "Export",
    "ExportError",
    "ExportWarning",
    "Feed",
    "FileError",
    "Funding",
    "HistoryReader",
    "HistoryRemovedError",
    "IncompleteDataWarning",
    "IncompletePlanError",
    "Instrument",
    "Kind",
    "Late",
    "Listed",
    "Manifest",
    "MarketdataError",
    "NewerPlanError",
    "OpenInterest",
    "Page",
    "Plan",
    "PlanError",
    "PlanTooLargeError",
    "Provider",
    "ProviderError",
    "Quote",
    "RateType",
    "ReplayClock",
    "ReplaySession",
    "ReplaySessionFactory",
    "Retraction",
    "Roll",
    "SessionError",
    "SessionState",
    "SettingsError",
    "Side",
    "Span",
    "Spinoff",
    "Split",
    "Store",
    "Stream",
    "Timeline",
    "Timer",
    "TooManyDigitsError",
    "Trade",
    "UnknownBookError",
    "UsageError",
    "check_conformance",
    "connect",
    "open_plan",
]


def __getattr__(name: str) -> Any:
    for module, names in _HEAVY.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
