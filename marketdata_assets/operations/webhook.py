"""Calling the webhook and the outside monitor. Their URLs are secrets, and reach no message."""

import html
import os
from collections.abc import Callable, Sequence

WEBHOOK_VARIABLE = "MARKETDATA_WEBHOOK_URL"
HEARTBEAT_VARIABLE = "MARKETDATA_HEARTBEAT_URL"


def post(lines: Sequence[str], warn: Callable[[str], None]) -> str | None:
    """One message, in the form that Slack takes."""
    text = html.escape("\n".join(lines), quote=False)
    return call("POST", WEBHOOK_VARIABLE, warn, {"text": text, "mrkdwn": False})


def call(method: str, variable: str, warn: Callable[[str], None], body: object = None) -> str | None:
    """Gives what went wrong, if anything."""
    import httpx

    try:
        httpx.request(method, os.environ[variable], json=body, timeout=10).raise_for_status()
    except httpx.HTTPStatusError as error:
        failure = f"status {error.response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        failure = type(error).__name__
    else:
        return None
    warn(f"The URL in {variable} did not take a message ({failure}).")
    return failure
