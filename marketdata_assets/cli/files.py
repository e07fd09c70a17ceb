"""The commands that start from files: `inspect` and `add`."""

import shlex
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marketdata_assets.cli.common import note
from resources.core.errors import MarketdataError, UsageError
from resources.kinds import Kind
from resources.readers.errors import ReadError, UnreadableFilesError

if TYPE_CHECKING:
    from resources.readers.options import ReadRequest

_Kind = Annotated[Kind | None, typer.Option(case_sensitive=False, help="Where the columns do not tell.")]
_Layout = Annotated[str | None, typer.Option(help="A layout's name, where several fit.")]
_Timezone = Annotated[str | None, typer.Option(help="The zone of times that carry none.")]
_Timeframe = Annotated[str | None, typer.Option(help="The length of a bar, like 1m.")]
_Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other setting of a feed, like date_order=dmy."),
]


def inspect(
    file: Annotated[Path, typer.Argument(help="A file of candles, trades or quotes.")],
    kind: _Kind = None,
    layout: _Layout = None,
    timezone: _Timezone = None,
    timeframe: _Timeframe = None,
    settings: _Settings = None,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print every record.")] = False,
) -> None:
    """Show how a file is read. It needs no settings and no database."""
    given = _given(settings, kind=kind, layout=layout, timezone=timezone, timeframe=timeframe)
    request = _request(given)
    if file.is_dir():
        raise UsageError(f"{file} is a folder. Give a file.")
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    for other in _show(file, request, jsonl=jsonl):
        if not jsonl:
            print()
        _show(file, other, jsonl=jsonl)


def _show(file: Path, request: "ReadRequest", *, jsonl: bool) -> list["ReadRequest"]:
    """Gives the requests for the other kinds that it holds, as a recording may."""
    from marketdata_assets.ingest.unread.judging import open_judged
    from marketdata_assets.onboarding.inspection import guesses, json_lines, printable, summary
    from resources.project.editing import toml_value

    with _pointing_to_set(), open_judged(file, request) as (records, judgement):
        if jsonl:
            sys.stdout.writelines(json_lines(records, file))
            if guessed := guesses(records):
                print(f"Guessed: {guessed}.", file=sys.stderr)
        else:
            print(summary(records, file))
    for key, value in judgement.settings.items():
        note(printable(f"Guessed: {key} = {toml_value(value).as_string()}, as {judgement.reasons[key]}."))
    if judgement.question:
        note(printable(f"`add` would ask: {judgement.question}"))
    return records.recording.others if records.recording else []


def add(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or patterns.")],
    name: Annotated[str | None, typer.Option(help="The feed's name.")] = None,
    symbol: Annotated[str | None, typer.Option(help="The symbol of files with no symbol column.")] = None,
    calendar: Annotated[
        str | None, typer.Option(help='"24/7", "FX", an exchange like XNYS, or your own.')
    ] = None,
    kind: _Kind = None,
    layout: _Layout = None,
    timezone: _Timezone = None,
    timeframe: _Timeframe = None,
    settings: _Settings = None,
) -> None:
    """Add a feed for these files to the settings, and print what was chosen."""
    from marketdata_assets.onboarding.add.command import add_feeds

    options = {"kind": kind, "layout": layout, "timezone": timezone, "timeframe": timeframe}
    given = _given(settings, **options, calendar=calendar)
    with _pointing_to_set():
        print(add_feeds(paths, _request(given), given, name=name, symbol=symbol))


@contextmanager
def _pointing_to_set() -> Iterator[None]:
    """A file's error names a feed's setting, and there is no feed yet."""
    try:
        yield
    except (ReadError, UnreadableFilesError) as error:
        if not error.advice:
            raise
        option = shlex.quote(f"{error.advice.key}={error.advice.value}")
        raise MarketdataError(f"{error}\nOn this command, a setting is written like --set {option}") from None


def _given(pairs: list[str] | None, **options: str | None) -> dict[str, Any]:
    """The settings on the command line. A value is TOML, or else plain text."""
    given: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"--set {pair}: write a key and a value, like --set date_order=dmy.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = text
        key = key.replace("-", "_")
        given[key] = text if key == "sheet" and not isinstance(value, str) else value
    return given | {key: str(value) for key, value in options.items() if value}


def _request(given: dict[str, Any]) -> "ReadRequest":
    from pydantic import ValidationError

    from resources.calendars.names import ALWAYS_OPEN
    from resources.readers.options import FileFeed, ReadRequest
    from resources.settings.values import explain

    rest = {"name": "-", "kind": Kind.CANDLES, "provider": "files", "venue": "-", "start": "2000-01-01"}
    try:  # the calendar is left for later, since the settings may define it
        feed = FileFeed.model_validate(rest | given | {"calendar": ALWAYS_OPEN})
    except ValidationError as failure:
        raise UsageError("\n".join(map(": ".join, explain(failure, FileFeed)))) from None
    kind, closes = feed.kind if "kind" in given else None, given.get("calendar", ALWAYS_OPEN) != ALWAYS_OPEN
    return ReadRequest(kind, feed, feed.step or None, exchange_hours=closes, guess=True)
