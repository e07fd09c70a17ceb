"""Records that an earlier release stored. Each symbol's are brought up to date once, before its next load."""

from marketdata_assets.ingest.amend.amendments import record_review, stored_parts
from marketdata_assets.ingest.commit.committer import Committer
from marketdata_assets.ingest.fetch.request import Fetcher
from marketdata_assets.upgrade.old_faults import has_conditions, old_faults, round_lots
from marketdata_assets.upgrade.old_files import bring_files_up_to_date
from marketdata_assets.upgrade.second_clocks import add_second_clocks
from resources.coverage.state import Coverage
from resources.kinds import Kind
from resources.suspects.rollups import by_minute


def upgrade_records(committer: Committer, fetcher: Fetcher, symbol: str, state: Coverage) -> None:
    """Call it before the symbol is judged by the present rules. Until it has been, this starts again."""
    feed = committer.feed
    by_0_1, by_0_2 = not state.rules, state.rules.startswith(("1 ", "outdated"))
    short_bars = feed.on_grid and by_minute(feed)
    # 0.1 kept no minutes, and those of 0.2 took no notice of sale conditions, or of the flaws of short bars.
    if by_0_1 or (by_0_2 and (short_bars or has_conditions(committer))):
        for part in stored_parts(committer, state):
            if by_0_1 and feed.from_files and feed.kind.spec.clocks:
                add_second_clocks(committer, fetcher, symbol, part)
            with committer.transaction([symbol]) as transaction:
                transaction.reviewer(symbol).recount(part)
    if by_0_1:
        record_review(committer, symbol, old_faults(committer, symbol, state))
    if (feed.provider, feed.kind) == ("alpaca", Kind.QUOTES) and (by_0_1 or by_0_2):
        record_review(committer, symbol, round_lots(committer, state))
    if feed.from_files and (by_0_1 or by_0_2):
        bring_files_up_to_date(committer, symbol, state)
