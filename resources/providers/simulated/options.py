"""The settings of a simulated feed."""

from typing import Any, Literal

from resources.settings.model import Feed
from resources.settings.values import Section

TICKS_PER_MINUTE = 4
Fault = Literal["dropped_stretch", "revised_bar", "missing_day", "transient_error", "outage", "late_tail"]


class Simulation(Section):
    seed: Any = 0
    faults: tuple[Fault, ...] = ()  # to suffer in the feed's first days


class SimulatedFeed(Feed):
    options: Simulation = Simulation()
