"""Saying on standard error how far an upgrade has come, since one of many ticks takes minutes."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psycopg

from resources.postgres.locks import Connection

SECONDS_BETWEEN_LINES = 3
_DETAIL = """SELECT coalesce(
    'waiting for process ' || nullif(array_to_string(pg_blocking_pids(%(pid)s), ' and '), ''),
    (SELECT CASE WHEN tuples_total > 0 THEN 'writing ' || 100 * tuples_done / tuples_total
        ELSE 'reading ' || 100 * blocks_done / nullif(blocks_total, 0) END || '%%'
    FROM pg_stat_progress_create_index WHERE pid = %(pid)s))"""


def _say(text: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not undo the work
        print(text, file=sys.stderr, flush=True)


@contextmanager
def upgrade_progress(connection: Connection, old: int, new: int) -> Iterator[Callable[[str], None]]:
    """Gives what names the present step. A migration says more with RAISE INFO."""
    began, finished, doing = time.monotonic(), Event(), ["starting", ""]
    dsn, password, pid = connection.info.dsn, connection.info.password, connection.info.backend_pid

    def step(name: str) -> None:
        doing[:] = name, ""

    def on_notice(notice: psycopg.errors.Diagnostic) -> None:
        doing[1] = notice.message_primary or ""

    def watch() -> None:
        while not finished.wait(SECONDS_BETWEEN_LINES):
            detail = None
            with suppress(psycopg.Error), psycopg.connect(dsn, password=password) as other:
                [(detail,)] = other.execute(_DETAIL, {"pid": pid}).fetchall()
            _say(f"  {time.monotonic() - began:,.0f} s: {', '.join(filter(None, [*doing, detail]))}")

    _say(f"Upgrading the database from format {old} to {new}. If this is stopped, it stays as it was.")
    connection.add_notice_handler(on_notice)
    (watcher := Thread(target=watch, daemon=True)).start()
    try:
        yield step
    finally:
        finished.set()
        connection.remove_notice_handler(on_notice)
    watcher.join()
    _say(f"Upgraded the database in {time.monotonic() - began:,.0f} s.")
