"""The command that captures the live feeds with no Dagster."""

from contextlib import closing

from marketdata_assets.cli.common import Feeds, note, project_to_load
from resources.core.errors import MarketdataError, UsageError


def record(feeds: Feeds = None) -> None:
    """Record the live feeds, and store and repair what comes, with no UI or daemon. Ctrl-C stops it."""
    from marketdata_assets.operations.capture.service import Captures
    from marketdata_assets.operations.services import say, stopped_by_signals
    from resources.project.settings_file import settings_text

    stopping, (settings, database) = stopped_by_signals(), project_to_load()
    live = [feed for feed in settings.select(feeds) if feed.live]
    if not live or (feeds and len(live) < len(set(feeds))):
        which = next((name for name in feeds or () if not settings.feeds[name].live), None)
        problem = f"{which} is not live" if which else f"{settings.file} has no live feed"
        raise UsageError(f"{problem}. Write live = true in the table of a feed whose provider has a stream.")
    with closing(Captures(database, say)) as captures:
        captures.keep(settings, feeds)
        note(f"Recording {', '.join(feed.name for feed in live)}. Ctrl-C stops it.")
        text, said = settings_text(settings.file), ""
        while not stopping.wait(0.5):
            try:
                if text != (text := settings_text(settings.file)) and text.strip():
                    settings = project_to_load()[0]
                    note("The settings changed.")
                captures.keep(settings, feeds)
            except (MarketdataError, OSError) as error:  # the earlier settings stay in use
                if said != (said := str(error)):
                    say(error)
