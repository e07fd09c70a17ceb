"""Random trades and quotes of three symbols over three days, with two clocks and many ties."""

from typing import NamedTuple

from marketdata_assets.api import connect
from resources.core.times import DAY, MINUTE, SECOND, format_time
from tests.builders import feed
from tests.project import ns
from tests.small_files import load, put

START = ns("2024-01-01")
SPAN = "2024-01-01", "2024-01-04"


class Tick(NamedTuple):
    symbol: str
    venue: int
    arrival: int
    price: int
    size: int

    def at(self, clock):
        return self.venue if clock == "exchange" else max(self.venue, self.arrival)


def random_ticks(chance, count=25):
    """In the venue's order. They crowd around each noon and midnight, and a few arrive before they happen."""
    ticks = []
    for symbol in "ABC":
        for moment in (START + DAY // 2 * half for half in range(1, 6)):
            for _ in range(count):
                venue = moment + chance.randint(-12, 12) * 10 * SECOND
                arrival = venue + chance.choice([-10, 0, 10, 10, 20, 60]) * SECOND
                ticks.append(Tick(symbol, venue, arrival, chance.randint(1000, 1020), chance.randint(1, 9)))
        ticks.append(Tick(symbol, START + MINUTE, START + MINUTE, 1000, 1))
    return sorted(ticks, key=lambda tick: tick.venue)


def loaded(project, trades, quotes, store="postgres", prefix="", **settings):
    """As the feeds `t` and `q`. A quote's bid is its price, and its ask is two above."""

    def times(tick):
        return f"{tick.symbol},{format_time(tick.venue)},{format_time(tick.arrival)},{tick.price}"

    rows = (f"{times(tick)},{tick.size}" for tick in trades)
    put(project, f"{prefix}t.csv", "symbol,executed_at,received_at,price,size", *rows)
    rows = (f"{times(tick)},{tick.price + 2},{tick.size},1" for tick in quotes)
    put(project, f"{prefix}q.csv", "symbol,quoted_at,received_at,bid,ask,bid_size,ask_size", *rows)
    shared = {"symbols": None, "start": SPAN[0], "end": "2024-01-03", "max_silence": "off", "store": store}
    kinds = {f"{prefix}t": "trades", f"{prefix}q": "quotes"}
    tables = (feed(name, kind=kind, path=f"{name}.csv", **shared | settings) for name, kind in kinds.items())
    project.configure((project.file.read_text() if prefix else "") + "".join(tables))
    load(project, *kinds)
    return connect(project.file)
