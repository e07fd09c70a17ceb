"""A feed as the UI shows it: what its days hold, the results of its three checks, and its overview."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import dagster as dg

from marketdata_assets.defs.advice import advice_metadata, day_advice, feed_advice
from marketdata_assets.freshness import heatmap_svg
from marketdata_assets.freshness.by_day import QUALITY, DayReport, day_reports, ledger_days
from marketdata_assets.freshness.decision import Decision, Status, as_line, gap_fields
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_feed_state, read_file_trouble, read_quiet
from resources.core.intervals import DayRange
from resources.core.times import DAY, MINUTE, day_number, format_duration, format_time
from resources.coverage.advice import Advice
from resources.coverage.findings import CONFLICT, DISPUTED, SILENCE, WITHDRAWN, Finding, faults, tally, totals
from resources.coverage.gaps import Gap
from resources.coverage.verdicts import COMPLETENESS, PRUNED, UNFINISHED, checksum
from resources.dagster.daily import completeness_spec
from resources.dagster.metadata import plain, table
from resources.dagster.names import Names
from resources.dagster.partitions import days_of
from resources.dagster.resource import ProjectResource
from resources.dagster.views import ROW_COUNT, View
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store import findings
from resources.store.backends import record_store
from resources.store.day_changes import read_day_changes, read_odd_days

FRESHNESS = "freshness"
_GAPS_SHOWN, _EXAMPLES_SHOWN = 100, 20
_NOT_FINAL = {UNFINISHED: " so far", PRUNED: ", pruned"}
ReadState = Callable[[Connection, Settings, Feed], FeedState]


def check_specs(key: dg.AssetKey, days: dg.PartitionsDefinition) -> list[dg.AssetCheckSpec]:
    odd = "For each day: odd values and repeats. The rows are kept, and nothing is held back for them."
    return [
        completeness_spec(
            key, days, "For each day: is all that the calendar expects there, and if not, why?"
        ),
        dg.AssetCheckSpec(
            FRESHNESS, asset=key, description="The whole feed's verdict, recorded whenever it changes."
        ),
        dg.AssetCheckSpec(QUALITY, asset=key, partitions_def=days, description=odd),
    ]


def _verdict(decision: Decision, error: str | None, gaps: list[Gap]) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "status": decision.status.value,
        "reason": decision.reason,
        "retry": decision.retry,
    }
    if decision.backfill:
        shown |= {"backfill_from": f"{decision.backfill.first}", "backfill_to": f"{decision.backfill.last}"}
    if error:
        shown["error"] = error
    if gaps:
        shown["gaps"] = table([gap_fields(gap) | {"note": gap.note} for gap in gaps[:_GAPS_SHOWN]])
    return shown


def _with_cause(advice: Advice | None, trouble: str | None) -> Advice | None:
    if advice and trouble and trouble not in advice.sentence:
        return advice._replace(sentence=f"{advice.sentence} {trouble}")
    return advice


@dataclass
class FeedView(View):
    state: FeedState
    names: Names
    file_trouble: str | None

    @classmethod
    def read(
        cls, connection: Connection, project: ProjectResource, feed: Feed, read: ReadState = read_feed_state
    ) -> "FeedView":
        changes = read_day_changes(connection, feed.name)  # first, so that no verdict is older than they are
        state, partitions = read(connection, project.settings, feed), project.partitions([feed])
        if feed.live:  # it commits all the time, and its day is materialized once in each `refresh`
            began = state.now - state.now % feed.refresh
            today = day_number(state.calendar.day_of(began))
            changes |= {day: min(at, began) for day, at in changes.items() if day >= today}
        odd = read_odd_days(connection, feed.name, state.symbols)
        trouble = read_file_trouble(connection, state)
        return cls(
            *(connection, project.names.ods(feed.name), partitions, (COMPLETENESS, QUALITY)),
            ledger_days(state, days_of(partitions), changes, odd, trouble),
            _fingerprint(state, trouble),
            *(state, project.names, trouble),
        )

    def describe(self, days: DayRange) -> Mapping[int, dict[str, Any]]:
        feed, span, described = self.state.feed, self.state.calendar.span_of(days.first, days.last), {}
        for day, held in record_store(self.connection, feed).held_by_day(span).items():
            times = {"first_time": format_time(held.first), "last_time": format_time(held.last)}
            described[day_number(day)] = {ROW_COUNT: held.rows} | ({} if feed.daily else times)
        return described

    def results(self, check: str, days: DayRange) -> Mapping[int, dg.AssetCheckResult]:
        return self._completeness(days) if check == COMPLETENESS else self._quality(days)

    def _completeness(self, days: DayRange) -> dict[int, dg.AssetCheckResult]:
        state, first, last, results = self.state, days.first, days.last, {}
        quiet = read_quiet(self.connection, state, state.calendar.span_of(first, last))
        repeats = findings.days_with_repeats(self.connection, state.feed.name, first, last)
        for number, report in enumerate(day_reports(state, first, last, quiet, repeats), days.start):
            advice = day_advice(state, report.gaps, f"--from {report.day} --to {report.day + timedelta(1)}")
            caveat = _NOT_FINAL.get(self.ledger.verdict(number), "")
            results[number] = _day_result(
                report, state, caveat, _with_cause(advice, self.file_trouble), self.names
            )
        return results

    def _quality(self, days: DayRange) -> dict[int, dg.AssetCheckResult]:
        by_day: dict[date, list[Finding]] = defaultdict(list)
        for found in findings.findings_on(self.connection, self.state.feed.name, self.state.symbols, days):
            by_day[found.trading_day].append(found)
        nothing = dict.fromkeys(range(*days), _quality_result(self.state, []))
        return nothing | {day_number(day): _quality_result(self.state, its) for day, its in by_day.items()}

    def overview(self) -> dict[str, Any]:
        return self._overview

    @cached_property
    def _overview(self) -> dict[str, Any]:
        shown = advice_metadata(_with_cause(feed_advice(self.state), self.file_trouble), self.names)
        picture = heatmap_svg.as_markdown(self.state)
        return shown | ({"coverage": dg.MetadataValue.md(picture)} if picture else {})

    def whole_results(self) -> Mapping[str, Callable[[], dg.AssetCheckResult]]:
        return {FRESHNESS: self._freshness}

    def _freshness(self) -> dg.AssetCheckResult:
        state, seen, decision = self.state, self.state.observation, self.state.decision
        newest_first = sorted(state.owed, key=lambda gap: -gap.span.end)
        metadata = self.overview() | _verdict(decision, seen.error, newest_first)
        metadata |= {
            "line": as_line(decision),
            "latest": "none" if seen.latest is None else format_time(seen.latest),
            "behind": format_duration(state.behind),
            "minutes_behind": state.behind // MINUTE,
            "open_or_exhausted_gaps": len(state.owed),
            "fingerprint": self.fingerprint,
        }
        metadata |= {f"days_proven_by_{proof}": count for proof, count in seen.proof_days.items() if count}
        return dg.AssetCheckResult(
            passed=decision.status is Status.FRESH,
            description=as_line(decision),
            metadata=metadata,
        )


def _day_result(
    report: DayReport, state: FeedState, caveat: str, advice: Advice | None, names: Names
) -> dg.AssetCheckResult:
    """The history gives a description a narrow column, so the sentences are in the metadata."""
    passed = report.decision.status is Status.FRESH
    if passed and not (report.expected or report.gaps):
        return dg.AssetCheckResult(passed=True, description=f"Nothing is expected{caveat}")
    metadata = advice_metadata(advice, names) | {"expected": report.expected, "present": report.present}
    whole = report.decision.reason == "none" and not report.gaps
    metadata |= {"status": "fresh"} if whole else _verdict(report.decision, report.error, list(report.gaps))
    metadata |= {f"proven_by_{proof}": count for proof, count in report.proofs.items()}
    unit = "bars" if state.feed.on_grid else "symbols complete"
    counts = f"{report.present:,} of {report.expected:,} {unit}"
    if passed:
        description = (f"fresh: {counts}" if report.expected else "Nothing is expected") + caveat
    else:
        verdict = ", ".join(dict.fromkeys([report.decision.status.value, report.decision.reason]))
        cause = next((f". {plain(gap.symbol)}: {gap.reason}" for gap in report.gaps if gap.owed), "")
        description = f"{verdict}: {counts}{cause}"
    return dg.AssetCheckResult(passed=passed, metadata=metadata, description=description)


def _fingerprint(state: FeedState, trouble: str | None) -> str:
    """The same while a gap only grows within its day, or is only asked for again."""
    gaps = [
        (gap.symbol, gap.span.start, gap.span.end // DAY, gap.reason.value, gap.state.value)
        for gap in state.gaps
    ]
    days, error = (state.window.start, state.window.end // DAY), state.observation.error
    return f"{checksum((as_line(state.decision), error, trouble, state.symbols, days, gaps)):08x}"


def _quality_result(state: FeedState, largest_first: list[Finding]) -> dg.AssetCheckResult:
    odd = faults(largest_first)
    counts = totals(odd)
    metadata: dict[str, Any] = {"findings": counts.total(), **counts}
    if silence := next((found for found in largest_first if found.finding == SILENCE), None):
        metadata["longest_silence_seconds"] = silence.count
        metadata["longest_silence"] = f"{silence.symbol}: {silence.example}"
    if not odd:
        return dg.AssetCheckResult(passed=True, description="Nothing odd", metadata=metadata)
    day, name = odd[0].trading_day, state.feed.name
    metadata["examples"] = table(
        [
            {
                "finding": f.finding,
                "symbol": f.symbol,
                "day": f"{day}",
                "count": f.count,
                "example": f.example,
            }
            for f in odd[:_EXAMPLES_SHOWN]
        ]
    )
    again = "" if state.feed.from_files else f" --refetch --from {day} --to {day + timedelta(days=1)}"
    metadata["problem"] = "The source gave them so. If that is how the market was, nothing needs doing."
    metadata["Once the source is mended"] = f"marketdata sync {name}{again}"
    lost = counts.keys() & {CONFLICT, WITHDRAWN, DISPUTED}
    return dg.AssetCheckResult(
        passed=False,
        severity=dg.AssetCheckSeverity.ERROR if lost else dg.AssetCheckSeverity.WARN,
        description=tally(odd),
        metadata=metadata,
    )
