"""The `simulated` provider. Its data is NOT REAL: it is made from a seed, for the demo and for tests."""

from collections.abc import Iterator

from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.providers.base import Answer, Defaults, Instrument, Provider
from resources.providers.simulated.options import TICKS_PER_MINUTE, SimulatedFeed


class SimulatedProvider(Provider[SimulatedFeed]):
    feed_model = SimulatedFeed
    kinds = (Kind.CANDLES, Kind.TRADES, Kind.QUOTES)

    @classmethod
    def defaults(cls, feed: SimulatedFeed) -> Defaults:
        return Defaults(delay=MINUTE, sparse=bool(feed.step % MINUTE))

    def instrument(self, symbol: str) -> Instrument:
        currencies = {"base_asset": symbol.removeprefix("SIM-"), "quote_asset": "USD"}
        return Instrument({"tick_size": "0.01", "lot_size": "0.001", "status": "SIMULATED", **currencies})

    def rows_per_day(self, symbol: str) -> int | None:
        return None if self.feed.kind is Kind.CANDLES else TICKS_PER_MINUTE * 1440

    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        from resources.providers.simulated.history import answers, with_faults

        sound = answers(self.feed, symbol, span)
        return with_faults(sound, self.feed, self.context, symbol) if self.feed.options.faults else sound
