"""A host's rate budget and its `Retry-After` deadline, which all runs share through the database.

A request costs seconds of the host's time: 0.5 where two a second are allowed. The unit is the same for every
provider, so feeds that reach one host through different providers share one budget. The clock is the
database's, so workers on several machines agree.
"""

from contextlib import ExitStack
from typing import NamedTuple

from resources.providers.base import ProviderContext

_BOOK = """
INSERT INTO marketdata.host_budgets AS budget (host, booked_until)
VALUES (%(host)s, clock_timestamp() + make_interval(secs => %(cost)s))
ON CONFLICT (host) DO UPDATE
SET booked_until = greatest(budget.booked_until, clock_timestamp()) + make_interval(secs => %(cost)s)
WHERE greatest(budget.blocked_until, budget.booked_until - make_interval(secs => %(burst)s))
    <= clock_timestamp()
RETURNING host
"""
_WAIT = """
SELECT extract(epoch FROM
    greatest(blocked_until, booked_until - make_interval(secs => %(burst)s)) - clock_timestamp())
FROM marketdata.host_budgets WHERE host = %(host)s
"""
_BLOCK = """
INSERT INTO marketdata.host_budgets AS budget (host, booked_until, blocked_until)
VALUES (%(host)s, clock_timestamp(), clock_timestamp() + make_interval(secs => %(seconds)s))
ON CONFLICT (host) DO UPDATE SET blocked_until = greatest(budget.blocked_until, excluded.blocked_until)
"""

# Vendors count by the minute. The steady rate and one burst stay under the limit together, in any minute.
_STEADY, _BURST = 0.6, 0.35
MINUTE_BURST = 60 * _BURST / _STEADY


def share_of_minute(weight: float, limit: float) -> float:
    """The cost of a request of `weight`, where `limit` is allowed a minute. It goes with `MINUTE_BURST`."""
    return 60 * weight / (limit * _STEADY)


class Allowance(NamedTuple):
    """A limit that some of a host's endpoints have to themselves."""

    name: str
    requests: int
    minutes: int


class HostBudgets:
    def __init__(self, context: ProviderContext) -> None:
        self._stack = ExitStack()
        self._connection = self._stack.enter_context(context.connect()) if context.shares_limits else None

    def book(self, host: str, cost: float, burst: float) -> float:
        """Zero if the request may go now, and is paid for. Otherwise the seconds until it is worth asking.

        The host may be booked up to `burst` seconds ahead.
        """
        values = {"host": host, "cost": float(cost), "burst": float(burst)}
        if not self._connection or self._connection.execute(_BOOK, values).fetchone():
            return 0
        row = self._connection.execute(_WAIT, values).fetchone()
        return max(float(row[0]) if row else 0, 0.001)

    def block(self, host: str, seconds: float) -> None:
        """No run sends the host anything for that long."""
        if self._connection:
            self._connection.execute(_BLOCK, {"host": host, "seconds": float(seconds)})

    def close(self) -> None:
        self._stack.close()
