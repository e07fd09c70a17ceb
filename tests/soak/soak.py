"""`make soak`: rounds of seeded faults, in seasons of ten that each have a project of their own.

A season's seed chooses its market. One season in ten strikes the whole of `up`, and the others single
commands. Half have their lake on S3.
"""

import argparse
import os
import re
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from marketdata_assets.api import IncompleteDataWarning
from tests.project import clear_environment
from tests.s3 import server
from tests.soak.commands import CommandSeason
from tests.soak.markets.book import OrderBook
from tests.soak.markets.futures import Futures
from tests.soak.markets.shares import Shares
from tests.soak.markets.ticks import Ticks, Today
from tests.soak.services import UpSeason

ROUNDS_A_SEASON = 10
MARKETS = [Ticks, Shares, OrderBook, Today, Futures, Shares, OrderBook]  # seven, so each meets `up` and S3


def strikes_up(seed):
    return seed % 10 == 5


def play_season(s3, seed, rounds):
    """Gives each round's events, or None if it failed. After a failure the rest get a new project."""
    kind, s3 = UpSeason if strikes_up(seed) else CommandSeason, s3 if (seed + seed // 10) % 2 else None
    market, results = MARKETS[seed % len(MARKETS)], []
    if kind is UpSeason and market is Today:  # only a fork can be told that a day is not over
        market = Ticks
    while len(results) < rounds:
        with kind(f"{seed}/{len(results)}", market, s3) as season:
            try:
                season.set_up()
                while len(results) < rounds:
                    season.play()
                    if len(results) == rounds - 1:
                        season.assert_the_doctor_is_content()
                    report(seed, len(results), season, "passed")
                    results.append(season.events)
            except Exception:
                report(seed, len(results), season, "FAILED", traceback.format_exc(), *season.logs())
                results.append(None)
    return results


def report(seed, number, season, verdict, *details):
    where = f"seed {seed} round {number} ({season.market_type.__name__}, {'S3' if season.s3 else 'local'})"
    print(
        "\n".join([f"{time.strftime('%T')} {where} {verdict}: {'; '.join(season.events)}", *details]),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1, help="of the first season; the next ones count on")
    parser.add_argument("--at-once", type=int, default=4)
    given = parser.parse_args()
    if server.ABSENT:
        parser.error(f"{server.ABSENT}, and the rounds on S3 need it.")
    clear_environment()
    warnings.simplefilter("ignore", IncompleteDataWarning)
    sizes = [min(ROUNDS_A_SEASON, given.rounds - done) for done in range(0, given.rounds, ROUNDS_A_SEASON)]
    seeds = range(given.seed, given.seed + len(sizes))
    with server.swift() as s3, ThreadPoolExecutor(given.at_once) as pool:
        os.environ.update(s3.variables)
        longest_first = sorted(zip(seeds, sizes, strict=True), key=lambda each: not strikes_up(each[0]))
        seasons = pool.map(lambda each: play_season(s3, *each), longest_first)
        passed = [events for season in seasons for events in season if events]
    counts = Counter(re.sub(r", at .*", "", event) for events in passed for event in events)
    print(*(f"{count:5} {event}" for event, count in counts.most_common()), sep="\n")
    print(
        f"Rounds of the seeds {seeds[0]} to {seeds[-1]}: {len(passed)} passed, {given.rounds - len(passed)} failed"
    )
    return len(passed) != given.rounds


if __name__ == "__main__":
    sys.exit(main())
