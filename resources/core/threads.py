"""Using a second core where a step releases the interpreter's lock, and not waiting for a slow step."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from threading import Thread
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")


def overlapped(work: Callable[[A], T], items: Iterable[A]) -> Generator[T]:
    """`map`, in order, with each item worked on while the next is made."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:  # a thread would cost more than a small job
        yield from map(work, first)
        return
    with ThreadPoolExecutor(1) as worker:
        pending: Future[T] | None = None
        for item in chain((first.pop(0) for _ in range(2)), items):
            done = [pending.result()] if pending else []
            pending = worker.submit(work, item)
            yield from done
        if pending:
            yield pending.result()


def in_parallel(work: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """`map`, on as many cores as there are, up to four."""
    if len(items := list(items)) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as workers:
        return list(workers.map(work, items))


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, one that hangs here does not keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
