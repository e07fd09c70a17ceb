"""Writing a plan for a backtester: all of its folder or, on any failure, none."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from replay.errors import ExportError, IncompletePlanError
from replay.history.events import NOTICES, ROLL
from replay.notes import is_lacking, span_of
from replay.plans.exports.draft import Draft, MadeUp
from replay.plans.exports.formats import freqtrade, hftbacktest, nautilus, zipline
from replay.plans.exports.markets import PRICES, SIZES, Market, Step
from replay.plans.frames import feed_of
from replay.plans.manifest import InstrumentNote, Manifest
from replay.results.output import write_file
from resources.calendars.calendar import feed_calendar
from resources.calendars.names import ALWAYS_OPEN
from resources.core.errors import MarketdataError, suggestion
from resources.core.wording import counted, listing
from resources.kinds import Kind
from resources.records.columns import TIME, event_schema, with_instruments, with_nulls
from resources.records.decimals import with_text
from resources.records.order import Run, merged
from resources.records.spool import Spool, scratch
from resources.records.tables import floats, gathered, pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

FORMATS = {"nautilus": nautilus, "hftbacktest": hftbacktest, "freqtrade": freqtrade, "zipline": zipline}
REPORT_FILE = "export.json"
_ROWS_AT_ONCE = 500_000
_ACTIONS = ["instrument", "effective_at", "ex_date", "action", "ratio", "amount", "currency", "pay_date"]
_ROLLS = ["symbol", "trading_day", "replay_at", "old", "new", "old_close", "new_close"]


class Export(NamedTuple):
    path: Path
    instruments: list[str]  # as the backtester calls them
    notes: list[str]  # all that was left out, changed or made up


def export_plan(
    manifest: Manifest, events: Iterable[pa.Table], folder: Path, to: str, *, allow_gaps: bool
) -> Export:
    _refuse_unfit(manifest, to := str(to).lower(), allow_gaps=allow_gaps)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if there := min(folder.iterdir(), default=None):  # a killed export's is hidden, and sorts first
            raise ExportError(
                f"{folder} is not empty, as it has {there.name}. Nothing was changed. Give a new folder."
            )
        with scratch(folder) as room:
            (room / "export").mkdir()
            report = _write(manifest, events, to, room)
            for each in sorted((room / "export").iterdir(), key=lambda path: path.name == REPORT_FILE):
                each.rename(folder / each.name)
    except OSError as error:
        raise MarketdataError(f"{folder} cannot be written: {error.strerror or error}.") from error
    finally:
        if is_new:
            with suppress(OSError):  # unless it was filled
                folder.rmdir()
    return Export(folder, [each["name"] for each in report["instruments"]], report["notes"])


def _refuse_unfit(manifest: Manifest, to: str, *, allow_gaps: bool) -> None:
    if to not in FORMATS:
        raise ExportError(
            f"{to!r} is not a format.{suggestion(to, FORMATS) or f' Use one of {listing([*FORMATS])}.'}"
        )
    if manifest["query"]["timeline"] != "final":
        raise ExportError(f"{to} cannot revise a record. Make the plan with the timeline final.")
    if not (manifest["complete"] or allow_gaps):
        raise IncompletePlanError(
            f"Nothing was exported. {_incompleteness(manifest)} {to} would not know of that. "
            "--allow-gaps (allow_gaps in Python) exports it anyway."
        )


def _incompleteness(manifest: Manifest) -> str:
    gaps = list(filter(is_lacking, manifest["gaps"]))
    first = ", from {feed} {symbol} at {from} ({reason}) on".format_map(gaps[0]) if gaps else ""
    return f"The plan is incomplete: it has {counted(len(gaps), 'gap')}{first}."


def _write(manifest: Manifest, events: Iterable[pa.Table], to: str, room: Path) -> dict[str, Any]:
    writer, feeds = FORMATS[to], {name: feed_of(name, note) for name, note in manifest["feeds"].items()}
    sorter = _Sorter(manifest, {name: feed for name, feed in feeds.items() if writer.takes(feed)}, room)
    with closing(_in_whole_instants(events, feeds.values())) as tables:
        for table in tables:
            sorter.add(table)
    if not sorter.markets:
        raise ExportError(f"The plan has nothing that {to} can hold. It takes {writer.TAKES}.")
    _refuse_unknown_series(manifest, sorter)
    draft = Draft(manifest["id"], room / "export", room, sorter.others(Kind.ACTIONS.spec.singular, _ACTIONS))
    writer.write(draft, [market for _, market in sorted(sorter.markets.items())])
    _write_tables(draft, sorter.others(ROLL, _ROLLS), manifest, feeds)
    _note_other_events(draft, sorter, to)
    notes = [
        *_feeds_left_out(manifest, feeds, sorter, to),
        *draft.notes,
        *_more_notes(manifest, draft.made_up),
    ]
    report = {
        "plan": manifest["id"],
        "format": to,
        **{
            key: manifest.get(key)
            for key in ("fingerprint", "query", "warm_until", "as_of", "complete", "gaps")
        },
        "notes": notes if manifest["complete"] else [_incompleteness(manifest), *notes],
        "instruments": draft.instruments,
        **draft.more,
    }
    (draft.folder / REPORT_FILE).write_text(json.dumps(report, indent=2) + "\n")
    return report


def _in_whole_instants(events: Iterable[pa.Table], feeds: Iterable[Feed]) -> Any:
    """With every column of their kinds, some of which a plan of an earlier release lacks."""
    schema = event_schema([Kind.ACTIONS, *(feed.kind for feed in feeds)])

    def run_of(table: pa.Table) -> Run:
        return Run(with_instruments(with_nulls(table, schema)), table["replay_at"][-1].value)

    return merged([map(run_of, gathered(filter(len, events), _ROWS_AT_ONCE))], "replay_at")


class _Sorter:
    """Sets aside the records of the feeds that a format takes, by instrument, and keeps the few others."""

    def __init__(self, manifest: Manifest, feeds: Mapping[str, Feed], folder: Path) -> None:
        self.feeds, self.markets = feeds, dict[tuple[str, str], Market]()
        self.filled: dict[str, set[str]] = {name: set() for name in feeds}  # the columns that have any value
        self.traded: set[str] = set()  # the feeds with a bar that has volume
        self._notes = {(each["feed"], each["symbol"]): each for each in manifest.get("instruments", ())}
        self._spool, self._keys, self._others = Spool(folder), dict[tuple[str, str], int](), list[pa.Table]()

    def add(self, table: pa.Table) -> None:
        apart = pc.is_in(table["kind"], pa.array([*NOTICES, Kind.ACTIONS.spec.singular]))
        self._others.append(table.filter(apart))
        table = table.filter(pc.and_not(pc.is_in(table["feed"], pa.array(self.feeds, pa.string())), apart))
        groups = table.select(["feed", "instrument"]).append_column("row", pa.array(np.arange(len(table))))
        groups = groups.group_by(["feed", "instrument"], use_threads=False).aggregate([("row", "list")])
        places: dict[tuple[str, str], list[np.ndarray]] = {}
        for name, instrument, rows in zip(
            groups["feed"], groups["instrument"], groups["row_list"], strict=True
        ):
            feed, own = self.feeds[name.as_py()], integers(rows.values)
            self._learn(key := (feed.venue, instrument.as_py()), feed, table.take(own))
            places.setdefault(key, []).append(own)
        for key, its in places.items():
            self._spool.add(table.take(np.sort(np.concatenate(its))), self._keys[key])

    def others(self, kind: str, names: Sequence[str]) -> pa.Table:
        rows = pa.concat_tables(self._others)
        return with_text(
            rows.filter(pc.equal(rows["kind"], kind)).select([n for n in names if n in rows.column_names])
        )

    def _learn(self, key: tuple[str, str], feed: Feed, rows: pa.Table) -> None:
        unknown = cast(InstrumentNote, dict.fromkeys(InstrumentNote.__required_keys__))
        note = self._notes.get((feed.name, rows["symbol"][0].as_py()), unknown)
        if key not in self.markets:
            tick, lot = (
                Step(Decimal(size) if size else None) for size in (note["tick_size"], note["lot_size"])
            )
            number = self._keys[key] = len(self._keys)
            self.markets[key] = Market(*key, note, tick, lot, partial(self._spool.take, number))
        market = self.markets[key]
        market.feeds[feed.name] = feed
        filled = {name for name in rows.column_names if rows[name].null_count < len(rows)}
        self.filled[feed.name] |= filled
        if "volume" in filled and (floats(rows["volume"]) > 0).any():
            self.traded.add(feed.name)
        if feed.series == "trades":  # a mark price keeps to no tick
            for name in filled.intersection((*PRICES, *SIZES)):
                (market.tick if name in PRICES else market.lot).add(name, rows[name])


def _refuse_unknown_series(manifest: Manifest, sorter: _Sorter) -> None:
    """Mark, index and premium prices came with format 2, which at first did not name them."""
    for name, feed in sorter.feeds.items():
        is_unnamed = feed.on_grid and manifest["format"] > 1 and "series" not in manifest["feeds"][name]
        if is_unnamed and feed.calendar == ALWAYS_OPEN and sorter.filled[name] and name not in sorter.traded:
            raise ExportError(
                f"The bars of {name} have no volume, and this plan of release 0.2.0 does not say whether "
                "they are of trades or of mark or index prices. Move its folder away, and make it again with "
                "its as_of."
            )


def _feeds_left_out(manifest: Manifest, feeds: Mapping[str, Feed], sorter: _Sorter, to: str) -> Iterator[str]:
    writer = FORMATS[to]
    for name, feed in feeds.items():
        if name in sorter.feeds:
            shown = {field.name for field in feed.kind.spec.fields if field.shown}
            if lost := sorted((sorter.filled[name] & shown) - {*writer.HOLDS[feed.kind]}):
                yield f"Left out of {name}, since {to} has no place for them: {', '.join(lost)}."
        elif feed.kind is not Kind.ACTIONS and (count := manifest["feeds"][name]["records"]):
            yield f"Left out, since {to} takes only {writer.TAKES}: {name}, with {counted(count, 'record')}."


def _note_other_events(draft: Draft, sorter: _Sorter, to: str) -> None:
    if Kind.ACTIONS not in FORMATS[to].HOLDS:
        draft.note(f"Only in actions.csv, since {to} applies none", len(draft.actions), "action")
    for kind in NOTICES:
        why = "Only in rolls.csv, since each contract stands alone" if kind == ROLL else "Left out"
        draft.note(why, len(sorter.others(kind, ["kind"])), f"{kind} event")


def _more_notes(manifest: Manifest, runs: Sequence[MadeUp]) -> Iterator[str]:
    if runs:
        times = [f"{run.first} to {run.last}" if run.rows > 1 else run.first for run in runs]
        where = listing([f"{run.symbol} {time}" for run, time in zip(runs, times, strict=True)], most=5)
        rows = counted(sum(run.rows for run in runs), "row")
        yield f"Made up, where the plan has no bar: {rows}, at {where}. made_up.csv has all."
    if until := manifest.get("warm_until"):
        yield f"The data before {until} is the plan's warm-up. Begin to trade then."


def _write_tables(draft: Draft, rolls: pa.Table, manifest: Manifest, feeds: Mapping[str, Feed]) -> None:
    """What any backtest may need beside its own files."""
    sessions = []
    for name, feed in feeds.items():
        if feed.kind is not Kind.ACTIONS:
            calendar, span = feed_calendar(feed), span_of(manifest["feeds"][name])
            days, opens, closes = calendar.stretch_days, calendar.hours.opens, calendar.hours.closes
            first, last = calendar.day_numbers(np.array([span.start, span.end - 1]))
            inside = (days >= first) & (days <= last)
            times = (opens[inside], closes[inside])
            columns = pa.array(days[inside].astype("M8[D]")), *(pa.array(each, TIME) for each in times)
            sessions.append(
                pa.table([pa.repeat(name, inside.sum()), *columns], ["feed", "trading_day", "open", "close"])
            )
    made_up = pa.Table.from_pylist([run._asdict() for run in draft.made_up])
    tables = {
        "sessions": pa.concat_tables(sessions),
        "actions": draft.actions,
        "rolls": rolls,
        "made_up": made_up,
    }
    for name, table in tables.items():
        if len(table):
            write_file([table], table.schema, draft.folder / f"{name}.csv")
