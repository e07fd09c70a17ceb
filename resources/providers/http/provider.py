"""What the vendors' providers share: one lazy HTTP client, keys, and downloading ahead of the load."""

from __future__ import annotations

import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, ClassVar, Protocol

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import DAY, SECOND
from resources.kinds import Kind
from resources.providers.base import Answer, F, Instrument, Provider
from resources.providers.http.errors import BannedError, RejectedError
from resources.settings.model import Feed
from resources.settings.values import BaseUrl

if TYPE_CHECKING:
    from resources.providers.http.client import Http

# A bar counts as closed only this long after its close: vendors' replies lag.
CLOSE_MARGIN = 2 * SECOND
_ANSWERS_AHEAD = 2
_FAILURES_IN_A_ROW = 3


class NetworkFeed(Feed):
    """The settings of a vendor that has none of its own."""

    base_url: BaseUrl | None = None


class Vendor(Protocol):
    """The part of a provider that needs httpx and Arrow, which reading the settings must not import."""

    http: Http

    def instrument(self, symbol: str) -> Instrument: ...

    def instrument_since(self, symbol: str, since: int) -> Instrument:
        return self.instrument(symbol)

    def catalog(self) -> Mapping[str, Instrument]:
        return {}

    def expect(self, symbols: Collection[str], span: Span) -> None:
        """These are about to be fetched."""

    def answers(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        """It runs in a thread of its own. Files in `folder` last until all answers have been read."""
        ...

    def close(self) -> None:
        self.http.close()

    def answers_again(self, symbol: str, span: Span, folder: Path) -> Generator[Answer, None, None]:
        return self.answers(symbol, span, folder)


class NetworkProvider(Provider[F]):
    vendor_class: ClassVar[str]  # as "module:Class", to be imported on first use
    all_series = False

    @cached_property
    def _vendor(self) -> Vendor:
        return resolve_name(self.vendor_class)(self.feed, self.context)

    def instrument(self, symbol: str) -> Instrument:
        return self._vendor.instrument(symbol)

    def instrument_since(self, symbol: str, since: int) -> Instrument:
        return self._vendor.instrument_since(symbol, since)

    def reading_ahead(self, symbols: Collection[str], span: Span) -> AbstractContextManager[object]:
        with suppress(Exception):  # each fetch will meet it again, and record it
            self._vendor.expect(symbols, span)
        return nullcontext()

    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        return self._ahead(symbol, span, again=False)

    def fetch_again(self, symbol: str, span: Span) -> Iterator[Answer]:
        return self._ahead(symbol, span, again=True)

    @classmethod
    def with_defaults(cls, feed: F) -> F:
        feed = super().with_defaults(feed)
        unset = feed.kind is Kind.OPEN_INTEREST and not feed.timeframe
        return feed.model_copy(update={"timeframe": "5m"}) if unset else feed

    def _ahead(self, symbol: str, span: Span, *, again: bool) -> Iterator[Answer]:
        """The next answers are downloaded while the caller stores this one."""
        vendor = self._vendor
        with (
            TemporaryDirectory(dir=self._downloads()) as folder,
            closing((vendor.answers_again if again else vendor.answers)(symbol, span, Path(folder))) as given,
        ):
            worker, answers = ThreadPoolExecutor(1, "download"), _with_gaps_marked(given, span)
            try:
                coming = deque(worker.submit(next, answers, None) for _ in range(_ANSWERS_AHEAD))
                while answer := coming.popleft().result():
                    coming.append(worker.submit(next, answers, None))
                    yield answer
            except OSError as error:
                raise ProviderError(f"{folder} cannot be used: {error}. Free some disk.") from error
            finally:
                vendor.http.interrupted.set()
                worker.shutdown(cancel_futures=True)
                vendor.http.interrupted.clear()

    def close(self) -> None:
        if vendor := vars(self).pop("_vendor", None):
            vendor.close()

    def _downloads(self) -> Path:
        """The folder for downloads, cleared of what killed runs left there."""
        root = self.context.scratch / "downloads"
        root.mkdir(parents=True, exist_ok=True)
        for folder in root.iterdir():
            with suppress(FileNotFoundError):  # another run is clearing up too
                if time.time() - folder.stat().st_mtime > DAY / SECOND:
                    shutil.rmtree(folder)
        return root


def _with_gaps_marked(answers: Iterable[Answer], span: Span) -> Iterator[Answer]:
    """Time that no answer covers is lacking. Else other records of its day would make that day look whole."""
    reached = span.start
    for answer in answers:
        if not (skipped := Span(reached, answer.span.start).within(span)).empty:
            yield Answer(skipped, lacking=(skipped,))
        reached = max(reached, answer.span.end)
        yield answer
    if not (skipped := Span(reached, span.end)).empty:
        yield Answer(skipped, lacking=(skipped,))


def key_from_environment(name: str) -> str | None:
    key = os.environ.get(name, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ProviderError(f"{name} holds characters that no key has. Copy the key again.", lasting=True)
    return key or None


def required_key(name: str, base_url: str | None, scheme: str) -> dict[str, str]:
    """As an Authorization header. A gateway at `base_url` may add it itself."""
    if not (key := key_from_environment(name)) and not base_url:
        raise ProviderError(f"This provider needs an account. Put its key in {name}.", lasting=True)
    return {"Authorization": f"{scheme} {key}"} if key else {}


def day_of(moment: int) -> Span:
    """The UTC day that it lies in."""
    return Span(moment // DAY * DAY, moment // DAY * DAY + DAY)


def each_period(
    span: Span, period_of: Callable[[int], Span], answer: Callable[[Span], Iterable[Answer]]
) -> Iterator[Answer]:
    """A day or month that fails does not hold up later ones, unless the host as a whole is at fault."""
    failures: set[ProviderError] = set()  # one file's failure may fail several parts
    while not span.empty:
        part = period_of(span.start).within(span)
        span = Span(part.end, span.end)
        reached = part.start
        try:
            for given in answer(part):
                reached = given.span.end
                yield given
            failures.clear()
        except ProviderError as error:
            if not error.lasting:  # a lasting fault must not cut off the history behind it for ever
                failures.add(error)
            denied = isinstance(error, RejectedError) and error.status in (401, 403)
            if denied or isinstance(error, BannedError) or len(failures) >= _FAILURES_IN_A_ROW:
                raise
            yield Answer(Span(reached, part.end), error=error)
