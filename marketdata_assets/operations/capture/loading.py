"""Storing what one feed's recorder writes. Whatever fails, a batch waits on disk until it is stored."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import psycopg
import pyarrow as pa

from marketdata_assets.freshness.recorder import Report
from marketdata_assets.ingest.fetch.batch import Evidence, Fetched
from marketdata_assets.ingest.fetch.buffer import Origin, Parts
from marketdata_assets.ingest.live.messages import set_aside
from marketdata_assets.ingest.live.reading import Arrived, Reading, SegmentReader
from marketdata_assets.ingest.live.segments import recording_folder
from marketdata_assets.loader import Loader, connected_loader
from resources.core.errors import ProviderError
from resources.core.intervals import Span, hull
from resources.core.redaction import redacted
from resources.core.times import MINUTE, SECOND, format_time
from resources.core.wording import counted
from resources.postgres.database import Database
from resources.providers.stream import Stream
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Settings
from resources.store.backends import record_store
from resources.store.ledger import now_ns
from resources.store.scheduler_state import RECORDER

_RETRY = SECOND
_LATENCIES_KEPT = 30


class LiveLoader:
    def __init__(
        self, settings: Settings, database: Database, stream: Stream, say: Callable[[str], None]
    ) -> None:
        self._settings, self._database, self._stream, self._say = settings, database, stream, say
        self._feed, self._folder = stream.feed, recording_folder(settings.home, stream.feed.name)
        self._reader, self._unstored = SegmentReader(stream, self._folder), list[Reading]()
        self._report, self._latencies = Report(loaded_until=now_ns()), deque[int](maxlen=_LATENCIES_KEPT)
        self._connection, self._loader, self._failure = ExitStack(), None, ""
        self._told_of_outside = False
        self.is_handing_over = False  # to another loader, while the recorder goes on
        self.reports = True  # on how the recorder is doing

    def run(self, stopping: threading.Event) -> None:
        """Once told to stop, it stores what is left if it can."""
        with self._connection:
            while True:
                began, last = now_ns(), stopping.is_set()
                if last and self.is_handing_over:
                    return
                more = self._attempt(stopped=last)
                if last and not more:
                    return
                # By the wall clock, so that all feeds commit together and a follower need not wait for any.
                every = _RETRY if more is None else self._feed.commit_every
                stopping.wait(0 if more else min(began - began % every + every - now_ns(), every) / SECOND)

    def _attempt(self, *, stopped: bool) -> bool | None:
        """Whether more waits already. None if it failed."""
        try:
            more = self.load(stopped=stopped)
        except Exception as error:
            cause = redacted(" ".join(str(error).split()) or repr(error))
            if not self._failure:
                self._say(f"Nothing can be stored, so messages wait in {self._folder}. {cause}")
            self._failure = cause
            with suppress(psycopg.Error):
                self._tell(trouble=f"its messages cannot be stored: {cause.rstrip('.')}", stopped=stopped)
            self._connection.close()
            self._loader = None
            return None
        if self._failure:
            self._say("Messages are being stored again.")
        self._failure = ""
        return more

    def load(self, *, stopped: bool = False) -> bool:
        """One batch. Whether more may wait already."""
        if not self._loader:
            self._loader = self._connection.enter_context(
                connected_loader(self._settings, self._database, self._feed)
            )
        retried = bool(self._unstored)
        if not retried:
            self._unstored.append(self._read())
        [reading] = self._unstored
        self._commit(self._loader, reading.arrived)
        self._keep_unreadable(reading.unreadable)
        self._unstored.clear()
        self._note(reading)
        more = reading.has_more or retried
        self._tell(stopped=stopped and not more)
        self._reader.finish_batch(is_last=stopped and not more)
        return more

    def _read(self) -> Reading:
        try:
            return self._reader.read()
        except Exception:  # it may have got half-way
            self._reader = SegmentReader(self._stream.provider.stream(), self._folder)
            raise

    def _commit(self, loader: Loader, arrived: Sequence[Arrived]) -> None:
        at = now_ns()
        if not (batch := [self._as_load(loader, each, at) for each in arrived]):
            return
        loader.require_space()
        try:
            loader.committer.commit(batch, loader.outcome)
        except (ProviderError, psycopg.DataError):  # a value that no store can hold must not stop the others
            loader.commit(batch)
            for failure in loader.outcome.failures:
                self._say(
                    f"Some records of {failure.symbol} cannot be stored, and are a gap. {failure.cause}"
                )
            loader.outcome.failures.clear()

    def _as_load(self, loader: Loader, arrived: Arrived, at: int) -> Fetched:
        symbol, rows, streamed, may_be_stored = arrived
        if may_be_stored and self._feed.kind.spec.identity:
            rows = self._without_stored(loader, symbol, rows)
        times = integers(rows["time_ns"])
        records = (
            Span(int(times.min()), int(times.max()) + max(self._feed.step, 1)) if len(times) else Span(0, 0)
        )
        span = hull([records, *streamed.covered, *streamed.jumps])
        origin = Origin("the stream", 0, self._stream.history_has_dense_ids)
        return Fetched(symbol, span, Parts.of(origin, rows), Evidence(at, streamed=streamed))

    def _without_stored(self, loader: Loader, symbol: str, rows: pa.Table) -> pa.Table:
        """A record that comes again keeps its first arrival time."""
        times, name = integers(rows["time_ns"]), self._feed.kind.spec.identity[0]
        earlier = MINUTE if self._feed.kind.time_field == "received_at" else 0
        around = Span(int(times.min()) - earlier, int(times.max()) + 1 + earlier)
        with loader.connection.transaction():
            stored = record_store(loader.connection, self._feed).versions(symbol, around)
        return rows.filter(pc.invert(pc.is_in(rows[name], stored[name].combine_chunks())))

    def _keep_unreadable(self, messages: pa.Table) -> None:
        if len(messages):
            path, first = set_aside(self._folder, messages), format_time(messages["received_ns"][0].as_py())
            self._say(
                f"{counted(len(messages), 'message')} cannot be read, the first at {first}. See {path}."
            )

    def _note(self, reading: Reading) -> None:
        if reading.outside and not self._told_of_outside:
            self._told_of_outside = True
            self._say("Some records are of days before its start or after its end, and are not stored.")
        self._latencies.extend(filter(None, [reading.latency]))
        report = self._report._replace(latency=min(self._latencies, default=None))
        for block in reading.blocks:
            report = report._replace(
                loaded_until=block.at, trouble=block.header.get("trouble", report.trouble)
            )
        self._report = report

    def _tell(self, **changes: object) -> None:
        if self._loader and self.reports:
            RECORDER.update(
                self._loader.connection, self._report._asdict() | changes | {"at": now_ns()}, self._feed.name
            )
