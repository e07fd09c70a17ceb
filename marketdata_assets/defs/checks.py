"""What the three checks on every ODS asset show."""

import hashlib
from collections.abc import Iterator
from typing import Any

import dagster as dg

from marketdata_assets.freshness import heatmap
from marketdata_assets.freshness.by_day import DayReport, day_reports, signature
from marketdata_assets.freshness.decision import Decision, Status, as_line, gap_fields
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.reading import read_quiet
from resources.core.intervals import DayRange
from resources.core.times import MINUTE, day_number, format_duration, format_time
from resources.coverage.findings import CONFLICT, DISPUTED, SILENCE, WITHDRAWN
from resources.coverage.gaps import Gap, feed_span
from resources.dagster.internals import daily_results, evaluation, latest_result
from resources.dagster.metadata import table
from resources.dagster.partitions import ods_key
from resources.postgres.locks import Connection
from resources.store import findings
from resources.store.scheduler_state import FAILING_DAYS

COMPLETENESS, FRESHNESS, QUALITY = "completeness", "freshness", "quality"
_GAPS_SHOWN = 100


def check_key(feed: str, name: str) -> dg.AssetCheckKey:
    return dg.AssetCheckKey(ods_key(feed), name)


def check_specs(feed: str, days: dg.PartitionsDefinition) -> list[dg.AssetCheckSpec]:
    key, daily = ods_key(feed), "For each day: is all that the calendar expects there, and if not, why?"
    return [
        dg.AssetCheckSpec(COMPLETENESS, asset=key, partitions_def=days, description=daily),
        dg.AssetCheckSpec(
            FRESHNESS, asset=key, description="The whole feed's verdict, recorded whenever it changes."
        ),
        dg.AssetCheckSpec(QUALITY, asset=key, description="Odd values and repeats. The rows are kept."),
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


def completeness(
    instance: dg.DagsterInstance, connection: Connection, state: FeedState, days: DayRange
) -> Iterator[dg.AssetCheckEvaluation]:
    name, first, last = state.feed.name, days.first, days.last
    quiet = read_quiet(connection, state, state.calendar.span_of(first, last))
    repeats = findings.days_with_repeats(connection, name, first, last)
    reports = list(day_reports(state, first, last, quiet, repeats))
    results = {f"{report.day}": _day_result(report, bars=state.feed.on_grid) for report in reports}
    yield from daily_results(instance, check_key(name, COMPLETENESS), results)
    failing = {
        f"{day_number(r.day)}": signature(r.decision)
        for r in reports
        if r.decision.status is not Status.FRESH
    }
    FAILING_DAYS.update(connection, failing, name, remove=[f"{day}" for day in range(*days)])


def _day_result(report: DayReport, *, bars: bool) -> dg.AssetCheckResult:
    passed = report.decision.status is Status.FRESH
    metadata = {"expected": report.expected, "present": report.present}
    metadata |= _verdict(report.decision, report.error, list(report.gaps))
    metadata |= {f"proven_by_{proof}": count for proof, count in report.proofs.items()}
    counts = f"{report.present:,} of {report.expected:,} {'bars' if bars else 'symbols whole'}"
    verdict = "fresh" if passed else f"{report.decision.status}, {report.decision.reason}"
    description = f"{verdict}: {counts}" if report.expected or not passed else "Nothing is expected"
    return dg.AssetCheckResult(passed=passed, metadata=metadata, description=description)


def _fingerprint(state: FeedState) -> str:
    """The same while a gap only grows or is only asked for again."""
    gaps = [(gap.symbol, gap.span.start, gap.reason.value, gap.state.value) for gap in state.owed]
    return hashlib.sha256(repr((as_line(state.decision), state.problems, gaps)).encode()).hexdigest()[:16]


def changed_freshness(instance: dg.DagsterInstance, state: FeedState) -> dg.AssetCheckEvaluation | None:
    """A result to record with no run, if the problems differ from those of the latest one."""
    key = check_key(state.feed.name, FRESHNESS)
    recorded = latest_result(instance, key).get("fingerprint")
    return None if recorded and recorded.value == _fingerprint(state) else evaluation(key, freshness(state))


def heatmap_metadata(state: FeedState) -> dict[str, dg.MetadataValue]:
    markdown = heatmap.as_markdown(state)
    return {"coverage": dg.MetadataValue.md(markdown)} if markdown else {}


def freshness(state: FeedState) -> dg.AssetCheckResult:
    seen, decision = state.observation, state.decision
    newest_first = sorted(state.owed, key=lambda gap: -gap.span.end)
    metadata = _verdict(decision, seen.error, newest_first) | {
        "line": as_line(decision),
        "latest": "none" if seen.latest is None else format_time(seen.latest),
        "behind": format_duration(state.behind),
        "minutes_behind": state.behind // MINUTE,
        "open_or_exhausted_gaps": len(state.owed),
        "fingerprint": _fingerprint(state),
    }
    metadata |= {f"days_proven_by_{proof}": count for proof, count in seen.proof_days.items() if count}
    return dg.AssetCheckResult(
        check_name=FRESHNESS,
        passed=decision.status is Status.FRESH,
        description=as_line(decision),
        metadata=metadata | heatmap_metadata(state),
    )


def quality(connection: Connection, state: FeedState) -> dg.AssetCheckResult:
    span = feed_span(state.feed, state.calendar)
    largest = findings.largest_findings(connection, state.feed.name, state.symbols, span, most=10)
    silences = [found for found in largest if found.finding == SILENCE]
    metadata: dict[str, Any] = {"findings": sum(state.findings.values()), **state.findings}
    if examples := [found for found in largest if found.finding in state.findings]:
        metadata["examples"] = table(
            [
                {
                    "finding": f.finding,
                    "symbol": f.symbol,
                    "day": f"{f.trading_day}",
                    "count": f.count,
                    "example": f.example,
                }
                for f in examples
            ]
        )
    if silences:
        metadata["longest_silence_seconds"] = silences[0].count
        metadata["longest_silence"] = f"{silences[0].symbol}: {silences[0].example}"
    lost = state.findings.keys() & {CONFLICT, WITHDRAWN, DISPUTED}
    return dg.AssetCheckResult(
        check_name=QUALITY,
        passed=not state.findings,
        severity=dg.AssetCheckSeverity.ERROR if lost else dg.AssetCheckSeverity.WARN,
        description=", ".join(f"{count:,} {name}" for name, count in state.findings.items()) or "Nothing odd",
        metadata=metadata,
    )
