"""A published plan. Reading one takes no settings and no database."""

import copy
import os
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from replay.errors import ExportWarning, PlanError
from replay.history.arguments import Names
from replay.history.events import Event, events_of, with_sources
from replay.history.frames import to_frame
from replay.notes import GapNote
from replay.plans.display import plan_html
from replay.plans.events_file import (
    EventDigest,
    file_sha256,
    open_native,
    read_tables,
    refuse_unknown_columns,
)
from replay.plans.manifest import EVENTS_FILE, MANIFEST_FILE, Manifest, damaged, load_manifest
from replay.source import FrameSource
from resources.core.errors import UsageError
from resources.core.locations import locate
from resources.core.redaction import redacted
from resources.core.times import parse_time
from resources.kinds import Kind
from resources.records.order import as_runs, merged

if TYPE_CHECKING:
    from replay.history.views import Reading, View
    from replay.plans.exports.exporting import Export


class Plan(FrameSource):
    """Events in the order of `replay_at`. Each reading checks the file first."""

    _where_gaps_are = "plan.gaps lists them."

    def __init__(self, location: str) -> None:
        self._location = location
        self._files, self._folder = locate(location, "plans")
        try:
            text = self._files.cat_file(f"{self._folder}/{MANIFEST_FILE}")
        except (FileNotFoundError, NotADirectoryError):
            if self._files.exists(f"{self._folder}/{EVENTS_FILE}"):
                raise damaged(self.path, f"it has no {MANIFEST_FILE}") from None
            raise UsageError(
                f"There is no plan at {self.path}. Give the folder that holds {MANIFEST_FILE}."
            ) from None
        except OSError as error:
            raise PlanError(f"The plan at {self.path} cannot be read: {redacted(str(error))}") from None
        self._manifest = load_manifest(text, self.path)

    def __repr__(self) -> str:
        return f"Plan(id={self.id!r}, records={self.records}, complete={self.complete})"

    def _repr_html_(self) -> str:
        return plan_html(self._manifest, self.path)

    @property
    def path(self) -> str:
        """Its folder, or its URL with no password."""
        return redacted(self._location) if "://" in self._location else self._location

    @property
    def manifest(self) -> Manifest:
        """A copy."""
        return copy.deepcopy(self._manifest)

    @property
    def id(self) -> str:
        return self._manifest["id"]

    @property
    def records(self) -> int:
        return self._manifest["records"]

    @property
    def complete(self) -> bool:
        return self._manifest["complete"]

    @property
    def as_of(self) -> str:
        return self._manifest["as_of"]

    @property
    def gaps(self) -> list[GapNote]:
        return copy.deepcopy(self._manifest["gaps"])

    @property
    def fingerprint(self) -> str | None:
        """Of the market's content alone. Only a `final` plan in format 2 or later has one."""
        return self._manifest.get("fingerprint")

    @property
    def start_ns(self) -> int:
        """No event is earlier. By the venue's clock, a quote may come before the range that it arrived in."""
        starts = [feed["from"] for feed in self._manifest["feeds"].values()]
        return min(map(parse_time, filter(None, [*starts, self._manifest["events"].get("first_replay_at")])))

    @property
    def end_ns(self) -> int:
        """Of its range. A bar that opened in it may close later, and a tick may arrive later."""
        return max(parse_time(feed["to"]) for feed in self._manifest["feeds"].values())

    @property
    def warm_until_ns(self) -> int | None:
        """Where its warm-up ends, if it has one."""
        return parse_time(until) if (until := self._manifest.get("warm_until")) else None

    def reopened(self) -> "Plan":
        """The same plan, read afresh."""
        plan = Plan(self._location)
        if plan.id != self.id:
            raise damaged(self.path, f"it was plan {self.id} and is now {plan.id}")
        return plan

    def events(self) -> Iterator[Event]:
        return chain.from_iterable(self.event_batches())

    def event_batches(self) -> Generator[Iterator[Event], None, None]:
        """Closing it closes the file."""
        sources = {name: (feed["venue"], feed["timeframe"]) for name, feed in self._manifest["feeds"].items()}
        with closing(self.tables(encoded=True)) as tables:
            if any(feed["kind"] == Kind.BOOK for feed in self._manifest["feeds"].values()):
                # So that no message is cut in two.
                tables = merged([as_runs(tables, "replay_at")], "replay_at")
            for table in tables:
                yield events_of(table if "venue" in table.column_names else with_sources(table, sources))

    def _read(self, feed: Names, view: "View") -> "AbstractContextManager[Reading]":
        from replay.plans.frames import open_feed  # playing a plan does not need it

        return open_feed(self._manifest, self._stored(), feed, view)

    def members(self) -> pd.DataFrame:
        """Which instruments were in its universe on each trading day, shaped like a daily wide frame."""
        from replay.history.universes import members_frame
        from replay.plans.frames import universe_scope

        return members_frame(universe_scope(self._manifest))

    def frames(self, *, exact: bool = False, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Consecutive frames. Prices and sizes are floats, or with `exact` Decimals."""
        with closing(self.tables(columns, encoded=True)) as tables:
            first = 0
            for table in tables:
                yield to_frame(table, exact=exact, first_row=first)
                first += len(table)

    def tables(
        self, columns: Sequence[str] | None = None, *, encoded: bool = False
    ) -> Generator[pa.Table, None, None]:
        """Consecutive Arrow tables. Prices and sizes are `DECIMAL`, or in the first format decimal text."""
        columns = [columns] if isinstance(columns, str) else columns
        has_fills = any(gap["reason"] == "filled" for gap in self._manifest["gaps"])
        if not has_fills or (columns is not None and "filled_from" not in columns):
            yield from self._stored(columns, encoded=encoded)
            return
        from replay.plans.frames import with_fills

        with closing(self._stored(encoded=encoded)) as tables:
            for table in with_fills(self._manifest, tables):
                refuse_unknown_columns(columns, table.schema)
                yield table.select(columns or table.column_names)

    def _stored(
        self, columns: Sequence[str] | None = None, *, encoded: bool = False
    ) -> Generator[pa.Table, None, None]:
        # In a bucket, a second publisher may have been killed after it wrote the same events in other bytes.
        with self.checked_file(any_bytes=self._files.async_impl) as file:
            yield from read_tables(file, columns, encoded=encoded)

    def export(self, folder: str | os.PathLike[str], to: str, *, allow_gaps: bool = False) -> "Export":
        """Write it to a new folder for "nautilus", "hftbacktest", "freqtrade" or "zipline".

        It warns of all that the format could not take as it was. export.json in the folder has that too.
        """
        from replay.plans.exports.exporting import export_plan

        with closing(self._stored()) as tables:
            export = export_plan(self._manifest, tables, Path(folder).expanduser(), to, allow_gaps=allow_gaps)
        if export.notes:
            warnings.warn(" ".join(export.notes), ExportWarning, stacklevel=2)
        return export

    def verify(self) -> None:
        """Read every event, and refuse unless they are the ones that the id stands for."""
        if not holds_events_of(self.reopened()._stored(), self._manifest):
            raise damaged(self.path, "its events are not the ones that its id stands for")

    def check_file(self) -> None:
        """The quick half of `verify`: whether the bytes are those that were published."""
        with self.checked_file():
            pass

    @contextmanager
    def checked_file(self, *, any_bytes: bool = False) -> Iterator[pa.NativeFile]:
        try:
            with open_native(self._files, f"{self._folder}/{EVENTS_FILE}") as file:
                is_same = file_sha256(file) == self._manifest["events"]["file_sha256"]
                if not (is_same or (any_bytes and is_file_of(file, self._manifest))):
                    raise damaged(self.path, f"{EVENTS_FILE} has changed")
                yield file
        except FileNotFoundError:
            raise damaged(self.path, f"it has no {EVENTS_FILE}") from None
        except (OSError, pa.ArrowInvalid) as error:
            raise PlanError(f"The plan at {self.path} cannot be read: {redacted(str(error))}") from None


def holds_events_of(tables: Iterable[pa.Table], manifest: Manifest) -> bool:
    digest = EventDigest()
    for table in tables:
        digest.add(table)
    found = digest.hex(manifest["format"]), digest.by_feed.total()
    return found == (manifest["events"]["digest"], manifest["records"])


def is_file_of(file: pa.NativeFile, manifest: Manifest) -> bool:
    with suppress(OSError, KeyError, pa.ArrowException):
        return holds_events_of(read_tables(file, None, encoded=False), manifest)
    return False


def open_plan(path: str | os.PathLike[str]) -> Plan:
    """The plan in this folder, or at this fsspec URL."""
    location = os.fspath(path)
    return Plan(location.rstrip("/") if "://" in location else str(Path(location).expanduser().absolute()))
