"""The command that captures the live feeds with no Dagster."""

from contextlib import closing
from typing import TYPE_CHECKING

from marketdata_assets.cli.common import Feeds, note, project_to_load
from resources.core.errors import MarketdataError, UsageError

if TYPE_CHECKING:
    from resources.settings.model import Settings


def record(feeds: Feeds = None) -> None:
    """Record the live feeds, and store and repair what comes, with no UI or daemon. Ctrl-C stops it."""
    from marketdata_assets.operations.capture.service import Captures
    from marketdata_assets.operations.services import say, stopped_by_signals
    from resources.project.settings_file import settings_text

    stopping, (settings, database) = stopped_by_signals(), project_to_load()
    live, text, said = _live_feeds(settings, feeds or []), settings_text(settings.file), ""
    with closing(Captures(database, say)) as captures:
        captures.keep(settings, feeds)
        note(f"Recording {', '.join(live)}. Ctrl-C stops it.")
        while not stopping.wait(0.5):
            try:
                latest = settings_text(settings.file)
                if latest != text and latest.strip():  # an editor may leave it empty for a moment
                    text = latest
                    settings = project_to_load()[0]
                    say("The settings changed.")
                captures.keep(settings, feeds)
            except (MarketdataError, OSError) as error:  # the earlier settings stay in use
                if str(error) != said:
                    say(error)
                said = str(error)


def _live_feeds(settings: "Settings", names: list[str]) -> list[str]:
    live = [feed.name for feed in settings.select(names) if feed.live]
    others = [name for name in names if name not in live]
    if others or not live:
        problem = f"{others[0]} is not live" if others else f"{settings.file} has no live feed"
        raise UsageError(f"{problem}. Write live = true in the table of a feed whose provider has a stream.")
    return live
