"""The links from a feed of prices to others: that of its corporate actions, and those that fill its gaps."""

from collections.abc import Iterator, Mapping
from typing import Any

from resources.core.errors import suggestion
from resources.kinds import Kind
from resources.settings.model import Feed


def with_inherited(name: str, tables: Mapping[str, Any]) -> Any:
    """A feed's table. One of actions takes what it leaves out from the feeds that name it."""
    table = tables[name]
    followers = [
        other for other in tables.values() if isinstance(other, dict) and other.get("actions") == name
    ]
    if not followers or not isinstance(table, dict):
        return table
    first = followers[0]
    usual = {key: first[key] for key in ("venue", "calendar", "listings") if key in first}
    given = {key: [other.get(key) for other in followers] for key in ("start", "end", "symbols")}
    if all(given["start"]):
        usual["start"] = min(given["start"], key=str)
    if all(given["end"]) and (str(end := max(given["end"], key=str)).lower() != "data" or "path" in table):
        usual["end"] = end
    if all(given["symbols"]):
        usual["symbols"] = [
            s for each in given["symbols"] for s in (each if isinstance(each, list) else [each])
        ]
    return usual | table


def _fill_problems(feed: Feed, feeds: Mapping[str, Feed | None]) -> Iterator[str]:
    if feed.fill_from and feed.kind is not Kind.CANDLES:
        yield f"only candles can be filled, and this feed has {feed.kind}. Remove it."
        return
    for name in feed.fill_from:
        if name not in feeds or name == feed.name:
            yield f"there is no other feed {name!r}.{suggestion(name, feeds.keys() - {feed.name})}"
        elif other := feeds[name]:
            # A daily bar's time is the start of its calendar's day.
            keys = ("kind", "timeframe", "series", *["calendar"] * feed.daily)
            unlike = [key for key in keys if getattr(feed, key) != getattr(other, key)]
            if unlike := unlike or ["prices"] * (len({feed.prices, other.prices} - {None}) > 1):
                ours, theirs = (getattr(each, unlike[0]) for each in (feed, other))
                yield f"the {unlike[0]} of {name} is {theirs}, not {ours}. Name a feed like this one."


def link_problems(feeds: Mapping[str, Feed | None]) -> Iterator[str]:
    for feed in filter(None, feeds.values()):
        yield from (f"feeds.{feed.name}.fill_from: {problem}" for problem in _fill_problems(feed, feeds))
    for name, feed in feeds.items():
        if not feed or not feed.actions:
            continue
        where, actions = f"feeds.{name}.actions", feeds.get(feed.actions)
        if feed.actions not in feeds:
            yield f"{where}: there is no feed {feed.actions!r}.{suggestion(feed.actions, feeds)}"
        elif not feed.kind.spec.prices:
            yield f"{where}: {feed.kind} have no prices to adjust. Remove it."
        elif actions and actions.kind is not Kind.ACTIONS:
            yield f'{where}: {actions.name} holds {actions.kind}. Name a feed with kind = "actions".'
        elif actions and actions.calendar != feed.calendar:
            yield (
                f"{where}: {actions.name} has the calendar {actions.calendar}, so its ex-dates would begin "
                f'at other times. Give it calendar = "{feed.calendar}".'
            )
