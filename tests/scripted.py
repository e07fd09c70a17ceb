"""A user's own provider, as `provider = "tests.scripted:Scripted"`, that does what a JSON file says.

It has a flat bar for every slot around the clock. `script.json`, beside the settings, may hold:
  lacks:      [symbol, from, to, asks] - left out of that many answers; null for all of them
  fails:      [symbol, from, to, asks] - asking for any of it fails, that many times
  causes:     by symbol, what such a failure says
  close:      the price of every bar
  attributes: the instrument's
  held:       its constructor waits for as long as this is true
"""

import json
import time

import numpy as np
import pyarrow as pa

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import DAY, format_time
from resources.providers.base import Answer, Instrument, Provider
from tests.project import ns

NAME = "tests.scripted:Scripted"


def script(project, **what):
    project.write("script.new", json.dumps(what)).replace(project.folder / "script.json")


def asked(project):
    """(symbol, day) of every day that was asked for, in order."""
    log = project.folder / "asked.log"
    return [tuple(line.split()) for line in log.read_text().splitlines()] if log.exists() else []


class Scripted(Provider):
    def __init__(self, feed, context):
        super().__init__(feed, context)
        while self._script().get("held"):
            time.sleep(0.05)

    def _script(self):
        file = self.context.folder / "script.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def instrument(self, symbol):
        return Instrument(self._script().get("attributes", {}))

    def fetch(self, symbol, span):
        plan, log = self._script(), self.context.folder / "asked.log"
        before = log.read_text() if log.exists() else ""
        for start in range(span.start - span.start % DAY, span.end, DAY):
            day, line = Span(start, start + DAY).within(span), f"{symbol} {format_time(start)[:10]}\n"
            with log.open("a") as file:
                file.write(line)
            lacks, fails = (
                [
                    Span(ns(first), ns(end))
                    for name, first, end, asks in plan.get(kind, [])
                    if name == symbol and (asks is None or before.count(line) < asks)
                ]
                for kind in ("lacks", "fails")
            )
            if any(not failing.within(day).empty for failing in fails):
                raise ProviderError(plan.get("causes", {}).get(symbol, "the vendor answered 500"))
            opens = np.arange(start, start + DAY, self.feed.step)
            for hole in lacks:
                opens = opens[(opens < hole.start) | (opens >= hole.end)]
            price = pa.repeat(str(plan.get("close", 100)), len(opens))
            bars = {"open_time": opens, **dict.fromkeys(("open", "high", "low", "close", "volume"), price)}
            yield Answer(day, [pa.table(bars)], complete=True)
