"""The links from a feed of prices to others: that of its corporate actions, and those that fill its gaps."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from resources.core.errors import suggestion
from resources.coverage.pairing import other_basis
from resources.settings.model import ROLL_RULES, Continuous, Feed, Prices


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


def _basis_problem(feed: Feed, actions: Feed) -> str | None:
    basis = actions.prices or feed.dividends
    if not basis or feed.prices in (None, Prices.ADJUSTED, basis) or feed.converts_dividends:
        return None
    way_out = 'Set dividends = "raw" to convert them' if basis == Prices.RAW else "Take both from one source"
    return f"the dividends of {actions.name} are {basis}, and these prices are {feed.prices}. {way_out}."


def continuous_problems(
    name: str, series: Continuous, feeds: Mapping[str, Feed | None]
) -> Iterator[tuple[str, str]]:
    feed = feeds.get(series.feed)
    if name in feeds:
        yield "feed", f"a feed is called {name} too. Rename one of them."
    if series.feed not in feeds:
        yield "feed", f"name the feed of its contracts.{suggestion(series.feed, feeds)}"
    elif feed and not feed.on_grid:
        yield "feed", f"{feed.name} holds {feed.kind}. Name a feed of candles."
    elif feed and not feed.contracts and (series.roll == "calendar" or series.days_before is not None):
        key = "roll" if series.roll == "calendar" else "days_before"
        yield (
            key,
            f'it needs stated dates, since a last record is no expiry. Give {feed.name} contracts = "FILE".',
        )
    if series.file and "." not in series.file:
        yield "roll", f"give {', '.join(ROLL_RULES)} or a file's name.{suggestion(series.roll, ROLL_RULES)}"


def link_problems(feeds: Mapping[str, Feed | None]) -> Iterator[str]:
    for feed in filter(None, feeds.values()):
        yield from (f"feeds.{feed.name}.fill_from: {problem}" for problem in _fill_problems(feed, feeds))
        for name in sorted(feed.paired_with.keys() - feeds.keys()):
            yield f"feeds.{feed.name}.paired_with: there is no feed {name!r}.{suggestion(name, feeds)}"
        if feed.actions and (problem := _actions_problem(feed, feed.actions, feeds)):
            yield f"feeds.{feed.name}.actions: {problem}"


def _actions_problem(feed: Feed, name: str, feeds: Mapping[str, Feed | None]) -> str | None:
    if name not in feeds:
        return f"there is no feed {name!r}.{suggestion(name, feeds)}"
    if not feed.kind.spec.prices:
        return f"{feed.kind} have no prices to adjust. Remove it."
    if not (actions := feeds[name]):
        return None
    if not actions.kind.spec.adjusts_prices:
        return f'{name} holds {actions.kind}. Name a feed with kind = "actions".'
    if actions.calendar != feed.calendar:
        return (
            f"{name} has the calendar {actions.calendar}, so its ex-dates would begin "
            f'at other times. Give it calendar = "{feed.calendar}".'
        )
    return _basis_problem(feed, actions)
