"""The continuous series that go with a feed of futures' contracts."""

from collections import defaultdict

from marketdata_assets.onboarding.add.job import Job
from marketdata_assets.onboarding.add.profile import symbols_in
from marketdata_assets.onboarding.add.proposal import Proposal
from resources.core.times import DAY, day_from_number
from resources.futures.contracts import OVER_AFTER, spelled


def add_continuous(job: Job, bars: Proposal) -> None:
    """One for each root that has two contracts or more."""
    rolls = [name for name in ("volume", "open_interest") if all(name in f.match.fields for f in bars.files)]
    if not (rolls and (by_root := _contracts_by_root(bars))):
        return
    job.taken.update(*(feed.continuous for feed in job.settings.feeds.values()))
    for root, symbols in sorted(by_root.items()):
        bars.continuous[job.free_name(root)] = {"root": root, "roll": rolls[0]}
        bars.loose = sorted(set(bars.loose) - symbols)
    if "contracts" not in bars.settings:
        bars.notes.append(
            'Nothing says when its contracts expire. Name a file of their dates with contracts = "FILE", '
            "so that each series rolls before first notice, and plans have the multipliers."
        )


def _contracts_by_root(bars: Proposal) -> dict[str, set[str]]:
    """Only if most symbols are contracts, none of which trades long after its month."""
    found, symbols = defaultdict(set), symbols_in(bars.files)
    for file in bars.files:
        for symbol, (_, last) in file.spans.items():
            contract = spelled(symbol, day := day_from_number(last // DAY))
            if contract and day < contract.month + OVER_AFTER and file.kind.spec.on_grid:
                found[contract.root].add(symbol)
    if sum(map(len, found.values())) * 2 <= len(symbols):
        return {}
    return {root: its for root, its in found.items() if len(its) > 1}
