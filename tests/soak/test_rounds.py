"""Two rounds of the kind that `make soak` plays by the hundred."""

import pytest

from tests.soak.commands import CommandSeason
from tests.soak.markets.ticks import Ticks


@pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning")
def test_a_command_that_is_killed_or_cut_off_is_put_right_by_running_it_again():
    with CommandSeason(0, Ticks) as season:
        season.set_up()
        for fault in ("kill", "cut_connections"):
            season.play([fault])
            assert fault in season.events
