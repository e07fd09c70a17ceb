"""The `move` command: a feed's records go to the other store, and its setting follows."""

import os
from collections.abc import Callable

from resources.core.errors import UsageError
from resources.postgres.locks import Connection
from resources.project.editing import set_feed_keys
from resources.settings.model import Feed, Settings, StoreName
from resources.store.feeds import meaning_problem, stored_feeds
from resources.store.lake import at_lake
from resources.store.moving import finish_move, switch_store


def move_feed(
    connection: Connection, settings: Settings, feed: Feed, to: StoreName, on_progress: Callable[[str], None]
) -> None:
    """`on_progress` is given a symbol whenever some of its rows have moved."""
    if feed.kind.spec.cumulative and to != "parquet":
        raise UsageError(f"{feed.name} holds a book, which is always kept in Parquet.")
    stored = stored_feeds(connection).get(feed.name)
    before = feed.model_copy(update={"store": stored.store if stored else to})
    if problem := meaning_problem(connection, before):
        raise UsageError(problem)
    if not os.access(settings.file, os.W_OK):
        raise UsageError(f"{settings.file} cannot be written, and the move must edit it.")
    after = at_lake(settings, feed.model_copy(update={"store": to}))

    def edit_setting() -> None:
        if feed.store != to:
            set_feed_keys(settings.file, {feed.name: {"store": to}})

    if before.store == to:
        edit_setting()
    else:  # the edit is part of the switch, so that no reader finds one without the other
        switch_store(connection, before, after, edit_setting, on_progress)
    if stored:
        finish_move(connection, after, on_progress)
