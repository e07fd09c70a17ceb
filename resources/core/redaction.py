"""Keeping secrets out of text that is stored or shown, such as the error from a user's own provider."""

import os
import re

_SECRET_NAME = re.compile(r"KEY|SECRET|TOKEN|PASSWORD|WEBHOOK|DATABASE_URL", re.IGNORECASE)
_LONGEST = 2000


def redacted(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            text = text.replace(value, f"<{name}>")
    text = re.sub(r"(?<=://)[^/@\s]*:[^/@\s]*@", "<credentials>@", text)
    return text.replace("\0", "").encode(errors="replace").decode()[:_LONGEST]
