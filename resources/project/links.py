"""The links from a feed of prices to others: that of its corporate actions, and those that fill its gaps."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from resources.core.errors import suggestion
from resources.coverage.pairing import other_basis
from resources.settings.model import Feed, Prices


def with_followers_keys(name: str, tables: Mapping[str, Any]) -> Any:
    """A feed's table. One of actions takes what it leaves out from the feeds that name it."""
    table = tables[name]
    followers = [each for each in tables.values() if isinstance(each, dict) and each.get("actions") == name]
    if not followers or not isinstance(table, dict):
        return table
    usual = {key: followers[0][key] for key in ("venue", "calendar", "listings") if key in followers[0]}
    usual |= _widest(followers)
    if str(usual.get("end")).lower() == "data" and "path" not in table:
        del usual["end"]
    return usual | table


def _widest(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """Of the keys that all of them have."""
    starts, ends, symbols = ([table.get(key) for table in tables] for key in ("start", "end", "symbols"))
    lists = (each if isinstance(each, list) else [each] for each in symbols)
    widest = {"start": min(starts, key=str), "end": max(ends, key=str), "symbols": list(chain(*lists))}
    return {key: value for key, value in widest.items() if all(table.get(key) for table in tables)}


def _fill_problems(feed: Feed, feeds: Mapping[str, Feed | None]) -> Iterator[str]:
    if feed.fill_from and not feed.on_grid:
        yield f"only candles can be filled, and this feed has {feed.kind}. Remove it."
        return
    for name in feed.fill_from:
        if name not in feeds or name == feed.name:
            yield f"there is no other feed {name!r}.{suggestion(name, feeds.keys() - {feed.name})}"
        elif (other := feeds[name]) and (key := _first_difference(feed, other)):
            ours, theirs = getattr(feed, key), getattr(other, key)
            yield f"the {key} of {name} is {theirs}, not {ours}. Name a feed like this one."
        elif other and (why := other_basis(feed, other)):
            yield f"{why} Name a feed like this one."


def _first_difference(feed: Feed, other: Feed) -> str | None:
    keys = ["kind", "timeframe", "series"]
    if feed.daily:  # a daily bar's time is the start of its calendar's day
        keys.append("calendar")
    return next((key for key in keys if getattr(feed, key) != getattr(other, key)), None)


def link_problems(feeds: Mapping[str, Feed | None]) -> Iterator[str]:
    for feed in filter(None, feeds.values()):
        yield from (f"feeds.{feed.name}.fill_from: {problem}" for problem in _fill_problems(feed, feeds))
        for name in sorted(feed.paired_with.keys() - feeds.keys()):
            yield f"feeds.{feed.name}.paired_with: there is no feed {name!r}.{suggestion(name, feeds)}"
    for name, feed in feeds.items():
        if not feed or not feed.actions:
            continue
        where, actions = f"feeds.{name}.actions", feeds.get(feed.actions)
        if feed.actions not in feeds:
            yield f"{where}: there is no feed {feed.actions!r}.{suggestion(feed.actions, feeds)}"
        elif not feed.kind.spec.prices:
            yield f"{where}: {feed.kind} have no prices to adjust. Remove it."
        elif actions and not actions.kind.spec.adjusts_prices:
            yield f'{where}: {actions.name} holds {actions.kind}. Name a feed with kind = "actions".'
        elif actions and actions.prices and feed.prices not in (None, Prices.ADJUSTED, actions.prices):
            yield (
                f"{where}: the dividends of {actions.name} are {actions.prices}, and these prices are "
                f"{feed.prices}. Take both from one vendor."
            )
        elif actions and actions.calendar != feed.calendar:
            yield (
                f"{where}: {actions.name} has the calendar {actions.calendar}, so its ex-dates would begin "
                f'at other times. Give it calendar = "{feed.calendar}".'
            )
