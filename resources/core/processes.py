"""Using the other cores for work that holds the interpreter's lock."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice
from multiprocessing.connection import wait
from threading import Thread
from typing import Any, TypeVar

A = TypeVar("A")
T = TypeVar("T")
MOST_PROCESSES = 4

_work: Any = None


def in_processes(work: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
    """`map`, in order. Items and results are pickled. `work` must use no connection that is open now.

    The workers are forked, as starting them afresh would cost more than they save. That is safe only on
    Linux, and a daemon such as Celery's worker may have no children, so elsewhere this is plain `map`.
    """
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    items = iter(items)
    first = list(islice(items, min(len(os.sched_getaffinity(0)), MOST_PROCESSES) if forks else 0))
    if len(first) < 2:
        yield from map(work, chain(first, items))
        return
    pool = ProcessPoolExecutor(len(first), multiprocessing.get_context("fork"), _start, (work,))
    try:
        pending = deque(pool.submit(_call, item) for item in first)
        for item in items:
            pending.append(pool.submit(_call, item))
            if len(pending) > 2 * len(first):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # a progress bar's may have been forked locked
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and lets this item finish
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or its copies of the parent's sockets would keep the parent's locks."""
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(1)


def _call(item: Any) -> Any:
    return _work(item)
