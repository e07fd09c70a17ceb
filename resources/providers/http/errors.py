"""What a vendor's reply means when it is not data: whether to ask again, how soon, and what to say."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

from resources.core.errors import ProviderError
from resources.core.times import DAY, SECOND

# Binance's longest ban. A header that asks for more is not believed.
_LONGEST_BLOCK = 3 * DAY // SECOND
_SHORTEST_BAN = 120


class TransientError(ProviderError):
    """A failure that the same request may not meet again."""


class RateLimitError(TransientError):
    """The host wants a pause from everyone at this address: `seconds` long, where it says."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds, self.host = seconds or 0, ""


class BannedError(ProviderError):
    """The host will not serve this address, so other requests would fare no better."""

    def __init__(self, message: str) -> None:
        super().__init__(message, lasting=True)


class RejectedError(ProviderError):
    """The host turned this request down. `code` is the vendor's own, as text, where the body has one."""

    def __init__(self, message: str, status: int, code: str | None = None) -> None:
        super().__init__(message, lasting=True)
        self.status, self.code = status, code


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Like `suppress`, for a request that is turned down with one of these."""
    try:
        yield
    except RejectedError as error:
        if error.status not in statuses:
            raise


def asked_pause(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds that `Retry-After` or `X-RateLimit-Reset` ask for, by the host's clock if it gives that."""
    try:
        # Date is cut to whole seconds, which can only lengthen the pause.
        now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else now
        if after := headers.get("retry-after"):
            seconds = parsedate_to_datetime(after).timestamp() - now if ":" in after else float(after)
        else:
            seconds = float(headers["x-ratelimit-reset"]) - now
    except (KeyError, ValueError):
        return None
    return min(seconds, _LONGEST_BLOCK) if math.isfinite(seconds) and seconds > 0 else None


def status_error(request: str, status: int, body: str, pause: float | None, about_keys: str) -> ProviderError:
    """The error for a reply whose status is not 200."""
    said = f"{request} answered {status}" + (f" ({excerpt(body)})." if body.strip() else ".")
    if status == 429:
        cause = "The rate limit is spent; other programs at this address share it."
        return RateLimitError(f"{said} {cause}", pause)
    if status == 418:
        way_out = "Stop other programs that call it from this address, and wait for the ban to end."
        return RateLimitError(
            f"{said} The provider has banned this address. {way_out}", pause or _SHORTEST_BAN
        )
    if status == 451:
        return BannedError(
            f"{said} The provider refuses this region, and waiting will not help. "
            "Use a provider or an exchange that serves your country."
        )
    code = _vendor_code(body)
    if status >= 500 or status < 300 or status == 408 or code in ("-1007", "-1008"):
        message = f"{said} The fault is the provider's."
        return RateLimitError(message, pause) if pause and status == 503 else TransientError(message)
    if status in (401, 403):
        return RejectedError(f"{said} Access is denied. {about_keys}", status, code)
    return RejectedError(f"{said} Check the feed's symbols, and its base_url if it has one.", status, code)


def excerpt(body: str) -> str:
    """The start of a body, on one line and safe to print."""
    text = "".join(filter(str.isprintable, " ".join(body[:2000].split())))
    return text if len(text) <= 240 else f"{text[:240]}…"


def _vendor_code(body: str) -> str | None:
    try:
        return str(json.loads(body)["code"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
