"""The `simulated` provider. Its data is NOT REAL: it is made from a seed, for the demo and for tests."""

from collections.abc import Iterator

from resources.core.intervals import Span
from resources.core.times import MINUTE
from resources.kinds import Kind
from resources.providers.base import Answer, Defaults, Instrument, Provider
from resources.settings.model import Feed

TICKS_PER_MINUTE = 4
FAULTS = ("dropped_stretch", "revised_bar", "missing_day", "transient_error", "outage", "late_tail")


class SimulatedProvider(Provider):
    """`options` may hold a `seed`, and a list of `faults` for it to suffer in the feed's first days."""

    @classmethod
    def defaults(cls, feed: Feed) -> Defaults:
        return Defaults(delay=MINUTE, sparse=bool(feed.step % MINUTE))

    @classmethod
    def check_settings(cls, feed: Feed) -> Iterator[tuple[str, str]]:
        yield from super().check_settings(feed)
        faults = feed.options.get("faults", [])
        if (
            set(feed.options) - {"seed", "faults"}
            or not isinstance(faults, list)
            or any(f not in FAULTS for f in faults)
        ):
            yield "options", f"simulated takes a seed, and faults from this list: {', '.join(FAULTS)}."

    def instrument(self, symbol: str) -> Instrument:
        return Instrument({"tick_size": "0.01", "lot_size": "0.001", "status": "SIMULATED"})

    def rows_per_day(self, symbol: str) -> int | None:
        return None if self.feed.kind is Kind.CANDLES else TICKS_PER_MINUTE * 1440

    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        from resources.providers.simulated.market import answers, with_faults

        sound = answers(self.feed, symbol, span)
        return (
            with_faults(sound, self.feed, self.context, symbol) if self.feed.options.get("faults") else sound
        )
