"""All that a program can name: in Python, on the command line and in the settings.

It prints a line for each, and runs on the code of any release, so it imports nothing of the tests'.
"""

import inspect
import typing
from enum import Enum
from pathlib import Path

import typer

from marketdata_assets import api
from marketdata_assets.cli import app
from resources.providers import registry
from resources.settings import model


def _parameters(name, function):
    """With its place, where it may be given by place."""
    for place, (key, each) in enumerate(inspect.signature(function).parameters.items()):
        if typing.get_origin(each.annotation) is typing.Unpack:
            [options] = typing.get_args(each.annotation)
            yield from (f"{name}({option})" for option in options.__annotations__)
        elif key not in ("self", "cls"):
            yield f"{name}({key})"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name}({key} at {place})"


def _members(name, kind):
    if issubclass(kind, Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in kind)
        return
    if issubclass(kind, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:])
    yield from (f"{name}[{place}] = {key}" for place, key in enumerate(getattr(kind, "_fields", ())))
    ours = [
        base for base in kind.__mro__ if base.__module__.startswith(("marketdata", "replay", "resources"))
    ]
    for key in {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}:
        if not key.startswith("_"):
            yield f"{name}.{key}"
            if inspect.isfunction(member := inspect.getattr_static(kind, key, None)):
                yield from _parameters(f"{name}.{key}", member)


def python_names():
    for name in api.__all__:
        yield f"api.{name}"
        if inspect.isfunction(value := getattr(api, name)):
            yield from _parameters(f"api.{name}", value)
        elif inspect.isclass(value) and name != "Feed":  # whose fields are the settings
            yield from _members(f"api.{name}", value)


def commands(line, command):
    yield line
    for parameter in command.params:
        options = (*parameter.opts, *parameter.secondary_opts)
        yield from (f"{line} {option}" for option in options if option.startswith("-"))
    for word, each in getattr(command, "commands", {}).items():
        yield from commands(f"{line} {word}", each)


def settings():
    tables = {"backfill": model.BackfillSettings, "storage": model.StorageSettings, "dwd": model.DwdSettings}
    later = {"calendars": "CalendarDefinition", "universes": "Universe", "continuous": "Continuous"}
    tables |= {table: getattr(model, name) for table, name in later.items() if hasattr(model, name)}
    for table, keys in tables.items():
        yield from (f"[{table}] {key}" for key in keys.model_fields)
    for provider in registry.BUILT_IN:
        yield f"[feeds] provider = {provider}"
        own = getattr(registry.provider_class(provider, Path()), "feed_model", None)  # 0.1.0 had one for all
        yield from (f"[feeds] {key}" for key in (own or model.Feed).model_fields)
        if own:
            yield from (f"[feeds] {key}, of {provider}" for key in own.model_fields)


def interface():
    return {*python_names(), *commands("marketdata", typer.main.get_command(app)), *settings()}


if __name__ == "__main__":
    print(*sorted(interface()), sep="\n")
