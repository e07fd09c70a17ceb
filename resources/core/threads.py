"""Using a second core where one step releases the interpreter's lock, as Arrow and libpq do."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")


def overlapped(work: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
    """`map`, in order, with each item worked on while the next is made."""
    with ThreadPoolExecutor(1) as worker:
        pending: Future[T] | None = None
        for item in items:
            done = [pending.result()] if pending else []
            pending = worker.submit(work, item)
            yield from done
        if pending:
            yield pending.result()
