"""The command that captures the live feeds with no Dagster."""

from contextlib import closing

from marketdata_assets.cli.common import Feeds, note, project_to_load
from resources.core.errors import UsageError


def record(feeds: Feeds = None) -> None:
    """Record the live feeds, and store and repair what comes, with no UI or daemon. Ctrl-C stops it."""
    from marketdata_assets.operations.capture.service import Captures
    from marketdata_assets.operations.services import say, stopped_by_signals

    stopping, (settings, database) = stopped_by_signals(), project_to_load()
    live = [feed for feed in settings.select(feeds) if feed.live]
    if not live or (feeds and len(live) < len(set(feeds))):
        which = next((name for name in feeds or () if not settings.feeds[name].live), None)
        problem = f"{which} is not live" if which else f"{settings.file} has no live feed"
        raise UsageError(f"{problem}. Write live = true in the table of a feed whose provider has a stream.")
    with closing(Captures(database, say)) as captures:
        captures.keep(settings, feeds)
        note(f"Recording {', '.join(feed.name for feed in live)}. Ctrl-C stops it.")
        while not stopping.wait(0.5):
            captures.keep(settings, feeds)
