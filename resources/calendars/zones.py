"""Wall-clock times and instants. A zone may be another's clock moved by some hours: `America/New_York+7h`."""

import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from resources.core.times import HOUR

Ints: TypeAlias = NDArray[np.int64]

NEVER = np.iinfo(np.int64).min


def split_zone(zone: str) -> tuple[str, int]:
    """The zone's name, and the hours that the clock is ahead of it."""
    found = re.fullmatch(r"(.+?) ?([-+]1?\d) ?h", zone, re.IGNORECASE)
    return (found[1], int(found[2])) if found else (zone, 0)


def to_utc(wall: Ints, zone: str, *, summer: bool = True, skipped: str = "shift_forward") -> Ints:
    """By default a repeated time is its first, and a skipped one is the next that exists."""
    name, ahead = split_zone(zone)
    wall = wall - ahead * HOUR
    if name == "UTC":
        return wall
    import pandas as pd  # which a 24/7 feed never needs

    naive: Any = pd.DatetimeIndex(wall.view("datetime64[ns]"))
    return naive.tz_localize(name, ambiguous=np.full(len(wall), summer), nonexistent=skipped).asi8


def both_instants(wall: Ints, zone: str) -> tuple[Ints, Ints]:
    """The earlier and the later, which differ in a repeated hour. A skipped time is `NEVER`."""
    one, other = (to_utc(wall, zone, summer=summer, skipped="NaT") for summer in (True, False))
    return np.minimum(one, other), np.maximum(one, other)


def to_wall(instants: Ints, zone: str) -> Ints:
    import pandas as pd

    name, ahead = split_zone(zone)
    aware: Any = pd.DatetimeIndex(instants.view("datetime64[ns]"), tz="UTC")
    return aware.tz_convert(name).tz_localize(None).asi8 + ahead * HOUR
