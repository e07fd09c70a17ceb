"""The arguments and first steps that commands share."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from resources.core.errors import UsageError

if TYPE_CHECKING:
    from resources.postgres.database import Database
    from resources.settings.model import Settings

Feeds = Annotated[list[str] | None, typer.Argument(metavar="[FEED]...", help="All of them by default.")]
Jsonl = Annotated[bool, typer.Option("--jsonl", help="Print JSON lines.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]


def project() -> "tuple[Settings, Database]":
    from marketdata_assets.upgrade.settings import load_settings
    from resources.postgres.database import Database

    settings = load_settings()
    return settings, Database.at(settings.home)


def project_to_load() -> "tuple[Settings, Database]":
    from resources.project.editing import pin_starts

    settings, database = project()
    if pin_starts(settings):
        note(f"Wrote today's date into {settings.file}, as the start of each live feed that had none.")
    return settings, database


def project_to_read() -> "tuple[Settings, Database]":
    """For commands that change nothing, and so need no settings file where a database is named."""
    from marketdata_assets.upgrade.settings import open_project

    return open_project()


def database_only() -> "Database":
    """For commands that must work while the settings have a mistake."""
    from resources.postgres.database import Database
    from resources.project.settings_file import home_of, load_settings, settings_file

    database = Database.at(home_of(settings_file()))
    if not database.exists and not settings_file().exists():
        load_settings()  # which says that there are none, and what to do
    return database


def note(text: object) -> None:
    print(text, file=sys.stderr, flush=True)


def confirm(question: str, yes: bool) -> None:
    if not yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UsageError("\nNothing was removed. Answer y, or pass --yes.")
