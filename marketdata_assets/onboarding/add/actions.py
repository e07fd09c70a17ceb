"""The feed of splits and dividends that goes with new prices: from their own columns, or from lists."""

import glob
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from marketdata_assets.onboarding.add.basis import choose_prices
from marketdata_assets.onboarding.add.lives import Life
from marketdata_assets.onboarding.add.patterns import path_and_symbols
from marketdata_assets.onboarding.add.profile import FileProfile
from marketdata_assets.onboarding.add.proposal import Proposal
from resources.core.errors import UsageError
from resources.core.times import DAY, day_from_number
from resources.core.wording import counted, listing
from resources.kinds import Kind
from resources.readers.matching.actions import has_action_columns
from resources.readers.options import FileOptions, ReadRequest
from resources.readers.reader import open_records
from resources.records.columns import provider_schema
from resources.records.tables import conform
from resources.settings.model import Feed, Prices

# The settings that say how cells are read, whatever the kind.
_READING = (
    "timezone",
    "time_format",
    "date_order",
    "decimal",
    "separator",
    "encoding",
    "sheet",
    "where",
    "columns",
)


def use_map_files(proposals: Sequence[Proposal], maps: Sequence[str], folder: Path) -> None:
    """Lean's bars take their listings from its map files."""
    if len(folders := {Path(name).absolute().parent for name in maps}) > 1:
        raise UsageError("Those map files lie in several folders. Add one market at a time.")
    for place in folders:
        shown = place.relative_to(folder) if place.is_relative_to(folder) else place
        for proposal in proposals:
            if proposal.files[0].layout.name == "lean":
                proposal.settings.setdefault(
                    "listings", f"{glob.escape(shown.as_posix())}/*{Path(maps[0]).suffix}"
                )


@dataclass(frozen=True)
class Linker:
    request: ReadRequest
    given: Mapping[str, Any]
    existing: Mapping[str, Feed]
    empty: set[Path]  # files with no records, which a pattern may match
    folder: Path
    name: str | None
    free_name: Callable[[str], str]

    def propose(self, proposals: Sequence[Proposal], lists: Sequence[FileProfile]) -> list[Proposal]:
        """The feeds of actions. The proposals that take them come to say so."""
        priced = [
            each for each in proposals if each.files[0].kind.spec.prices and "actions" not in each.settings
        ]
        found = []
        for proposal in priced:
            if files := [file for file in proposal.files if has_action_columns(file.match.header)]:
                found.append(self._from_columns(proposal, files))
        if lists:
            rest = [each for each in priced if "actions" not in each.settings]
            alike = [each for each in rest if each.settings["calendar"] == rest[0].settings["calendar"]]
            found.append(self._from_lists(lists, alike) if alike else self._alone(lists, proposals))
        return found

    def _from_columns(self, bars: Proposal, files: Sequence[FileProfile]) -> Proposal:
        keys = ("path", "symbols", "end", *_READING)
        settings = {key: bars.settings[key] for key in keys if key in bars.settings}
        if len(files) < len(bars.files):
            settings |= self._where(files)
        return self._linked(files, settings, [bars])

    def _from_lists(self, lists: Sequence[FileProfile], followers: Sequence[Proposal]) -> Proposal:
        symbols = _symbols([file for each in followers for file in each.files])
        for file in lists if len(symbols) == 1 else ():  # a list that names no symbol is of that one
            if not file.has_symbols and next(iter(file.spans)).upper() in ("", symbols[0].upper()):
                file.spans = {symbols[0]: (file.first, file.last)}
        settings = self._of_lists(lists)
        if all(file.match.form.signature for file in lists) and set(_symbols(lists)) - set(symbols):
            settings["symbols"] = symbols  # a vendor's list is of a whole market
        return self._linked(lists, settings, followers)

    def _linked(
        self, files: Sequence[FileProfile], own: dict[str, Any], followers: Sequence[Proposal]
    ) -> Proposal:
        first, symbols = followers[0], _symbols([file for each in followers for file in each.files])
        shared = {key: first.settings[key] for key in ("venue", "calendar") if key in first.settings}
        settings = shared | {"start": min((each.settings["start"] for each in followers), key=str)} | own
        request = replace(self._reading(own), kind=Kind.ACTIONS, calendar=first.sessions)
        known = frozenset(own.get("symbols") or symbols)
        actions = _read(files, replace(request, known_symbols=known))
        subject = self.name or re.sub(r"_(\d+[smhd]|trades|quotes)(_\d+)?$", "", first.name)
        proposal = _proposal(self.free_name(f"{subject[:50]}_actions"), files, actions, settings)
        proposal.calendar = first.calendar
        for each in followers:
            each.settings["actions"] = proposal.name
            if "prices" not in each.settings and each.sessions:
                prices, why = choose_prices(each.files, actions, self._reading(each.settings), each.sessions)
                each.settings["prices"], each.reasons["prices"] = prices.value, why
            if each.settings["prices"] == Prices.SPLIT_ADJUSTED and files[0].kind is Kind.ACTIONS:
                each.notes.append(
                    f"Its prices are adjusted for splits, so the dividends of {proposal.name} must be too."
                )
        if all(len(file.spans) == 1 or file.layout.name == "lean" for file in files) and (
            lacking := sorted(set(symbols) - set(_symbols(files)))
        ):
            proposal.notes.append(
                f"No file has any split or dividend of these symbols: {listing(lacking, 20)}."
            )
        return proposal

    def _alone(self, lists: Sequence[FileProfile], proposals: Sequence[Proposal]) -> Proposal:
        """For prices that are in the settings already, which are never rewritten."""
        feeds = [feed for feed in self.existing.values() if feed.kind.spec.prices and not feed.actions]
        starts = [day_from_number(min(file.first for file in lists) // DAY), *(feed.start for feed in feeds)]
        own = self._of_lists(lists)
        settings: dict[str, Any] = {"start": min(starts)} | own
        for key in ("calendar", "venue"):
            if len(values := {getattr(feed, key) for feed in feeds}) == 1:
                settings[key] = values.pop()
        if not proposals:
            settings |= self.given
        actions = _read(lists, replace(self._reading(own), kind=Kind.ACTIONS))
        name = self.name if self.name and not proposals else self.free_name("actions")
        proposal = _proposal(name, lists, actions, settings)
        proposal.notes.append(
            f'To use it, give the feed of prices actions = "{name}", and say how they are adjusted: '
            'prices = "raw", "split_adjusted" or "adjusted". Both feeds need the same calendar.'
        )
        return proposal

    def _of_lists(self, lists: Sequence[FileProfile]) -> dict[str, Any]:
        for file in lists:
            if "" in file.spans:
                raise UsageError(
                    f"{file.path}: nothing says which symbol its rows are. Give it with --symbol."
                )
        choices = {key: value for file in lists for key, value in file.choices.items()} | dict(self.given)
        return (
            self._where(lists) | {"end": "data"} | {key: choices[key] for key in _READING if key in choices}
        )

    def _where(self, files: Sequence[FileProfile]) -> dict[str, Any]:
        if not (found := path_and_symbols(files, self.empty, self.folder)):
            raise UsageError(
                f"No pattern matches just {files[0].path} and its like. Give them plainer names."
            )
        patterns, symbols = found
        return {"path": patterns[0] if len(patterns) == 1 else patterns, "symbols": symbols}

    def _reading(self, settings: Mapping[str, Any]) -> ReadRequest:
        options = {key: value for key, value in settings.items() if key in FileOptions.model_fields}
        return replace(self.request, options=FileOptions.model_validate(options))


def _symbols(files: Sequence[FileProfile]) -> list[str]:
    return sorted({symbol for file in files for symbol in file.spans})


def _read(files: Sequence[FileProfile], request: ReadRequest) -> pa.Table:
    """All of their actions, each with its symbol."""
    tables = [provider_schema(Kind.ACTIONS).append(pa.field("symbol", pa.string())).empty_table()]
    for file in files:
        with open_records(file.path, request) as records:
            for table in records.batches():
                named = "symbol" in table.column_names
                symbols = table["symbol"] if named else pa.repeat(next(iter(file.spans)), len(table))
                tables.append(conform(Kind.ACTIONS, table).append_column("symbol", symbols))
    return pa.concat_tables(tables)


def _proposal(
    name: str, files: Sequence[FileProfile], actions: pa.Table, settings: Mapping[str, Any]
) -> Proposal:
    splits = len(actions) - actions["ratio"].null_count
    summary = f"{counted(splits, 'split')} and {counted(len(actions) - splits, 'dividend')}"
    days = Life(
        *(day_from_number(ns // DAY) for ns in (min(f.first for f in files), max(f.last for f in files)))
    )
    keys = dict.fromkeys(("venue", "path", "symbols", "calendar", "start", "end", *settings))
    table = {"kind": "actions", "provider": "files"} | {key: settings[key] for key in keys if key in settings}
    table = {key: value for key, value in table.items() if value != []}
    return Proposal(name, f"{summary} in {counted(len(files), 'file')}", days, table, files=files)
