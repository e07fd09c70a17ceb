"""Telling a venue's stamp that is wrong from a recorder's clock that is behind."""

import numpy as np
import pandas as pd

from resources.calendars.calendar import Ints
from resources.core.times import DAY, SECOND

_MARGIN, _REMEMBERED = 10 * SECOND, 20


class Stamps:
    """A stamp that is believed moves coverage on to its time, so one from the future would hide a loss."""

    def __init__(self) -> None:
        self._leads = np.empty(0, np.int64)

    def are_too_early(self, stamps: Ints, arrivals: Ints) -> np.ndarray:
        """Which of the next messages came long before their stamp, and far more so than those before them."""
        new = stamps - arrivals
        leads = np.append(self._leads, new)
        self._leads = leads[-_REMEMBERED:]
        if not (early := new > _MARGIN).any():
            return early
        usual = pd.Series(leads).rolling(_REMEMBERED, min_periods=1).quantile(0.8, "lower").shift()
        unusual = new > usual.to_numpy()[-len(new) :] + _MARGIN
        # One that all later stamps follow is no mistake, but the clock that has stepped.
        earliest_after = np.append(np.minimum.accumulate(stamps[::-1])[-2::-1], 0)
        unfollowed = stamps > earliest_after + _MARGIN
        return (new > DAY) | (early & unusual & unfollowed)
