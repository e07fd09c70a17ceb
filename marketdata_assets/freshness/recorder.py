"""How a live feed's recorder is doing, by the report that its loader leaves after each batch."""

from typing import NamedTuple

from resources.core.times import MILLISECOND, SECOND, format_time
from resources.settings.model import Feed

_PATIENCE = 20 * SECOND  # beyond `commit_every`
# A message takes time to come, but never comes before it was sent.
_USUAL_LATENCY = range(-500 * MILLISECOND, 2 * SECOND)


class Report(NamedTuple):
    at: int = 0
    loaded_until: int = 0  # when the recorder wrote the last block that is stored
    stopped: bool = False  # on purpose
    trouble: str = ""
    latency: int | None = None  # the least of late, from the venue's clock to ours

    def is_up(self, feed: Feed, now: int) -> bool:
        return not self.stopped and now - self.at <= _PATIENCE + feed.commit_every

    def problem(self, feed: Feed, now: int) -> str | None:
        if self.stopped or not self.at:
            return None
        if not self.is_up(feed, now):
            return (
                f"Its recorder is down: it has not been heard from since {_second(self.at)}. "
                "Start `marketdata up` or `marketdata record`."
            )
        if self.trouble:
            return f"Its recorder is in trouble: {self.trouble}."
        if self.at - self.loaded_until > _PATIENCE + feed.commit_every:
            return (
                f"Its recorder is behind: what is stored had arrived by {_second(self.loaded_until)}. "
                "The disk may be full, or the machine too busy."
            )
        return None

    def clock_problem(self, feed: Feed, now: int) -> str | None:
        if not self.is_up(feed, now) or self.latency is None or self.latency in _USUAL_LATENCY:
            return None
        how = (
            "behind the venue's"
            if self.latency < 0
            else "ahead of the venue's, or its messages come that late"
        )
        return (
            f"The recorder's clock is {abs(self.latency) / SECOND:,.1f} s {how}. "
            "Arrival times are off by as much. Set the clock by NTP."
        )

    def gauges(self, feed: Feed, now: int) -> dict[str, float]:
        if not feed.live:
            return {}
        lag = {"recorder_lag_seconds": (now - self.loaded_until) // SECOND} if self.at else {}
        offset = (
            {} if self.latency is None else {"recorder_clock_offset_seconds": round(self.latency / SECOND, 3)}
        )
        return {"recorder_up": int(self.is_up(feed, now) and not self.trouble), **lag, **offset}

    def notice(self, feed: Feed, now: int) -> str | None:
        """What is worth knowing, and is no error."""
        if feed.live and (self.stopped or not self.at):
            return "Nothing records it now. `marketdata up` or `marketdata record` does."
        return self.clock_problem(feed, now)


def _second(time: int) -> str:
    return format_time(time - time % SECOND)
