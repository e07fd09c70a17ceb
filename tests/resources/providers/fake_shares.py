"""Yahoo, Tiingo and Massive, shaped by their real replies. All three can serve the same shares."""

import base64
import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from math import prod

import exchange_calendars
import numpy as np
import pandas as pd

from tests.resources.providers.server import FakeVendor, Number, Reply

TIINGO_KEY, MASSIVE_KEY = "tiingo-fake-key-4c7d21", "massive-fake-key-8e02b6"
NEW_YORK = "America/New_York"


@cache
def sessions(first, last, calendar="XNYS"):
    return [f"{day:%F}" for day in exchange_calendars.get_calendar(calendar).sessions_in_range(first, last)]


@cache
def instant(text, zone=NEW_YORK):
    """In nanoseconds."""
    return pd.Timestamp(text, tz=zone).value


@dataclass
class Share:
    """As it traded. A split or a dividend counts from when its day is among the closes."""

    closes: dict
    splits: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)
    listed: str = "1999-01-04"
    delisted: str | None = None

    @classmethod
    def steady(cls, first, last, price=100, calendar="XNYS", **facts):
        """Only its actions move its price, so its total return is nil."""
        share, price = cls({}, **facts), Decimal(price)
        for day in sessions(first, last, calendar):
            price = price / share.splits.get(day, 1) - Decimal(share.dividends.get(day, 0))
            share.closes[day] = price
        return share

    def later_splits(self, day):
        return prod(ratio for on, ratio in self.splits.items() if on > day and on <= max(self.closes))

    def adjusted(self, day):
        days, factor = sorted(self.closes), Decimal(1)
        for on, amount in self.dividends.items():
            if on > day and on in days[1:]:
                factor *= 1 - Decimal(amount) * self.splits.get(on, 1) / self.closes[days[days.index(on) - 1]]
        return self.closes[day] * factor / self.later_splits(day)


class FakeYahoo(FakeVendor):
    """With its cookie, crumb and consent pages, as yfinance asks for them."""

    def __init__(self):
        super().__init__()
        self.shares, self.minutes = {}, []  # the second has seconds since 1970
        self.currency, self.zone, self.opens = "USD", NEW_YORK, "09:30"
        self.events, self.null_days = {}, set()
        self.now = lambda: pd.Timestamp.now("UTC").timestamp()

    def reply(self, request):
        if request.path == "/":
            return Reply(b"", 404, {"Set-Cookie": "A3=fake"})
        if request.path == "/consent":
            return Reply(b'<form><input name="csrfToken" value="t"><input name="sessionId" value="s"></form>')
        if not request.path.startswith("/v8/finance/chart/"):
            return Reply(b"crumb" if request.path.endswith("getcrumb") else b"")
        symbol, interval = request.path.rpartition("/")[2], request.query["interval"]
        start, end = int(request.query["period1"]), int(request.query["period2"])
        if not (share := self.shares.get(symbol)):
            return self.error(404, "Not Found", "No data found, symbol may be delisted")
        if end < self.stamp(share.listed):
            return self.error(400, "Bad Request", f"Data doesn't exist for startDate = {start}")
        if interval == "1m" and (end - start > 8 * 86400 or start < self.now() - 30 * 86400):
            return self.error(422, "Unprocessable Entity", f"1m data not available for startTime={start}")
        meta = {"currency": self.currency, "symbol": symbol, "firstTradeDate": self.stamp(share.listed)}
        meta |= {"exchangeTimezoneName": self.zone, "dataGranularity": interval, "instrumentType": "EQUITY"}
        rows = self._days(share, start, end) if interval == "1d" else self._minutes(share, start, end)
        return Reply(
            {"chart": {"result": [{"meta": meta, "indicators": {"quote": [{}]}} | rows], "error": None}}
        )

    @staticmethod
    def error(status, code, description):
        return Reply({"chart": {"result": None, "error": {"code": code, "description": description}}}, status)

    def stamp(self, day):
        return instant(f"{day} {self.opens}", self.zone) // 10**9

    def _days(self, share, start, end):
        if not (days := [day for day in sorted(share.closes) if start <= self.stamp(day) <= end]):
            return {}

        def column(value):
            return [None if day in self.null_days else float(np.float32(value(day))) for day in days]

        def events(values, fields):
            return {str(self.stamp(d)): {"date": self.stamp(d), **fields(d)} for d in values if d in days}

        prices = column(lambda day: share.closes[day] / share.later_splits(day))
        volumes = [None if day in self.null_days else 1000 * share.later_splits(day) for day in days]
        quote = dict.fromkeys(("open", "high", "low", "close"), prices) | {"volume": volumes}
        splits = events(share.splits, lambda day: {"numerator": share.splits[day], "denominator": 1})
        paid = events(
            share.dividends, lambda d: {"amount": float(share.dividends[d]) / share.later_splits(d)}
        )
        return {
            "timestamp": [self.stamp(day) for day in days],
            "events": {"splits": splits, "dividends": paid} | self.events,
            "indicators": {"quote": [quote], "adjclose": [{"adjclose": column(share.adjusted)}]},
        }

    def _minutes(self, share, start, end):
        stamps = [at for at in self.minutes if start <= at <= end]
        price = 100 / share.later_splits("")
        quote = {name: [price] * len(stamps) for name in ("open", "high", "low", "close", "volume")}
        return {"timestamp": stamps, "indicators": {"quote": [quote]}} if stamps else {}


class FakeTiingo(FakeVendor):
    SPENT = "Error: You have run over your hourly request allocation."

    def __init__(self):
        super().__init__()
        self.shares, self.quota = {}, float("inf")

    def reply(self, request):
        if (key := request.headers.get("authorization", "")) != f"Token {TIINGO_KEY}":
            return Reply({"detail": f"Invalid token: {key.removeprefix('Token ')}"}, 403)
        self.quota -= 1
        if self.quota < 0:
            return Reply({"detail": self.SPENT}, 429)
        symbol, *prices = request.path.removeprefix("/tiingo/daily/").split("/")
        if not (share := self.shares.get(symbol)):
            return Reply({"detail": f"Error: Ticker '{symbol}' not found"}, 404)
        if not prices:
            return Reply({"ticker": symbol, "startDate": share.listed, "endDate": max(share.closes)})
        return Reply(
            [
                {
                    "date": f"{day}T00:00:00.000Z",
                    "volume": 1000,
                    "adjClose": Number(f"{share.adjusted(day):.10f}"),
                }
                | dict.fromkeys(("open", "high", "low", "close"), Number(close))
                | {
                    "divCash": Number(share.dividends.get(day, "0.0")),
                    "splitFactor": share.splits.get(day, 1.0),
                }
                for day, close in sorted(share.closes.items())
                if request.query["startDate"] <= day <= request.query["endDate"]
            ]
        )


class FakeMassive(FakeVendor):
    """Unless told otherwise it adjusts prices, and gives the newest ticks first."""

    def __init__(self):
        super().__init__()
        self.shares, self.minutes, self.ticks = {}, [], {"trades": [], "quotes": []}
        self.plan = 0, 2**63  # the time that the account may see
        self.page_cap, self.next_host = 50_000, self.url
        self.currency = "USD"

    def reply(self, request):
        if (key := request.headers.get("authorization")) != f"Bearer {MASSIVE_KEY}":
            return Reply({"status": "ERROR", "error": f"Unknown API Key {key}"}, 401)
        path, query = request.path, request.query
        query = json.loads(base64.urlsafe_b64decode(query["cursor"])) if "cursor" in query else query
        if found := re.fullmatch("/v3/reference/tickers/(.+)", path):
            return self._details(found[1], query.get("date", "9999"))
        if path == "/v3/reference/tickers":
            return self._page(path, query, self._tickers(query))
        start, end, rows = self._records(path, query)
        if end <= self.plan[0] or start >= self.plan[1]:
            return Reply(
                {"status": "NOT_AUTHORIZED", "message": "Your plan doesn't include this timeframe."}, 403
            )
        start, end = max(start, self.plan[0]), min(end, self.plan[1])
        return self._page(path, query, [row for at, row in rows if start <= at < end])

    def _records(self, path, query):
        """The range, and each row with its time."""
        parts, day = path.split("/"), 86_400 * 10**9
        if "grouped" in parts:
            rows = [
                (instant(parts[-1]), self._bar(share, parts[-1], query) | {"T": symbol})
                for symbol, share in self.shares.items()
                if parts[-1] in share.closes
            ]
            return instant(parts[-1]), instant(parts[-1]) + day, rows
        if "day" in parts:
            share = self.shares.get(parts[4], Share({}))
            rows = [(instant(each), self._bar(share, each, query)) for each in sorted(share.closes)]
            return instant(parts[-2]), instant(parts[-1]) + 1, rows
        if "minute" in parts:
            bar = dict.fromkeys("ohlcv", 100)
            rows = [(at, bar | {"t": at // 10**6}) for at in self.minutes if parts[4] in self.shares]
            return int(parts[-2]) * 10**6, int(parts[-1]) * 10**6 + 1, rows
        if parts[2] in self.ticks:
            rows = [(row["sip_timestamp"], row) for row in self.ticks[parts[2]] if parts[3] in self.shares]
            rows = rows if query.get("order") == "asc" else rows[::-1]
            return int(query["timestamp.gte"]), int(query["timestamp.lt"]), rows
        field = "execution_date" if parts[3] == "splits" else "ex_dividend_date"
        rows = [
            (
                instant(on),
                {"id": f"{symbol}{on}", "ticker": symbol, field: on} | self._action(parts[3], value),
            )
            for symbol, share in self.shares.items()
            for on, value in getattr(share, parts[3]).items()
            if query.get("ticker", symbol) == symbol
        ]
        return instant(query[f"{field}.gte"]), instant(query[f"{field}.lte"]) + 1, rows

    def _action(self, name, value):
        if name == "splits":
            return {"split_from": 1, "split_to": value}
        return {"cash_amount": Number(value), "currency": self.currency}

    @staticmethod
    def _bar(share, day, query):
        close = share.closes[day] / (1 if query.get("adjusted") == "false" else share.later_splits(day))
        return dict.fromkeys("ohlc", Number(close)) | {"v": 1000.0, "n": 7, "t": instant(day) // 10**6}

    def _tickers(self, query):
        on = query.get("date", "9999")
        return [
            {"ticker": symbol, "name": f"{symbol} Inc.", "active": active}
            | ({} if active else {"delisted_utc": f"{share.delisted}T05:00:00Z"})
            for symbol, share in sorted(self.shares.items())
            if share.listed <= on and query.get("ticker", symbol) == symbol
            if (active := not share.delisted or on < share.delisted) == (query["active"] == "true")
        ]

    def _details(self, symbol, on):
        share = self.shares.get(symbol)
        if not share or (share.delisted and on >= share.delisted):
            return Reply({"status": "NOT_FOUND", "message": "Ticker not found."}, 404)
        return Reply(
            {"results": {"ticker": symbol, "active": True, "list_date": share.listed}, "status": "OK"}
        )

    def _page(self, path, query, rows):
        first = int(query.get("skip", 0))
        last = first + (len(rows) if "grouped" in path else min(int(query.get("limit", 10)), self.page_cap))
        body = {"status": "OK"} | ({"results": rows[first:last]} if rows else {})
        if "aggs" in path:
            body["resultsCount"] = len(rows[first:last])
        if last < len(rows):
            cursor = base64.urlsafe_b64encode(json.dumps(query | {"skip": last}).encode()).decode()
            body["next_url"] = f"{self.next_host}{path}?cursor={cursor}"
        return Reply(body)
