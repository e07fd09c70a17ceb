"""Replies that are kept on disk for a while, so that other runs and feeds need not ask for them again."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from resources.core.times import DAY, SECOND
from resources.providers.base import ProviderContext


class KeptReplies:
    """Each is JSON, under a key that says all that it depends on."""

    def __init__(self, context: ProviderContext, vendor: str, lifetime: int) -> None:
        self._folder = (context.shared or context.scratch) / vendor
        self._now = context.now
        self._lifetime = lifetime
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another run is clearing up too
                if time.time() - path.stat().st_mtime > DAY / SECOND:
                    path.unlink()

    def get(self, *key: object) -> Any:
        with suppress(OSError, ValueError):
            at, value = json.loads(self._path(key).read_bytes())
            return value if 0 <= self._now() - at < self._lifetime else None
        return None

    def put(self, value: Any, *key: object) -> None:
        with suppress(OSError):  # then it is asked for again
            (draft := self._folder / uuid4().hex).write_text(json.dumps([self._now(), value]))
            draft.replace(self._path(key))

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()
