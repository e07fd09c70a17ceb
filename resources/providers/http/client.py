"""The one HTTP layer: time-outs, bounded retries, the shared rate budget, and keys kept to one host."""

import json
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import tenacity

from resources.core.errors import ProviderError
from resources.core.times import SECOND, format_duration
from resources.providers.base import ProviderContext
from resources.providers.http.budget import MINUTE_BURST, Allowance, HostBudgets, share_of_minute
from resources.providers.http.errors import (
    BannedError,
    RateLimitError,
    TransientError,
    asked_pause,
    excerpt,
    status_error,
)

T = TypeVar("T")
log = logging.getLogger(__name__)

ATTEMPTS = 6
FIRST_WAIT = 0.2  # seconds; it doubles with each attempt
# A run waits this long for a host. Beyond it the load fails, and is repaired later, so that no worker idles.
LONGEST_WAIT = 65
TIMEOUT = httpx.Timeout(30, connect=10)
MAX_JSON_BYTES = 200_000_000
_MAX_REDIRECTS, _MOST_TIME_OUTS = 5, 4
# What reading a reply of the wrong shape raises. Arrow's errors derive from these.
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    NotImplementedError,
    ArithmeticError,
)


@dataclass(frozen=True)
class HttpPolicy:
    """How one vendor is to be called."""

    headers: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # headers that hold secrets
    about_keys: str = "Its firewall may be blocking this address; try again later."
    burst: float = MINUTE_BURST
    # Sees the headers of each good reply, and gives the seconds that all runs should pause for.
    observe: Callable[[Mapping[str, str]], float | None] = lambda headers: None
    # Sees the start of each body that is not data, and gives the vendor's own error for it, if it has one.
    explain: Callable[[str], ProviderError | None] = lambda body: None
    rate_pause: float = 0  # seconds, after a 429 that does not say how long
    transport: httpx.BaseTransport | None = None


class Http:
    """`base_url` takes the place of the scheme and host of every URL."""

    def __init__(self, context: ProviderContext, base_url: str | None, policy: HttpPolicy) -> None:
        self._base_url, self._policy = base_url, policy
        self._budgets = HostBudgets(context)
        self._client = httpx.Client(
            timeout=TIMEOUT, headers={"User-Agent": "marketdata-assets"}, transport=policy.transport
        )
        # A host that bars us, stays over its limit or has stopped answering is not asked for each symbol.
        self._given_up: dict[str, ProviderError] = {}
        self._time_outs = Counter[str]()  # in a row
        # While it is set, waits and downloads end at once.
        self.interrupted = threading.Event()

    def close(self) -> None:
        self._client.close()
        self._budgets.close()

    def forgive(self) -> None:
        """Ask again the hosts that were given up on, as a client that runs for days must."""
        self._given_up.clear()
        self._time_outs.clear()

    def located(self, url: str) -> str:
        """Where a request for `url` really goes."""
        path = urlsplit(url)._replace(scheme="", netloc="").geturl()
        return self._base_url + path if self._base_url else url

    def json(
        self,
        url: str,
        read: Callable[[Any], T],
        params: Mapping[str, Any] | None = None,
        *,
        cost: float = 0,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        content: str | None = None,
        parse_int: Callable[[str], Any] = str,
        allowance: Allowance | None = None,
    ) -> T:
        """`read` is given the body with its numbers as text."""

        def decoded(body: bytes) -> T:
            return read(json.loads(body, parse_float=str, parse_int=parse_int, parse_constant=str))

        parts = {"cost": cost, "headers": headers, "content": content, "allowance": allowance}
        return self.parsed(url, decoded, "the expected JSON", params, method=method, **parts)

    def parsed(
        self,
        url: str,
        read: Callable[[bytes], T],
        expected: str,
        params: Mapping[str, Any] | None = None,
        *,
        method: str = "GET",
        **parts: Any,
    ) -> T:
        """A body that `read` cannot read is asked for again."""

        def attempt() -> T:
            with self._reply(method, url, params=params, **parts) as reply:
                body = self._body(reply, MAX_JSON_BYTES)
                if len(body) > MAX_JSON_BYTES:
                    raise ProviderError(f"{self.located(url)} sent over {MAX_JSON_BYTES:,} bytes.")
                try:
                    return read(body)
                except _MALFORMED:
                    explained = self._policy.explain(self._redact(body))
                    raise explained or self.not_data(url, body, expected) from None

        return self.retrying(attempt)

    def text(self, url: str) -> str:
        """A short body, in one attempt."""
        with self._reply("GET", url) as reply:
            return self._body(reply, 10_000).decode(errors="replace")

    def download(self, url: str, path: Path) -> None:
        """Save the file in one attempt. The caller checks it inside `retrying`."""
        uncompressed = {"Accept-Encoding": "identity"}
        try:
            with self._reply("GET", url, headers=uncompressed) as reply, path.open("wb") as file:
                for chunk in reply.iter_raw():
                    self._pause(0)
                    file.write(chunk)
        except OSError as error:
            raise ProviderError(f"{path} cannot be written: {error.strerror}. Free some disk.") from error

    def touch(self, url: str) -> None:
        """Ask for a file without reading it. Some hosts refuse HEAD."""

        def attempt() -> None:
            with self._reply("GET", url) as reply:
                if "html" in reply.headers.get("content-type", ""):
                    raise self.not_data(url, self._body(reply, 10_000), "the file")

        self.retrying(attempt)

    def not_data(self, url: str, body: bytes, expected: str) -> TransientError:
        return TransientError(
            f"{self.located(url)} answered 200, but not with {expected}: {excerpt(self._redact(body))!r}. "
            "A proxy, a firewall or an outage may be in the way."
        )

    def retrying(self, attempt: Callable[[], T]) -> T:
        too_slow = tenacity.stop_after_attempt(2) & tenacity.stop_after_delay(LONGEST_WAIT)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS) | too_slow,
            wait=tenacity.wait_exponential(FIRST_WAIT / 2) + tenacity.wait_random_exponential(FIRST_WAIT / 2),
            sleep=self._pause,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except TransientError as error:
            tries = retrying.statistics["attempt_number"]
            message = f"{error} It was asked {tries} times; the next sync asks again."
            failure = ProviderError(message, lasting=error.lasting)
            if isinstance(error, RateLimitError):
                self._given_up[error.host] = failure
            raise failure from None

    @contextmanager
    def _reply(
        self,
        method: str,
        url: str,
        cost: float = 0,
        headers: Mapping[str, str] | None = None,
        allowance: Allowance | None = None,
        **parts: Any,
    ) -> Iterator[httpx.Response]:
        """A reply of status 200, with its body unread."""
        url = self.located(url)
        host = urlsplit(url).netloc.lower()
        headers = {**self._policy.headers, **self._policy.keys, **(headers or {})}
        try:
            request = self._client.build_request(method, url, headers=headers, **parts)
            if refusal := self._given_up.get(host):
                raise refusal.with_traceback(None)
            if allowance:
                share = share_of_minute(allowance.minutes, allowance.requests)
                self._await_turn(f"{host} {allowance.name}", share, allowance.minutes * MINUTE_BURST)
            self._await_turn(host, cost, self._policy.burst)
            reply = self._send(request)
            self._time_outs[host] = 0
            with closing(reply):
                self._check(reply, url, host)
                yield reply
        except BannedError as error:
            if not self.interrupted.is_set():
                self._given_up[host] = error
            raise
        except RateLimitError as error:
            error.host = host
            self._budgets.block(host, error.seconds or self._policy.rate_pause or 10 * FIRST_WAIT)
            if error.seconds > LONGEST_WAIT:
                raise BannedError(f"{error} It asks for a pause of {_duration(error.seconds)}.") from None
            raise
        except (httpx.InvalidURL, httpx.HTTPError) as error:
            raise self._unanswered(error, url, host) from None

    def _unanswered(self, error: Exception, url: str, host: str) -> ProviderError:
        if isinstance(error, httpx.InvalidURL):
            return ProviderError(f"{url} cannot be asked for: {error}", lasting=True)
        if not isinstance(error, httpx.TimeoutException):
            cause = f"{type(error).__name__}: {self._redact(str(error).encode())}"
            return TransientError(f"The connection to {url} failed or was cut ({cause}). Check the network.")
        seconds = TIMEOUT.connect if isinstance(error, httpx.ConnectTimeout) else TIMEOUT.read
        message = (
            f"The request to {url} timed out, with no answer for {seconds:g} s. Check the network, "
            "any proxy or firewall, the provider's status page, and base_url if the feed has one."
        )
        self._time_outs[host] += 1
        if self._time_outs[host] >= _MOST_TIME_OUTS:
            self._given_up[host] = ProviderError(f"{message} The next run asks again.")
        return TransientError(message)

    def _check(self, reply: httpx.Response, url: str, host: str) -> None:
        if reply.status_code != 200:
            pause = asked_pause(reply.headers, time.time())
            body = self._redact(self._body(reply, 10_000))
            explained = None if pause else self._policy.explain(body)
            raise explained or status_error(url, reply.status_code, body, pause, self._policy.about_keys)
        if pause := self._policy.observe(reply.headers):
            self._budgets.block(host, pause)

    def _send(self, request: httpx.Request) -> httpx.Response:
        """Follows redirects itself, since httpx would take a key in a vendor's own header along."""
        first = request.url
        for _ in range(_MAX_REDIRECTS):
            reply = self._client.send(request, stream=True)
            if reply.next_request is None:
                return reply
            reply.close()
            request = reply.next_request
            if (request.url.scheme, request.url.netloc) != (first.scheme, first.netloc):
                for name in self._policy.keys:
                    request.headers.pop(name, None)
        raise httpx.TooManyRedirects("too many redirects")

    def _await_turn(self, host: str, cost: float, burst: float) -> None:
        self._pause(0)
        while wait := self._budgets.book(host, cost, burst):
            if wait > LONGEST_WAIT:
                raise BannedError(
                    f"{host} has asked this address to keep away (429 or 418) for another {_duration(wait)}. "
                    "Nothing is sent to it until then; sync again afterwards."
                )
            if wait > 5:
                log.info("Waiting %s for the rate limit of %s", _duration(wait), host)
            self._pause(wait + random.uniform(0, 0.05))

    def _pause(self, seconds: float) -> None:
        if self.interrupted.wait(seconds):
            raise BannedError("The download was stopped.")

    def _body(self, reply: httpx.Response, limit: int) -> bytes:
        """It stops once it is past `limit`."""
        body = bytearray()
        for chunk in reply.iter_bytes():
            self._pause(0)
            body += chunk
            if len(body) > limit:
                break
        return bytes(body)

    def _redact(self, body: bytes) -> str:
        """Error pages may repeat the request's headers."""
        text = body[:10_000].decode(errors="replace")
        secrets = {
            value.removeprefix("Bearer ").removeprefix("Token ") for value in self._policy.keys.values()
        }
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "[key]")
        return text


def _duration(seconds: float) -> str:
    return format_duration(round(seconds) * SECOND)
