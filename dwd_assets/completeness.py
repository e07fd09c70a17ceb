"""Which days of a fact are complete: over, complete in each of its feeds, and merged. Pure."""

from collections import defaultdict
from collections.abc import Mapping

from dwd_assets.mappings import Fact
from resources.coverage.verdicts import COMPLETENESS, PRUNED, UNFINISHED, Days, DayState, LedgerDays, Verdict


def lacking_feeds(feeds: Mapping[str, LedgerDays]) -> dict[int, list[str]]:
    """By day. A feed that has yet to load a day does not lack it."""
    lacking = defaultdict(list)
    for name, feed in feeds.items():
        for day in _days(feed, DayState.FAILING) - feed.waiting:
            lacking[day].append(name)
    return dict(lacking)


def fact_days(fact: Fact, feeds: Mapping[str, LedgerDays], unmerged: Days) -> LedgerDays:
    ledgers = feeds.values()
    waiting = unmerged.union(*(feed.waiting for feed in ledgers))
    verdicts: dict[int, Verdict] = {}
    if not fact.outlives_source:
        verdicts |= {day: PRUNED for feed in ledgers for day in _days(feed, DayState.PRUNED)}
    unfinished = waiting.union(*(_days(feed, DayState.UNFINISHED) for feed in ledgers))
    verdicts |= dict.fromkeys(unfinished, UNFINISHED)
    verdicts |= {day: Verdict.of(DayState.FAILING, names) for day, names in lacking_feeds(feeds).items()}
    changes: dict[int, int] = {}
    for feed in ledgers:
        changes |= {day: commit for day, commit in feed.changes.items() if commit > changes.get(day, 0)}
    return LedgerDays(
        covered=Days().union(*(feed.covered for feed in ledgers)),
        waiting=waiting,
        pressing=Days().union(*(feed.pressing for feed in ledgers)),
        changes=changes,
        verdicts={COMPLETENESS: verdicts},
    )


def _days(feed: LedgerDays, state: DayState) -> Days:
    return feed.covered.intersection(
        day for day, verdict in feed.verdicts[COMPLETENESS].items() if verdict.state is state
    )
