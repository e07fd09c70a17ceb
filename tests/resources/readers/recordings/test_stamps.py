import numpy as np
import pytest

from resources.core.times import DAY, SECOND
from resources.readers.recordings.stamps import Stamps


@pytest.mark.parametrize(
    ("batches", "wrong"),
    [
        ([[0, 0, 120, 0]], [2]),
        ([[0, 0], [120], [0]], [2]),
        ([[0, 0, 120, 120, 0]], [2, 3]),
        ([[300, 300], [300], [420, 300]], [3]),
        ([[0] * 20, [60] * 9], []),
        ([[2 * DAY // SECOND]], [0]),
        ([[-600, -600, 0]], []),
    ],
    ids=[
        "among others",
        "alone",
        "two",
        "on a clock that is behind",
        "a clock that steps",
        "far",
        "catching up",
    ],
)
def test_which_stamps_are_wrong_by_their_seconds_ahead_of_arrival(batches, wrong):
    stamps, arrival = Stamps(), 1000 * DAY
    found = [
        stamps.are_too_early(np.array(each) * SECOND + arrival, np.full(len(each), arrival))
        for each in batches
    ]
    assert np.flatnonzero(np.concatenate(found)).tolist() == wrong
