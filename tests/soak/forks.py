"""The real commands and readers, each in a process of its own that can be stopped at an exact step."""

import multiprocessing
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psycopg
import sqlalchemy
from dagster import AssetKey

from marketdata_assets.api import MarketdataError, connect
from marketdata_assets.cli import main
from marketdata_assets.ingest.commit import book_review
from marketdata_assets.ingest.fetch import batch
from resources.core import s3
from resources.dagster import runs
from resources.store.lake import tidy_lake
from resources.store.parquet import filing, upkeep
from resources.store.parquet.lake import Lake
from tests.pipeline import pipeline
from tests.project import Project
from tests.soak.markets.base import COLUMNS, TIMES

LIMIT_SECONDS = 900  # only for what is stuck: the machine may be very busy
# So that a small feed has several batches, files that merge, pieces that overflow and many checkpoints.
_SMALL = [
    (batch, "SYMBOLS_PER_BATCH", 5),
    (filing, "_FEW_ROWS", 400),
    (filing, "ROWS_IN_PIECES", 320),
    (upkeep, "ROWS_IN_PIECES", 320),
    (upkeep, "_MANY_PIECES", 3),
    (book_review, "ROWS_PER_CHECKPOINT", 8),
]
_CHANGE = re.compile(r"\s*(INSERT|UPDATE|DELETE|COPY|CREATE|ALTER|DROP|TRUNCATE|MERGE|WITH|VACUUM)", re.I)
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.soak.preloaded"])


class Fork:
    """`stop` is a kind of step and a count: it waits at that one until `resume`.

    The kinds are `sql`, before each change and commit; `lake`, before each use of a file; `lake done`; `file`,
    before any other file is made, moved or deleted; and `dagster`, before each change to Dagster's tables.
    """

    def __init__(self, project, work, *arguments, stop=None):
        self.name = " ".join([work.__name__, *arguments]).removeprefix("command ")
        self.log = project.folder / f"fork-{id(self)}.log"
        self.log.write_text("")
        self.stopped, self.ended, self.result, self.steps = False, False, None, 0
        self.pid = None  # of the process that stopped, which may be a worker of this one
        self._pipe, theirs = _forks.Pipe()
        given = project.environment(), self.log, theirs, stop, work, arguments
        self.process = _forks.Process(target=_run, args=given)
        self.process.start()
        theirs.close()

    def rests(self, seconds=0.0):
        """Whether it has stopped or ended, after waiting that long for it."""
        if not (self.stopped or self.ended) and self._pipe.poll(seconds):
            try:
                message = self._pipe.recv()
            except (EOFError, ConnectionError):
                message = None, 0
            if isinstance(message, int):
                self.stopped, self.pid = True, message
            else:
                self.ended, (self.result, self.steps) = True, message
                self.process.join()
        return self.stopped or self.ended

    def resume(self, answer_seconds=s3.ANSWER_SECONDS):
        if self.stopped:
            self.stopped = False
            with suppress(ConnectionError):  # it has ended, as its worker was killed
                self._pipe.send(answer_seconds)

    def kill(self):
        self.process.kill()
        self.process.join()
        self.stopped, self.ended = False, True

    def close(self):
        self.kill()
        self._pipe.close()

    @property
    def output(self):
        return self.log.read_text(errors="replace")


def command(*arguments):
    """Gives its exit status."""
    sys.argv = ["marketdata", *arguments]
    try:
        main()
    except SystemExit as exit:
        return exit.code or 0


def read(feed, way):
    """Gives the feed's records, or the message of the error that it got."""
    store = connect()
    try:
        if way == "duckdb":
            columns = f"symbol, epoch_ns({TIMES[feed]}), {', '.join(COLUMNS[feed])}"
            return sorted(store.duckdb().sql(f"SELECT {columns} FROM {feed}").fetchall())
        if way == "plan":
            plan = store.plan(feed, "2024-01-29", "2024-06-01", allow_gaps=True)
            return as_records(feed, plan.frame(feed, exact=True))
        return as_records(feed, store.frame(feed, exact=True))
    except Exception as error:
        if not (isinstance(error, MarketdataError) or type(error).__module__.endswith("duckdb")):
            raise
        return str(error)


def tidy():
    """As the hourly schedule does."""
    project = _project()
    with project.database.connect() as connection:
        tidy_lake(connection, project.settings)
    return 0


def reconcile():
    """The sensor and its runs, as the daemon would have them. That outlives the database's errors."""
    try:
        with pipeline(_project()) as dagster:
            dagster.settle("reconcile")
    except Exception as error:
        return repr(error)
    # After a run that failed, the sensor asks for nothing until its wait is over.
    return 0 if dagster.cursors["reconcile"] == "{}" else dagster.explanation


def bury():
    """Fails the runs that died, as the sensors do a minute later. No other may be alive."""
    project = _project()
    patch.multiple(runs, _SILENT_IN_A_STEP=0, _SILENT_BETWEEN_STEPS=0).start()
    with pipeline(project) as dagster, project.database.connect() as connection:
        runs.fail_dead_runs(dagster.instance, connection, project.settings)
    return reconcile()


def forget(feed):
    """As a person does who wipes the asset in the UI."""
    with pipeline(_project()) as dagster:
        dagster.instance.wipe_assets([AssetKey(["ods", feed])])


def shown(*feeds):
    """By feed: whether Dagster shows each day's check as passed, and the count of its records."""
    found = {}
    with pipeline(_project()) as dagster:
        for name in feeds:
            days = dagster.materialized(f"ods/{name}")
            found[name] = [
                (day, passed, days.get(day, {}).get("dagster/partition_row_count"))
                for day, passed in sorted(dagster.checked(f"ods/{name}").items())
            ]
    return found


def _project():
    return Project(Path(os.environ["MARKETDATA_CONFIG"]).parent)


def as_records(feed, frame):
    times = frame[TIMES[feed]].astype("int64").tolist()
    return sorted(zip(frame["symbol"], times, *(frame[name] for name in COLUMNS[feed]), strict=True))


def _run(environment, log, pipe, stop, work, arguments):
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    warnings.simplefilter("ignore")
    for setting in _SMALL:
        patch.object(*setting).start()
    if today := environment.get("SOAK_TODAY"):
        patch.object(filing.Filing, "finished_until", lambda *_: int(today)).start()
    kind, wanted = stop or (None, 0)
    steps = multiprocessing.get_context("fork").Value("i")  # its workers count too

    def step(its_kind):
        if its_kind != kind:
            return
        with steps.get_lock():
            steps.value = count = steps.value + 1
        if count == wanted:
            pipe.send(os.getpid())
            s3.ANSWER_SECONDS = pipe.recv()

    _watch(step)
    result = work(*arguments)
    pipe.send((result, steps.get_obj().value))


def _watch(step):
    def watch(owner, name, before, after=None):
        method = getattr(owner, name)

        def watched(*arguments, **options):
            step(before(*arguments))
            result = method(*arguments, **options)
            step(after or "")
            return result

        setattr(owner, name, watched)

    def of_statement(cursor, query, *_):
        text = (
            query
            if isinstance(query, str)
            else query.decode()
            if isinstance(query, bytes)
            else query.as_string(cursor)
        )
        return "sql" if _CHANGE.match(text) else ""

    def of_dagster(connection, cursor, statement, *_):
        step("dagster" if _CHANGE.match(statement) else "")

    def of_file(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir"):
            step("file")

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", of_dagster)
    sys.addaudithook(of_file)
    for name in ("open", "write", "publish", "withdraw", "delete"):
        watch(Lake, name, lambda *_: "lake", "lake done" if name != "open" else None)
    for name in ("execute", "copy"):
        watch(psycopg.Cursor, name, of_statement)
    watch(psycopg.Transaction, "__exit__", lambda *_: "sql")
