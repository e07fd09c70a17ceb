"""Using the other cores for work that holds the interpreter's lock."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from itertools import chain, islice
from multiprocessing.connection import wait
from threading import Thread
from typing import Any, TypeVar

from resources.core.errors import MarketdataError

A = TypeVar("A")
T = TypeVar("T")
MOST_PROCESSES = 4

_work: Any = None
_stopped: Any = None


def in_processes(work: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
    """`map`, in order. Items and results are pickled. `work` must use no connection that is open now.

    The workers are forked. Those of loky start afresh, and each spends over a second on imports, a sixth of
    a wide feed's daily update. Forking is safe only on Linux, and a daemon such as Celery's worker may have
    no children, so elsewhere this is plain `map`.
    """
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    items = iter(items)
    first = list(islice(items, min(len(os.sched_getaffinity(0)), MOST_PROCESSES) if forks else 0))
    if len(first) < 2:
        yield from map(work, chain(first, items))
        return
    stopped, stop = multiprocessing.Pipe(duplex=False)
    pool = ProcessPoolExecutor(len(first), multiprocessing.get_context("fork"), _start, (work, stopped))
    try:
        pending = deque(pool.submit(_call, item) for item in first)
        for item in items:
            pending.append(pool.submit(_call, item))
            if len(pending) > 2 * len(first):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise MarketdataError(
            "A worker process was killed, perhaps for want of memory. What was stored is kept: run it again."
        ) from error
    finally:
        with stopped, stop:
            stop.send(None)
            pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any], stopped: Any) -> None:
    global _work, _stopped
    _work, _stopped = work, stopped
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # a progress bar's may have been forked locked
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=_follow, args=[multiprocessing.parent_process()], daemon=True).start()


def _follow(parent: Any) -> None:
    """Stop when the parent does, and end with it: copies of its sockets would keep its locks."""
    if parent.sentinel not in wait([parent.sentinel, _stopped]):
        os.kill(os.getpid(), signal.SIGINT)
        wait([parent.sentinel])
    os._exit(1)


def _call(item: Any) -> Any:
    """Only the work can be interrupted. A result that was half sent would leave the parent waiting."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return None if _stopped.poll() else _work(item)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
