"""Recording each contract's terms, and when each continuous series holds it. Gaps and plans follow that."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from marketdata_assets.ingest.fetch.listings import paths_at, version_of
from resources.calendars.calendar import Calendar, Ints, feed_calendar
from resources.core.errors import FileError, UsageError
from resources.core.intervals import Span, hull, subtract, union
from resources.core.redaction import redacted
from resources.core.times import EPOCH, FOREVER, day_number
from resources.core.wording import listing
from resources.coverage.entries import Entry, Event
from resources.coverage.flags import Flag, Label, Review
from resources.coverage.state import ALL_TIME, Coverage
from resources.futures.contracts import Contract, contracts_of, spelled
from resources.futures.holes import blind_by_holding, last_day_ahead
from resources.futures.rolls import (
    Holding,
    at_rank,
    blind_spots,
    chain_of,
    holdings,
    needed,
    passed_over,
    recorded_fronts,
    rolls,
)
from resources.postgres.locks import Connection, alone, lock_symbols
from resources.readers.futures import read_contracts, read_rolls
from resources.records.tables import floats, pc
from resources.records.trading_days import integers
from resources.settings.model import Continuous, Feed
from resources.store import ledger
from resources.store.backends import scan
from resources.store.changes import Selection, changed_since
from resources.store.records import RecordQuery
from resources.store.scheduler_state import ROLLS

_LABELS = (Label.CONTRACT, Label.HELD, Label.SPARED)


def rolls_are_behind(connection: Connection, folder: Path, feed: Feed) -> bool:
    """It opens no file."""
    return _changed_from(connection, folder, feed) < FOREVER


def _version(folder: Path, feed: Feed) -> str:
    if not feed.of_futures:
        return ""
    files = (feed.contracts, *(series.file for series in feed.continuous.values()))
    return repr((feed.continuous, feed.calendar_definition, [version_of(folder, file) for file in files]))


def _changed_from(connection: Connection, folder: Path, feed: Feed) -> int:
    """The earliest time that has news since the rolls were last worked out."""
    last = ROLLS.read(connection, feed.name)
    if last.get("version", "") != _version(folder, feed):
        return -FOREVER
    if not feed.of_futures:
        return FOREVER
    seen = datetime.fromisoformat(last.get("seen", f"{EPOCH}"))
    changed = changed_since(connection, Selection(feed, ALL_TIME), seen)
    since = min((spans[0].start for spans in changed.values()), default=FOREVER)
    return -FOREVER if changed and last.get("problem") else since


def record_rolls(connection: Connection, folder: Path, feed: Feed) -> None:
    """While the file of contracts cannot be used, the feed is in error, and the ledger stays as it is."""
    if not rolls_are_behind(connection, folder, feed):
        return
    with alone(connection, "rolls", feed.name):
        since, version = _changed_from(connection, folder, feed), _version(folder, feed)
        seen, problem, flags = ledger.latest_commit(connection), "", None
        try:
            coverage = ledger.read_coverage(connection, feed.name)
            flags, problem = _Roller(connection, folder, feed, coverage, seen, since).flags()
        except (FileError, UsageError) as error:
            problem = f"{error}"
        done = {"version": version, "seen": seen.isoformat(), "problem": redacted(problem)}
        with connection.transaction():
            ROLLS.update(connection, done, feed.name)
            if flags is not None:
                _post(connection, feed, flags)


def _post(connection: Connection, feed: Feed, flags: Mapping[tuple[str, Label], list[Flag]]) -> None:
    lock_symbols(connection, feed.name, ledger.stored_symbols(connection, feed.name))
    coverage, postings = ledger.read_coverage(connection, feed.name), {}
    for symbol, state in coverage.items():
        reviews = (Review(label, (ALL_TIME,), tuple(flags.get((symbol, label), ()))) for label in _LABELS)
        if news := state.news(reviews):
            listing = {"unlisted": state.unlisted, "instruments": state.instruments}
            entry = Entry(Event.LISTING, ALL_TIME, ledger.now_ns(), reviews=news, **listing)
            postings[symbol] = ledger.Posting(entry)
    ledger.append_all(connection, feed, postings, coverage)


@dataclass(frozen=True)
class _Roller:
    connection: Connection
    folder: Path
    feed: Feed
    coverage: Mapping[str, Coverage]
    commit: datetime
    since: int

    @cached_property
    def calendar(self) -> Calendar:
        return feed_calendar(self.feed)

    @cached_property
    def listed(self) -> list[Contract]:
        return read_contracts(paths_at(self.folder, self.feed.contracts)) if self.feed.contracts else []

    @cached_property
    def stored(self) -> dict[str, Span]:
        return {s: each.records for s, each in self.coverage.items() if each.records and self.feed.of_futures}

    @cached_property
    def _present(self) -> set[tuple[str, str, date]]:
        return {each.key for each in self.contracts}

    @cached_property
    def contracts(self) -> list[Contract]:
        by_month, by_symbol = defaultdict(list), defaultdict(list)
        for each in self.listed:
            by_month[each.month].append(each)
            by_symbol[each.symbol].append(each)
        return [
            each
            for s, span in self.stored.items()
            for each in contracts_of(s, span, self.calendar, by_symbol[s], by_month)
        ]

    @cached_property
    def earlier(self) -> dict[str, list[Holding]]:
        return recorded_fronts(self.feed, self.coverage)

    def flags(self) -> tuple[dict[tuple[str, Label], list[Flag]], str]:
        """With the problems of any series. One whose rolls cannot be worked out holds nothing."""
        found, used, roots, problems = defaultdict(list), defaultdict(list), set(), []
        for name, series in self.feed.continuous.items():
            try:
                chain, front = self._front(name, series)
            except (FileError, UsageError) as error:
                problems.append(f"{error}")
                continue
            for each in front:
                found[each.contract.symbol, Label.HELD].append(each.flag(name, series))
            held = at_rank(front, chain, series.rank)
            problems += self._absences(name, held)
            for symbol, span in (*self._needed(series, held), *blind_spots(front, self.calendar)):
                used[symbol].append(span)
            roots.add(series.root.casefold())
        for each in self.contracts:
            found[each.symbol, Label.CONTRACT].append(each.flag)
            if each.root.casefold() in roots:
                found[each.symbol, Label.SPARED] += map(Flag, subtract([each.span], union(used[each.symbol])))
        for symbol, days in self._waiting():
            found[symbol, Label.SPARED] += map(Flag, subtract([ALL_TIME], union([days], used[symbol])))
        return found, " ".join(problems) if self._is_loaded else ""

    def _waiting(self) -> Iterator[tuple[str, Span]]:
        """The series' contracts that no run has loaded yet, with the days that their files have."""
        roots = {series.root.casefold() for series in self.feed.continuous.values()}
        for symbol, state in self.coverage.items():
            if state.source_days and not state.records:
                contract = spelled(symbol, self.calendar.day_of(state.source_days.start))
                if contract and contract.root.casefold() in roots:
                    yield symbol, state.source_days

    @property
    def _is_loaded(self) -> bool:
        asked = (state.records or state.held or state.attempts for state in self.coverage.values())
        return bool(self.stored) and all(asked)

    def _needed(self, series: Continuous, held: Sequence[Holding]) -> Iterator[tuple[str, Span]]:
        yield from needed(held, self.calendar)
        # Where the contracts run out, the last one's end must show as a gap.
        present = [each for each in held if self._has(each.contract)]
        if present and present[-1].span.end < FOREVER and series.rank == 1:
            yield present[-1].contract.symbol, Span(present[-1].span.start, FOREVER)

    def _front(self, name: str, series: Continuous) -> tuple[list[Contract], list[Holding]]:
        """With its chain."""
        chain = self._chain(name, series)
        if series.file:
            return chain, self._from_file(series, chain)
        front = self._by_rule(name, series, chain)
        if lacking := list(passed_over(series, front, chain)):
            chain = chain_of(series, [*chain, *lacking])
            front = self._by_rule(name, series, chain)
        return chain, front

    def _has(self, contract: Contract) -> bool:
        return contract.key in self._present

    def _chain(self, name: str, series: Continuous) -> list[Contract]:
        """With the later contracts that the feed's `contracts` names, and that have no records."""
        if not (own := chain_of(series, self.contracts)):
            roots = listing(sorted({each.root for each in self.contracts}), 10) or "none"
            raise UsageError(
                f"continuous.{name} finds no contract of {series.root} in {self.feed.name}. Mend its root or "
                f"months. The roots there are: {roots}."
            )
        for one, other in pairwise(own):
            if one.month == other.month:
                raise UsageError(
                    f"{one.symbol} and {other.symbol} are one contract of continuous.{name}. Spell it one "
                    f"way in the files, and drop the other symbol."
                )
        months = {each.month for each in own}
        absent = {c.month: c for c in chain_of(series, self.listed) if c.month > own[0].month}
        return chain_of(series, [*own, *(each for month, each in absent.items() if month not in months)])

    def _absences(self, name: str, held: Sequence[Holding]) -> Iterator[str]:
        last_day = self.calendar.day_of(hull(self.stored.values()).end - 1)
        for contract, span in held:
            if not self._has(contract) and (day := self.calendar.day_of(span.start)) < last_day:
                yield (
                    f"continuous.{name} should hold {contract.symbol} from {day}, and {self.feed.name} has "
                    "no records of it. Add them, or mend the series' roll or months, or the feed's end."
                )
                return

    def _from_file(self, series: Continuous, chain: Sequence[Contract]) -> list[Holding]:
        [path, *_], starts = paths_at(self.folder, f"{series.file}"), []
        known = {(each.root, each.month): each for each in chain} | {each.symbol: each for each in chain}
        for day, symbol, line in read_rolls(path):
            named = spelled(symbol, day)
            contract = known.get((named.root, named.month) if named else symbol) or known.get(symbol) or named
            if not contract or (starts and contract.month <= starts[-1][0].month):
                why = "is no later than the contract before it" if contract else f"is not in {self.feed.name}"
                raise FileError(path, f"{symbol} {why}. Mend the line, or add its records.", line=line)
            starts.append((contract, day_number(day)))
        # The file may begin before the feed does.
        return [each for each in holdings(starts, self.calendar) if each.contract.month >= chain[0].month]

    def _by_rule(self, name: str, series: Continuous, chain: Sequence[Contract]) -> list[Holding]:
        """It starts again from the last roll before any news."""
        self._check_dates(name, series, chain)
        settled = self._settled(name, chain)
        starts = [(at, day_number(self.calendar.day_of(each.span.start))) for at, each in settled]
        blind = {at: each.contract.blind for at, each in settled}
        sessions = self.calendar.session_days
        reach = self.calendar.day_range(hull(self.stored[each.symbol] for each in chain if self._has(each)))
        first = sessions.searchsorted(starts[-1][1]) - 1 if starts else sessions.searchsorted(reach.start)
        if first < 0:
            first, starts = 0, []
        if len(days := sessions[first : sessions.searchsorted(reach.end)]):
            activity = self._activity(series, chain, days)
            absent = [at for at, each in enumerate(chain) if not self._has(each)]
            resumed, held = starts[-1:], starts[-1][0] if starts else None
            starts += (found := list(rolls(series, chain, sessions, days, activity, held, absent)))
            if series.roll != "calendar":
                stop_of = partial(self._stop, series)
                blind.update(blind_by_holding(chain, resumed + found, days, activity, stop_of))
        return holdings(
            [(chain[at]._replace(blind=blind.get(at, ())), day) for at, day in starts], self.calendar
        )

    def _stop(self, series: Continuous, skipped: Contract, successor: Contract, roll: int) -> int:
        """The day after which it seems cut off, if it does. That may be long before it could be held."""
        if not self._has(skipped):
            return FOREVER
        sessions, stored = self.calendar.session_days, self.calendar.day_range(self.stored[skipped.symbol])
        if not len(days := sessions[slice(*sessions.searchsorted([stored.start, roll]))]):
            return FOREVER
        return last_day_ahead(days, *self._activity(series, [skipped, successor], days))

    def _settled(self, name: str, chain: Sequence[Contract]) -> list[tuple[int, Holding]]:
        """The holdings on record that began before any news, each after its place in the chain."""
        places, earlier = {each.key: at for at, each in enumerate(chain)}, self.earlier.get(name, ())
        kept = [each for each in earlier if each.span.start < self.since and each.contract.key in places]
        if any(one.span.end < other.span.start for one, other in pairwise(kept)):
            return []  # the ledger lacks the absent contract that was held between them
        return [(places[each.contract.key], each) for each in kept]

    def _check_dates(self, name: str, series: Continuous, chain: Sequence[Contract]) -> None:
        if series.roll != "calendar" and series.days_before is None:
            return
        if undated := [each.symbol for each in chain if self._has(each) and not each.deadline]:
            raise UsageError(
                f"continuous.{name} needs dates for {listing(undated, 5)}. Add them to {self.feed.contracts}."
            )

    def _activity(self, series: Continuous, chain: Sequence[Contract], days: Ints) -> np.ndarray:
        """Each contract's volume, or its last open interest, on each day."""
        name = "open_interest" if series.roll == "open_interest" else "volume"
        span = Span(*self.calendar.day_starts(days[[0, -1]] + [0, 1]).tolist())
        activity, has_any = np.full((len(chain), len(days)), np.nan), False
        selection = Selection(self.feed, span, tuple({c.symbol for c in chain if self._has(c)}))
        for bars in scan(self.connection, RecordQuery([selection], self.commit, floats=True)):
            dates = integers(bars["trading_day"])
            rows, columns = _places(chain, bars), np.minimum(days.searchsorted(dates), len(days) - 1)
            wanted, values = days[columns] == dates, floats(bars[name])
            has_any |= not np.isnan(values).all()
            at, values = (rows[wanted], columns[wanted]), np.nan_to_num(values[wanted])
            if name == "volume":
                activity[at] = np.nan_to_num(activity[at])
                np.add.at(activity, at, values)
            else:
                activity[at] = values
        if not has_any and series.roll != "calendar" and not np.isnan(activity).all():
            raise UsageError(
                f"{self.feed.name} has no {name} to roll {series.root} by. Set columns, or another roll."
            )
        return activity


def _places(chain: Sequence[Contract], bars: pa.Table) -> np.ndarray:
    """Of each bar's contract in the chain. A symbol that has come round again is a later one."""
    places = integers(pc.index_in(bars["symbol"], pa.array([each.symbol for each in chain]))).copy()
    for at, each in enumerate(chain):
        if each.span.start > -FOREVER:
            its = pc.equal(bars["symbol"], each.symbol).to_numpy()
            places[its & (integers(bars["open_time"]) >= each.span.start)] = at
    return places
