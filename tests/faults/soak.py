"""`make soak`: many rounds of `season`, a few seasons at a time."""

import argparse
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.faults.season import Season
from tests.project import clear_environment

ROUNDS_A_SEASON = 20


def play_season(seed, rounds):
    befell = []
    try:
        with Season(seed, rounds) as season:
            for number in range(rounds):
                began = time.monotonic()
                befell.append(season.play(number))
                print(
                    f"seed {seed} round {number}: {', '.join(befell[-1])} ({time.monotonic() - began:.0f} s)",
                    flush=True,
                )
            season.assert_the_ledger_counts_the_rows()
    except Exception:
        print(f"seed {seed} round {len(befell)} FAILED\n{traceback.format_exc()}", flush=True)
        del befell[rounds - 1 :]
    return befell


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="of the first season; the next ones count on")
    parser.add_argument("--at-once", type=int, default=5)
    given = parser.parse_args()
    clear_environment()
    sizes = [min(ROUNDS_A_SEASON, given.rounds - done) for done in range(0, given.rounds, ROUNDS_A_SEASON)]
    with ProcessPoolExecutor(given.at_once) as pool:
        seeds = range(given.seed, given.seed + len(sizes))
        passed = [events for season in pool.map(play_season, seeds, sizes) for events in season]
    print(dict(Counter(event for events in passed for event in events)))
    print(f"{len(passed)} passed, {given.rounds - len(passed)} failed")
    return len(passed) != given.rounds


if __name__ == "__main__":
    sys.exit(main())
