"""Changing the settings file, whose comments and order stay as the user wrote them."""

import errno
import os
import shutil
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Item

from resources.core.errors import SettingsError
from resources.project.settings_file import settings_text
from resources.settings.model import Settings


def toml_value(value: Any) -> Item:
    """A table is written on one line, and a long list on several."""
    if isinstance(value, list):
        array = tomlkit.item(value)
        return array.multiline(len(array.as_string()) > 90)
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update(value)
    return table


def set_feed_keys(file: Path, feeds: Mapping[str, Mapping[str, Any]], comment: str = "") -> None:
    """The file is replaced in one step. Where that cannot be done, the error has the lines to write."""
    try:
        text = file.read_bytes().decode("utf-8-sig")
        document: Any = tomlkit.parse(text)
        for name, keys in feeds.items():
            table = document["feeds"][name]
            for key, value in keys.items():
                item = toml_value(value)
                table[key] = item.comment(comment) if comment and not isinstance(table, InlineTable) else item
        edited = tomlkit.dumps(document).replace("\r\n", "\n")
        tomllib.loads(edited)
        _replace(file.resolve(), edited.replace("\n", "\r\n" if "\r\n" in text else "\n"))
    except (OSError, ValueError) as error:
        problems = [f"it cannot be written ({getattr(error, 'strerror', error)}), and needs these lines."]
        for name, keys in feeds.items():
            problems += [f"under [feeds.{name}]: {key} = {toml_value(keys[key]).as_string()}" for key in keys]
        raise SettingsError(file, problems) from error


def pin_starts(settings: Settings) -> bool:
    """A live feed with no start begins on the day that it is first loaded. Whether the file was changed."""
    if not (live := [feed for feed in settings.feeds.values() if feed.live]):
        return False
    tables = tomllib.loads(settings_text(settings.file)).get("feeds", {})
    if starts := {f.name: {"start": f.start} for f in live if "start" not in tables.get(f.name, ["start"])}:
        set_feed_keys(settings.file, starts, "when its recording began")
    return bool(starts)


def _replace(file: Path, text: str) -> None:
    if not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, "Permission denied")
    draft, before = file.with_name(f".{file.name}.new"), file.stat()
    with draft.open("wb") as stream:
        shutil.copymode(file, draft)
        with suppress(PermissionError):  # only root can give a file away
            os.chown(draft, before.st_uid, before.st_gid)
        stream.write(text.encode())
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
