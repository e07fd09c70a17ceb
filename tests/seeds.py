"""Seeded tests take a few seeds from 0 in `make test`. `make soak` gives them many more, from its own seed."""

import os

import pytest

FIRST = int(os.environ.get("SOAK_SEED", 0))
TIMES = int(os.environ.get("SOAK_TIMES", 1))


def seeds(usual, most=None):
    """Gives the test its `seed`. `most` is for one that takes minutes."""
    count = min(usual * TIMES, most or usual * TIMES)
    chosen = range(FIRST, FIRST + count)
    return lambda test: pytest.mark.seeded(pytest.mark.parametrize("seed", chosen)(test))
