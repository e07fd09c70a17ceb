"""The feed of splits and dividends that goes with new prices: from their own columns, or from lists."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from marketdata_assets.onboarding.add.basis import choose_dividends, choose_prices
from marketdata_assets.onboarding.add.extents import Extent
from marketdata_assets.onboarding.add.job import Job
from marketdata_assets.onboarding.add.profile import FileProfile, symbols_in
from marketdata_assets.onboarding.add.proposal import Proposal, note_lines
from resources.core.errors import FileError, UsageError
from resources.core.times import DAY, day_from_number
from resources.core.wording import counted, listing
from resources.kinds import Kind
from resources.kinds.actions import ActionType
from resources.readers.layouts.column_names import NAMES, action_columns, folded
from resources.readers.options import FileOptions, ReadRequest
from resources.readers.reader import open_records
from resources.records.actions import are
from resources.records.columns import provider_schema
from resources.records.tables import conform
from resources.settings.model import Prices

# The settings that say how cells are read, whatever the kind.
_SPELLING = ("timezone", "time_format", "date_order", "decimal", "separator", "encoding")
_USUAL = (ActionType.SPLIT, ActionType.DIVIDEND)
_READING = (*_SPELLING, "sheet", "where", "columns")


def use_map_files(proposals: Sequence[Proposal], maps: Sequence[Path], folder: Path) -> None:
    """Lean's bars take their listings from its map files."""
    if not maps:
        return
    if len({path.parent for path in maps}) > 1:
        raise UsageError("Those map files lie in several folders. Add one market at a time.")
    place = maps[0].parent.relative_to(folder) if maps[0].is_relative_to(folder) else maps[0].parent
    for proposal in proposals:
        if proposal.files[0].layout.name == "lean":
            proposal.settings.setdefault("listings", f"{glob.escape(place.as_posix())}/*{maps[0].suffix}")


def feeds_of_actions(job: Job, proposals: Sequence[Proposal], lists: Sequence[FileProfile]) -> list[Proposal]:
    """The proposals that take them come to say so."""
    found, rest = [], []
    for proposal in proposals:
        if not proposal.files[0].kind.spec.prices or "actions" in proposal.settings:
            continue
        given = {"amount", "ratio"} & {*proposal.settings.get("columns", ())}
        if files := [file for file in proposal.files if given or action_columns(file.match.header)]:
            found.append(_from_columns(job, proposal, files))
        else:
            rest.append(proposal)
    if not lists:
        found += filter(None, (_from_adjusted_closes(job, proposal) for proposal in rest))
    else:
        alike = [each for each in rest if each.settings["calendar"] == rest[0].settings["calendar"]]
        found.append(_from_lists(job, lists, alike) if alike else _alone(job, lists, only=not proposals))
        note_lines(found[-1])
    return found


def _from_columns(job: Job, bars: Proposal, files: Sequence[FileProfile]) -> Proposal:
    settings = _only(bars.settings, "path", "symbols", "end", *_READING)
    if len(files) < len(bars.files):
        settings |= _path(job, files)
    return _linked(job, files, settings, [bars])


def _from_adjusted_closes(job: Job, bars: Proposal) -> Proposal | None:
    """Only where each symbol's history is in one file, since a step between two may be a later download."""
    files, given = bars.files, bars.settings
    columns = {repr(_deriving_columns(file)) for file in files}
    is_whole = sum(len(file.spans) for file in files) == len(symbols_in(files))
    if len(columns) > 1 or not (named := _deriving_columns(files[0])) or not is_whole:
        return None
    if given.get("prices") == Prices.ADJUSTED or "price_scale" in given:
        return None
    own = _only(given, "path", "symbols", "end", *_READING)
    own["columns"] = {**own.get("columns", {}), **named}
    try:
        actions = _read(files, replace(_request(job, own), calendar=bars.sessions))
    except FileError as error:
        bars.notes.append(f"No splits or dividends were derived from its adjusted close. {error}")
        return None
    if not len(actions):
        return None
    if "prices" not in given and are(actions, "split").any():
        bars.choose("prices", Prices.RAW.value, "its adjusted close steps at splits")
    elif "prices" not in given:
        bars.choose("prices", Prices.SPLIT_ADJUSTED.value, "its adjusted close shows no split")
    proposal = _linked(job, files, own, [bars], actions)
    proposal.reasons["columns"] = "its actions are derived from the steps in this column, and are marked so"
    return proposal


def _deriving_columns(file: FileProfile) -> dict[str, str]:
    """Its adjusted close, and those of its other columns whose names a feed of actions does not know."""
    match = file.match
    if not ("adj_close" in match.fields and match.header and file.step == DAY):
        return {}
    places = {**match.fields, "date": match.time_columns[0]}
    names = {
        field: match.column_name(places[field]) for field in ("date", "symbol", "close") if field in places
    }
    unusual = {field: name for field, name in names.items() if folded(name) not in NAMES[Kind.ACTIONS][field]}
    return {"derived_from": match.column_name(places["adj_close"]), **unusual}


def _from_lists(job: Job, lists: Sequence[FileProfile], followers: Sequence[Proposal]) -> Proposal:
    symbols = symbols_in(file for each in followers for file in each.files)
    for file in lists:  # one that names no symbol is of the only one
        if len(symbols) == 1 and not file.has_symbols and file.symbol.upper() in ("", symbols[0].upper()):
            file.spans = {symbols[0]: (file.first, file.last)}
    settings = _of_lists(job, lists)
    if all(file.match.form.signature for file in lists) and set(symbols_in(lists)) - set(symbols):
        settings["symbols"] = symbols  # a vendor's list is of a whole market
    return _linked(job, lists, settings, followers)


def _linked(
    job: Job,
    files: Sequence[FileProfile],
    own: dict[str, Any],
    followers: Sequence[Proposal],
    actions: pa.Table | None = None,
) -> Proposal:
    first, symbols = followers[0], symbols_in(file for each in followers for file in each.files)
    start = min((each.settings["start"] for each in followers), key=str)
    settings = _only(first.settings, "venue", "calendar") | {"start": start} | own
    known = frozenset(own.get("symbols") or symbols)
    if actions is None:
        actions = _read(files, replace(_request(job, own), calendar=first.sessions, known_symbols=known))
    subject = job.name or re.sub(r"_(\d+[smhd]|trades|quotes)(_\d+)?$", "", first.name)
    proposal = _proposal(job.free_name(f"{subject[:50]}_actions"), files, actions, settings)
    proposal.calendar = first.calendar
    for each in followers:
        _follow(job, each, proposal, actions)
    lacking = sorted(set(symbols) - set(symbols_in(files)))
    if lacking and all(len(file.spans) == 1 or file.layout.name == "lean" for file in files):
        proposal.notes.append(f"No file has any split or dividend of these symbols: {listing(lacking, 20)}.")
    return proposal


def _follow(job: Job, bars: Proposal, source: Proposal, actions: pa.Table) -> None:
    bars.settings["actions"] = source.name
    if "prices" not in bars.settings and bars.sessions:
        prices, why = choose_prices(bars.files, actions, _request(job, bars.settings), bars.sessions)
        bars.choose("prices", prices.value, why)
    is_a_list = source.files[0].kind.spec.adjusts_prices
    is_open = (
        is_a_list and bars.settings["prices"] == Prices.SPLIT_ADJUSTED and "dividends" not in bars.settings
    )
    if is_open and (basis := choose_dividends(source.files, actions)):
        bars.choose("dividends", basis[0].value, basis[1])


def _alone(job: Job, lists: Sequence[FileProfile], *, only: bool) -> Proposal:
    """For prices that are in the settings already, which are never rewritten."""
    feeds = [feed for feed in job.settings.feeds.values() if feed.kind.spec.prices and not feed.actions]
    own = _of_lists(job, lists)
    settings = {"start": min([_days(lists).first, *(feed.start for feed in feeds)])} | own
    for key in ("calendar", "venue"):
        if len(values := {getattr(feed, key) for feed in feeds}) == 1:
            settings[key] = values.pop()
    name = job.name if job.name and only else job.free_name("actions")
    if only:
        settings |= job.given
    proposal = _proposal(name, lists, _read(lists, _request(job, own)), settings)
    proposal.notes.append(
        f'To use it, give the feed of prices actions = "{name}", and say how they are adjusted: '
        'prices = "raw", "split_adjusted" or "adjusted". Both feeds need the same calendar.'
    )
    return proposal


def _of_lists(job: Job, lists: Sequence[FileProfile]) -> dict[str, Any]:
    for file in lists:
        if "" in file.spans:
            raise UsageError(f"{file.path}: nothing says which symbol its rows are. Give it with --symbol.")
    choices = {key: value for file in lists for key, value in file.choices.items()} | dict(job.given)
    if len({repr(file.judgement.settings) for file in lists}) > 1:
        raise UsageError(
            f"{lists[0].path} and the other lists name their columns differently. Make them alike."
        )
    choices |= lists[0].judgement.settings
    return _path(job, lists) | {"end": "data"} | _only(choices, *_READING)


def _path(job: Job, files: Sequence[FileProfile]) -> dict[str, Any]:
    if not (found := job.path_of(files)):
        raise UsageError(f"No pattern matches just {files[0].path} and its like. Give them plainer names.")
    return found


def _request(job: Job, settings: Mapping[str, Any]) -> ReadRequest:
    return replace(job.request, options=FileOptions(**_only(settings, *FileOptions.model_fields)))


def _only(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _days(files: Sequence[FileProfile]) -> Extent:
    first, last = min(file.first for file in files), max(file.last for file in files)
    return Extent(day_from_number(first // DAY), day_from_number(last // DAY))


def _read(files: Sequence[FileProfile], request: ReadRequest) -> pa.Table:
    """All of their actions, each with its symbol."""
    tables = [provider_schema(Kind.ACTIONS).append(pa.field("symbol", pa.string())).empty_table()]
    for file in files:
        with open_records(file.path, replace(request, kind=Kind.ACTIONS)) as records:
            for table in records.batches():
                named = "symbol" in table.column_names
                symbols = table["symbol"] if named else pa.repeat(next(iter(file.spans)), len(table))
                tables.append(conform(Kind.ACTIONS, table).append_column("symbol", symbols))
    return pa.concat_tables(tables)


def _proposal(
    name: str, files: Sequence[FileProfile], actions: pa.Table, settings: Mapping[str, Any]
) -> Proposal:
    counts = {action: int(are(actions, action).sum()) for action in ActionType}
    *others, last = (counted(count, name) for name, count in counts.items() if count or name in _USUAL)
    summary = f"{', '.join(others)} and {last}"
    table = {"kind": "actions", "provider": "files"}
    table |= _only(settings, "venue", "path", "symbols", "calendar", "start", "end", *settings)
    table = {key: value for key, value in table.items() if value != []}
    return Proposal(name, f"{summary} in {counted(len(files), 'file')}", _days(files), table, files=files)
