"""Keeping secrets out of text that is stored or shown, such as the error from a user's own provider."""

import os
import re

from resources.core.errors import UsageError

_SECRET_NAME = re.compile(r"KEY|SECRET|TOKEN|PASSWORD|WEBHOOK|HEARTBEAT_URL|DATABASE_URL", re.IGNORECASE)
_LONGEST = 2000


def redacted(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            text = text.replace(value, f"<{name}>")
    text = re.sub(r"(?<=://)[^/:\s]*:\S{0,5000}@", "<credentials>@", text)
    return text.replace("\0", "").encode(errors="replace").decode()[:_LONGEST]


def checked_url(url: str, source: str, delimiters: str = "/?#[]") -> str:
    """Refuses a password that the URL's reader would cut short, and then show in part as a host or a port."""
    address = re.sub(r"(://[^/]*/[^?]*)\?\w+=.*", r"\1", url)  # less the query, where an @ is harmless
    credentials = re.search(r"://([^/:]*:.*)@", address, re.DOTALL)
    if credentials and set(credentials[1]) & set(delimiters):
        raise UsageError(f"{source}: percent-encode the password, as in %2F for /, and any @ after the host.")
    return url
