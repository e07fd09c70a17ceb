"""The folders of zipline's `csvdir` bundle, and an extension that ingests what that leaves out too."""

import shutil
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import exchange_calendars
import numpy as np
import pandas as pd
import pyarrow as pa

from replay.errors import ExportError
from replay.plans.exports.draft import Draft
from replay.plans.exports.markets import Market
from resources.calendars.calendar import Calendar, feed_calendar, load_calendar
from resources.calendars.names import ALWAYS_OPEN
from resources.core.times import DAY, MINUTE
from resources.kinds import Kind
from resources.records.bars import PRICES, RULES, longer_bars
from resources.records.decimals import joined
from resources.records.tables import pc
from resources.records.trading_days import integers
from resources.settings.model import Feed

TAKES = "bars of trades of 1d or 1m, and actions"
HOLDS = {Kind.CANDLES: (*PRICES, "volume"), Kind.ACTIONS: ()}
_LARGEST, _MOST_ROUNDING = 2**32 - 1, 0.001  # it keeps volumes, and prices in thousandths, in 32 bits


def takes(feed: Feed) -> bool:
    return feed.kind is Kind.CANDLES and feed.series == "trades" and feed.step in (DAY, MINUTE)


def write(draft: Draft, markets: Sequence[Market]) -> None:
    feeds = {feed.name: feed for market in markets for feed in market.feeds.values()}
    (calendar, known_as), ends = _calendar(list(feeds.values())), []
    for market in markets:
        name = f"{quote(market.name, safe='').replace('.', '%2E')}.csv"  # `csvdir` cuts a name at a dot
        days, more = _days(draft, market, calendar, name), {}
        if not len(days):
            continue
        frame = _frame(draft, market, days, integers(days["trading_day"]).astype("M8[D]"))
        frame = _every_session(draft, market, calendar, frame)
        frame, more["pay_dates"] = _with_actions(draft, market, frame)
        frame.to_csv(draft.file(market, "daily", name))
        ends += [f"{day:%Y-%m-%d}" for day in frame.index[[0, -1]]]
        if market.contract:
            draft.note(
                "Given a multiplier of 1, since none is stated", not market.contract["multiplier"], "contract"
            )
        draft.describe(market, market.name, file=name, **more)
    if not draft.instruments:
        raise ExportError(f"The plan has no bar in the sessions of {calendar.name}.")
    days = calendar.session_days
    lengths = calendar.day_closes(days) - calendar.hours.next_open(calendar.day_starts(days))
    draft.more = {"calendar": known_as, "minutes_per_day": int(lengths.max() // MINUTE)}
    draft.more |= {"first_session": min(ends), "last_session": max(ends)}
    shutil.copyfile(Path(__file__).with_name("zipline_extension.txt"), draft.folder / "extension.py")


def _calendar(feeds: Sequence[Feed]) -> tuple[Calendar, str]:
    """With zipline's name for it. The extension makes one of its own for days that exchange_calendars lacks.

    So it does where a day ends at midnight, since zipline would then show each daily bar a day late.
    """
    if len(names := sorted({feed.calendar for feed in feeds})) > 1:
        raise ExportError(
            f"zipline has one calendar, and the plan has {' and '.join(names)}. Make one for each."
        )
    first, last = min(feed.start for feed in feeds), max(feed.end or feed.start for feed in feeds)
    [name] = names
    if name in (ALWAYS_OPEN, "24/5") or name not in exchange_calendars.get_calendar_names():
        if all(feed.daily for feed in feeds):
            return feed_calendar(feeds[0]), "marketdata"
        name = ALWAYS_OPEN
    if name in ("XNYS", "CMES") and first.year < 1990:
        raise ExportError(f"zipline's {name} begins in 1990. Make a plan that begins no earlier.")
    return load_calendar(name, (), first - timedelta(7), last + timedelta(7)), name


def _days(draft: Draft, market: Market, calendar: Calendar, name: str) -> pa.Table:
    """It writes any minutes. zipline needs days beside them, which are made of them if the plan has none."""
    parts: dict[str, list[pa.Table]] = {}
    for feed, rows in market.parts():
        parts.setdefault(feed.name, []).append(
            rows.select(["open_time", "trading_day", *HOLDS[Kind.CANDLES]])
        )
    found = []
    for feed in sorted(market.feeds.values(), key=lambda feed: -feed.step):
        bars = draft.whole_bars(joined(parts[feed.name]))
        opens, days = integers(bars["open_time"]), integers(bars["trading_day"])
        inside = np.isin(days, calendar.session_days) if feed.daily else calendar.hours.contain(opens)
        bars = draft.without(bars, ~inside, f"as bars outside the sessions of {calendar.name}")
        if feed.daily and found:
            raise ExportError(f"{market.name} is in two daily feeds. Make a plan with one of them.")
        if not feed.daily and len(bars):
            closes = (opens[inside] + MINUTE).astype("M8[ns]")  # it knows a minute by its end
            _frame(draft, market, bars, closes).to_csv(draft.file(market, "minute", name))
            days = calendar.day_numbers(opens[inside])
            bars = longer_bars(bars, [days], {each: RULES[each] for each in HOLDS[Kind.CANDLES]})
            bars = bars.append_column("trading_day", pa.array(np.unique(days).astype("M8[D]")))
        found.append(bars)
    return found[0]


def _frame(draft: Draft, market: Market, bars: pa.Table, times: np.ndarray) -> pd.DataFrame:
    """Prices keep every digit here, and zipline rounds them as it ingests."""
    frame = pd.DataFrame(
        {name: draft.floats(bars, name) for name in HOLDS[Kind.CANDLES]}, pd.Index(times, name="date")
    )
    prices, volumes = frame[list(PRICES)].to_numpy(), frame["volume"].to_numpy()
    kept = np.rint(prices * 1000) / 1000
    unfit = (kept <= 0) | (kept > _LARGEST / 1000) | (abs(kept - prices) > prices * _MOST_ROUNDING)
    if unfit.any():
        price = prices[unfit][0]
        raise ExportError(
            f"{market.name} has a price of {price:.12g}, and zipline keeps only thousandths from 0.001 to "
            f"{_LARGEST / 1000:,}. Leave it out of the plan."
        )
    draft.note("Rounded to thousandths by zipline, each by under 0.1%", kept != prices, "price")
    draft.note("Given a volume of 0, so that zipline fills no order in them", ~(volumes >= 0), "bar")
    whole = np.clip(np.nan_to_num(volumes), 0, _LARGEST).astype(np.int64)
    draft.note(f"Cut to a whole number of up to {_LARGEST:,}", whole < volumes, "volume")
    return frame.assign(volume=whole)


def _every_session(draft: Draft, market: Market, calendar: Calendar, frame: pd.DataFrame) -> pd.DataFrame:
    """A row that is made up has no prices, so nothing trades in it."""
    sessions = pd.DatetimeIndex(calendar.session_days.astype("M8[D]"), name="date")
    full = frame.reindex(sessions[(sessions >= frame.index[0]) & (sessions <= frame.index[-1])])
    edges = np.flatnonzero(np.diff(full["close"].isna().to_numpy(), prepend=False))
    times = full.index.to_numpy("M8[ns]").astype(np.int64)
    draft.make_up(
        market.name, times[edges[::2]], times[edges[1::2] - 1], edges[1::2] - edges[::2], daily=True
    )
    return full.assign(volume=full["volume"].fillna(0).astype(np.int64))


def _with_actions(draft: Draft, market: Market, frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """With each dividend's pay date. zipline counts one on the shares before that day's split."""
    dividends, splits, pay_dates = np.zeros(len(frame)), np.ones(len(frame)), {}
    days = frame.index.to_numpy("M8[D]")
    for action in draft.actions.filter(pc.equal(draft.actions["instrument"], market.name)).to_pylist():
        at = int(days.searchsorted(day := np.datetime64(action["ex_date"])))
        if action["action"] == "delisting":
            draft.note("Only in actions.csv, since zipline sells at the last close", 1, "delisting")
        elif not days[0] <= day <= days[-1]:
            draft.note("Only in actions.csv, as they lie beyond their prices", 1, "action")
        elif action["action"] == "split":
            splits[at] *= float(action["ratio"])
        else:
            dividends[at] += float(action["amount"]) * splits[at]
            pay_dates[f"{days[at]}"] = f"{action['pay_date'] or action['ex_date']}"
            draft.note("Paid as cash", action["action"] == "spinoff", "spinoff")
            draft.note("Paid on their ex-date, since no other is stated", not action["pay_date"], "dividend")
    return frame.assign(dividend=dividends, split=splits), pay_dates
