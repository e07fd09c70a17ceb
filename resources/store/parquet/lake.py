"""The folder or bucket that holds the files.

A file is written in the private folder, moved to its feed's public one after its commit, and moved back when
it is retired. So the public folder has current records only, and a reader finds a file in one or the other.
"""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from resources.core.errors import DatabaseError, MarketdataError
from resources.core.locations import locate
from resources.core.redaction import redacted
from resources.records.tables import arrow_copy
from resources.store.parquet.catalogue import FILE_NAME, LakeFile

_PRIVATE = ".private"
_resting: dict[str, tuple[float, str]] = {}  # by location: until when it is not asked again, and why


class LakeError(DatabaseError):
    """The lake cannot be reached, or is not this database's."""


class DamagedFileError(LakeError):
    def __init__(self, file: LakeFile, location: str, problem: str) -> None:
        super().__init__(
            f"{file.feed}: the file {file.name} of {file.symbol} {problem} in {redacted(location)}. "
            "Put it back, or run `marketdata doctor`, which makes its days a gap that `sync` can fill."
        )
        self.problem = problem


class Lake:
    def __init__(self, location: str) -> None:
        self.location, self.local = location, "://" not in location

    def write(self, feed: str, contents: Mapping[str, Any]) -> None:
        """Each under its name, and durably, since the commit that follows counts on it."""
        self._put(self._folder_of(feed), contents)

    def read(self, file: LakeFile) -> pa.Buffer:
        if file.content:
            return arrow_copy(file.content)
        with self._errors(), self.open(file) as stream:
            content = stream.read_buffer()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise DamagedFileError(file, self.location, "was altered")
        return content

    def open(self, file: LakeFile) -> pa.NativeFile:
        """It can be read to its end wherever it is moved meanwhile."""
        if file.content:
            return pa.BufferReader(arrow_copy(file.content))
        places = [self._public(file), self._private(file)][:: 1 if file.published else -1]
        for path in places * 2:  # it moves at most twice
            with self._errors(), suppress(FileNotFoundError):
                return (
                    pa.OSFile(path) if self.local else pa.BufferReader(arrow_copy(self._files.cat_file(path)))
                )
        raise DamagedFileError(file, self.location, "is missing")

    def publish(self, files: Iterable[LakeFile]) -> None:
        self._move({self._private(file): self._public(file) for file in files})

    def withdraw(self, files: Collection[LakeFile]) -> None:
        self._move({self._public(file): self._private(file) for file in files})
        if self.local:
            for folder in {os.path.dirname(self._public(file)) for file in files}:
                with suppress(OSError):  # it has other files
                    os.rmdir(folder)

    def private_names(self, feed: str) -> set[str]:
        with self._errors():
            self._files.invalidate_cache()
            return {path.rpartition("/")[2] for path in self._files.find(self._folder_of(feed))}

    def all_names(self) -> set[str]:
        """Of every file of ours, in either place."""
        with self._errors():
            self._files.invalidate_cache()
            names = (
                path.rpartition("/")[2].removesuffix(".parquet") for path in self._files.find(self._root)
            )
            return {name for name in names if re.fullmatch(FILE_NAME, name)}

    def delete(self, feed: str, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._files.rm_file(f"{self._folder_of(feed)}/{name}")

    def owner(self) -> str | None:
        """The id that the database which writes here has left."""
        with self._errors(), suppress(FileNotFoundError):
            return self._files.cat_file(f"{self._root}/{_PRIVATE}/.owner").decode()

    def claim(self, owner: str) -> None:
        self._put(f"{self._root}/{_PRIVATE}", {".owner": owner.encode()})

    def folder_of(self, file: LakeFile) -> str:
        """Within the lake. A symbol's letters stay as they are, in any script."""
        symbol = re.sub(r"[\x00-\x7f]", lambda found: quote(found[0], safe=""), file.symbol)
        return f"{file.feed}/symbol={symbol}"

    def _public(self, file: LakeFile) -> str:
        return f"{self._root}/{self.folder_of(file)}/{file.name}.parquet"

    def _private(self, file: LakeFile) -> str:
        """With no ending, so that a glob for Parquet files passes over it."""
        return f"{self._folder_of(file.feed)}/{file.name}"

    def _folder_of(self, feed: str) -> str:
        return f"{self._root}/{_PRIVATE}/{feed}"

    def _put(self, folder: str, contents: Mapping[str, Any]) -> None:
        if not self.local:  # with no folder made, so that a mistyped bucket is an error
            for name, content in contents.items():
                with self._errors():
                    self._files.pipe_file(f"{folder}/{name}", bytes(content))
            return
        with self._errors():
            os.makedirs(folder, exist_ok=True)
            for name, content in contents.items():
                Path(folder, name).write_bytes(content)
            _sync([*(f"{folder}/{name}" for name in contents), folder])

    def _move(self, targets: Mapping[str, str]) -> None:
        """By source. One may have been moved before, by a process that died before it could say so."""
        folders = set()
        for source, target in targets.items():
            with self._errors(), suppress(FileNotFoundError):
                if self.local:
                    os.makedirs(folder := os.path.dirname(target), exist_ok=True)
                    os.replace(source, target)
                    folders.add(folder)
                else:
                    self._files.cp_file(source, target)
                    self._files.rm_file(source)
        if folders:
            with self._errors():
                _sync(folders)

    @cached_property
    def _located(self) -> tuple[Any, str]:
        return locate(self.location, "storage.lake")

    @property
    def _files(self) -> Any:
        return self._located[0]

    @property
    def _root(self) -> str:
        return self._located[1]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Each file system has errors of its own.

        A server that fails is left alone for as long as it took to, or else each symbol would wait in turn.
        """
        began, (until, problem) = time.monotonic(), _resting.get(self.location, (0, ""))
        if began < until:
            raise LakeError(problem)
        try:
            yield
        except MarketdataError:
            raise
        except Exception as error:
            cause = str(error).rstrip(".") or type(error).__name__
            problem = redacted(f"The lake at {self.location} cannot be used: {cause}. Check storage.lake.")
            if not (self.local or isinstance(error, FileNotFoundError | PermissionError)):
                _resting[self.location] = 2 * time.monotonic() - began, problem
            raise LakeError(problem) from error


def _sync(paths: Iterable[str]) -> None:
    """Files or folders. It is far quicker once all are written than after each."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
