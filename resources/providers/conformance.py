"""The suite that every provider must pass. It asks a provider for real data and compares its answers."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time_ns
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from resources.core.errors import MarketdataError, ProviderError, SettingsError, UsageError
from resources.core.intervals import Span
from resources.core.times import DAY, FOREVER, HOUR, day_number, format_duration, format_time
from resources.kinds.base import Completeness
from resources.providers.base import Answer, Instrument, Provider, ProviderContext, RuleResult, Sourced
from resources.providers.stream_conformance import check_stream
from resources.providers.tables import joined, runs, times, trade_ids, within
from resources.records.tables import conform
from resources.settings.model import Feed
from resources.settings.values import explain

_DAYS_TRIED = 7
_NO_SUCH_SYMBOL = "NOSUCHSYMBOL"
_UNKNOWN_IS_NOT_QUIET = "an unknown symbol is not a quiet one"


class ConformanceError(MarketdataError):
    """A provider broke the interface's rules."""

    exit_status = 1


def check_conformance(provider: type[Provider], /, **settings: Any) -> None:
    """Run the suite on a class, for a feed with these settings. It raises one error with every broken rule.

    It needs no database, so `context.connect` is not available; `marketdata check-provider` has one.
    """
    name, model = provider.__name__, provider.feed_model
    try:
        feed = model.model_validate({"name": "check", "provider": name, "venue": "check"} | settings)
    except ValidationError as failure:
        raise SettingsError(name, map(": ".join, explain(failure, model))) from None
    if mistakes := list(provider.check_settings(feed)):
        raise SettingsError(name, map(": ".join, mistakes))
    with TemporaryDirectory() as scratch:
        context = ProviderContext(Path.cwd(), Path(scratch), _no_database, time_ns, shares_limits=False)
        with closing(provider(provider.with_defaults(feed), context)) as instance:
            broken = [result for result in check_rules(instance, some_symbol(instance)) if result.problem]
    if broken:
        raise ConformanceError("\n".join(f"{result.rule}: {result.problem}" for result in broken))


def _no_database() -> NoReturn:
    raise UsageError("This provider needs the database. Check it with `marketdata check-provider FEED`.")


def some_symbol(provider: Provider) -> str:
    """The feed's first. Of a pattern's matches, one that has not ended and has been listed for longest."""
    feed = provider.feed
    if feed.named:
        return feed.named[0]
    if not feed.patterns or feed.from_files:
        raise UsageError(f"{feed.name} names no symbols. Choose one with --symbol.")
    catalog, now = provider.catalog(), provider.context.now()
    if problem := next(feed.unmatched(catalog), None):
        raise UsageError(f"feeds.{feed.name}.{problem}")

    def rank(symbol: str) -> tuple[bool, bool, int]:
        known = catalog[symbol]
        halted = known.attributes.get("status", "").lower() not in ("trading", "active")
        return halted, (known.listed_until or now) < now, known.listed_from or 0

    return min(feed.matching(catalog), key=rank)


def check_rules(provider: Provider, symbol: str, day: date | None = None) -> Iterator[RuleResult]:
    """One for each rule. A failure to fetch is raised."""
    if not provider.feed.only_recorded:
        yield from _check_history(provider, symbol, day)
    if provider.feed.live:
        yield from check_stream(provider.stream(), symbol)


def _check_history(provider: Provider, symbol: str, day: date | None) -> Iterator[RuleResult]:
    """Over `day`, or the feed's latest day with data."""
    instrument = provider.instrument(symbol)
    odd = [name for name, value in instrument.attributes.items() if not isinstance(value, str)]
    yield RuleResult("attributes are text", f"{', '.join(odd)} must be str." if odd else None)
    for span in (spans := _days(provider, day, instrument.listed_until)):
        sample = _fetch(provider, symbol, span)
        if sample.records.num_rows or sample.malformed:
            break
    else:
        if not day and provider.feed.kind.spec.completeness is Completeness.SPORADIC:  # it may have none
            yield RuleResult(_UNKNOWN_IS_NOT_QUIET, _unknown_symbol(provider, spans[0]))
            return
        yield RuleResult("there is data", f"{symbol} has no records on the days tried. Name another day.")
        return
    yield RuleResult("records have the right columns", sample.malformed)
    if sample.malformed:
        return
    yield RuleResult("records lie within the listing", _within_listing(sample, instrument))
    for rule, check in _RULES.items():
        yield RuleResult(rule, check(sample))
    if provider.feed.kind.spec.cadence:
        yield RuleResult("records keep a schedule", _on_schedule(sample))
    yield from _compare_requests(provider, symbol, sample)
    yield RuleResult(_UNKNOWN_IS_NOT_QUIET, _unknown_symbol(provider, sample.span))


def _days(provider: Provider, day: date | None, listed_until: int | None) -> list[Span]:
    feed, now = provider.feed, provider.context.now()
    end = min(now - feed.delay, listed_until or now)
    if not day and feed.kind.spec.completeness is Completeness.SPORADIC:  # few days have any
        return [Span(day_number(feed.start) * DAY, min(end, (day_number(feed.end or date.max) + 1) * DAY))]
    if day:
        numbers = [day_number(day)]
    else:
        last = (min(now - feed.delay, listed_until or now) - 1) // DAY
        last = min(last, day_number(feed.end or date.max))
        # The last whole day first; a feed that began today has only today.
        newest_first = range(last, max(last - _DAYS_TRIED, day_number(feed.start) - 1), -1)
        numbers = sorted(newest_first, key=lambda number: number == now // DAY)
    return [Span(number * DAY, min(number * DAY + DAY, end)) for number in numbers]


@dataclass
class _Sample:
    feed: Feed
    span: Span
    parts: list[tuple[Answer, pa.Table]] = field(default_factory=list)
    floats: set[str] = field(default_factory=set)
    malformed: str | None = None

    @property
    def records(self) -> pa.Table:
        """What a load would keep."""
        return joined(self.feed.kind, (within(table, a.span.within(self.span)) for a, table in self.parts))


def _fetch(provider: Provider, symbol: str, span: Span) -> _Sample:
    sample, kind = _Sample(provider.feed, span), provider.feed.kind
    if span.empty:
        return sample
    for answer in provider.fetch(symbol, span):
        if answer.error:
            raise answer.error
        given = [part.records if isinstance(part, Sourced) else part for part in answer.records]
        sample.floats |= {f.name for table in given for f in table.schema if pa.types.is_floating(f.type)}
        try:
            sample.parts.append((answer, joined(kind, [conform(kind, table) for table in given])))
        except ProviderError as error:
            sample.malformed = str(error)
    return sample


def _in_order(sample: _Sample) -> str | None:
    for (earlier, _), (later, _) in pairwise(sample.parts):
        if later.span.start < earlier.span.end:
            return f"the answer from {format_time(later.span.start)} begins before the last one ended."
    return None


def _within_listing(sample: _Sample, instrument: Instrument) -> str | None:
    at = times(sample.records)
    early = at.min() < (instrument.listed_from or 0) - DAY
    return (
        "some are outside its times." if early or at.max() >= (instrument.listed_until or FOREVER) else None
    )


def _exact(sample: _Sample) -> str | None:
    return f"give {', '.join(sorted(sample.floats))} as text or Decimal." if sample.floats else None


def _absent_is_empty(sample: _Sample) -> str | None:
    for answer, table in sample.parts:
        if answer.absent and within(table, answer.span).num_rows:
            return f"an answer that says {answer.absent} has records."
    return None


def _ids_are_dense(sample: _Sample) -> str | None:
    for answer, table in sample.parts:
        if answer.dense_ids and table.num_rows:
            try:
                found = runs(trade_ids(table)) if not table["trade_id"].null_count else None
            except (KeyError, ValueError):
                found = None
            if found is None:
                return "dense_ids needs a whole number as every trade's id."
            if answer.complete and len(found) > 1:
                return f"a complete answer lacks the ids from {found[0].end}."
    return None


def _one_bar_per_time(sample: _Sample) -> str | None:
    if not sample.feed.on_grid:
        return None
    distinct = sample.records.group_by(sample.records.column_names).aggregate([])
    steps = np.diff(np.sort(times(distinct.select(["open_time"]))))
    if len(steps) and steps.min() == 0:
        return "two different bars open at the same time."
    if len(steps) and np.median(steps) < sample.feed.step / 2:
        return "the bars are shorter than the timeframe."
    return None


def _on_schedule(sample: _Sample) -> str | None:
    spec, records = sample.feed.kind.spec, sample.records
    assert spec.cadence
    distinct = records.group_by(records.column_names).aggregate([])
    if len(distinct.group_by([spec.time_field, *spec.identity]).aggregate([])) < len(distinct):
        return "two different records have the same time."
    steps, longest = np.diff(np.unique(times(records))), sample.feed.period or spec.cadence.longest
    if len(steps) and steps.min() > 1.5 * longest:
        return f"the records are more than {format_duration(longest)} apart. Set timeframe to their interval."
    if spec.cadence.hours_field and len(steps) and np.median(steps) < HOUR / 2:
        return "the rates come more often than hourly, so they are estimates and not settlements."
    odd = spec.oddities({name: records[name].cast(pa.float64()).to_numpy() for name in spec.judged})
    return next((f"most records have a {name}." for name, mask in odd.items() if mask.mean() > 0.5), None)


_RULES: dict[str, Callable[[_Sample], str | None]] = {
    "answers are in order and do not overlap": _in_order,
    "no price or size is a float": _exact,
    "an absent range is empty": _absent_is_empty,
    "dense ids are dense": _ids_are_dense,
    "bars fit the timeframe": _one_bar_per_time,
}


def _compare_requests(provider: Provider, symbol: str, sample: _Sample) -> Iterator[RuleResult]:
    """A cut at a record's own time shows an end that is taken wrongly, and a pager that stops early."""
    span, at = sample.span, np.sort(times(sample.records))
    cut = int(at[len(at) // 2])
    # A busy day of ticks is too much to fetch twice more.
    if provider.feed.kind.spec.completeness is Completeness.STREAM:
        span = Span(cut - HOUR // 2, cut + HOUR // 2).within(span)
    expected = within(sample.records, span)
    again = _fetch(provider, symbol, span).records
    yield RuleResult("asking again gives the same records", _difference(expected, again))
    halves = [_fetch(provider, symbol, half).records for half in (Span(span.start, cut), Span(cut, span.end))]
    yield RuleResult("two halves make the whole", _difference(expected, joined(provider.feed.kind, halves)))


def _difference(expected: pa.Table, found: pa.Table) -> str | None:
    def distinct(table: pa.Table) -> pa.Table:
        names = table.column_names
        return table.group_by(names).aggregate([]).select(names).sort_by([(n, "ascending") for n in names])

    if distinct(expected).equals(distinct(found)):
        return None
    return f"{expected.num_rows:,} records were given at first, then {found.num_rows:,} that differ."


def _unknown_symbol(provider: Provider, span: Span) -> str | None:
    try:
        provider.instrument(_NO_SUCH_SYMBOL)
        sample = _fetch(provider, _NO_SUCH_SYMBOL, span)
    except ProviderError:
        return None
    if not sample.records.num_rows and any(answer.complete or answer.absent for answer, _ in sample.parts):
        return f"{_NO_SUCH_SYMBOL} is vouched for as empty, so a mistyped symbol would look whole."
    return None
