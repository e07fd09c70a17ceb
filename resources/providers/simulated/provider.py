"""The `simulated` provider. Its data is NOT REAL: it is made from a seed, for the demo and for tests."""

from collections.abc import Iterator

from resources.calendars.calendar import feed_calendar
from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.providers.base import Answer, Defaults, Instrument, Provider
from resources.providers.simulated.options import TICKS_PER_MINUTE, SimulatedFeed
from resources.providers.simulated.shares import listed_until
from resources.providers.stream import Stream


class SimulatedProvider(Provider[SimulatedFeed]):
    kinds = (Kind.CANDLES, Kind.TRADES, Kind.QUOTES, Kind.ACTIONS)
    streamed_kinds = (Kind.TRADES,)
    feed_model = SimulatedFeed
    all_series = False

    @classmethod
    def defaults(cls, feed: SimulatedFeed) -> Defaults:
        return Defaults(delay=MINUTE, sparse=bool(feed.step % MINUTE))

    def instrument(self, symbol: str) -> Instrument:
        until = listed_until(self.feed, feed_calendar(self.feed), symbol)
        currencies = {"base_asset": symbol.removeprefix("SIM-"), "quote_asset": "USD"}
        return Instrument(
            {"tick_size": "0.01", "lot_size": "0.001", "status": "SIMULATED", **currencies}, None, until
        )

    def stream(self) -> Stream:
        from resources.providers.simulated.stream import SimulatedStream

        return SimulatedStream(self)

    def rows_per_day(self, symbol: str) -> int | None:
        return None if self.feed.kind.spec.revised else TICKS_PER_MINUTE * 1440

    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        from resources.providers.simulated.history import answers, with_faults

        sound = answers(self.feed, symbol, span)
        return with_faults(sound, self.feed, self.context, symbol) if self.feed.options.faults else sound
