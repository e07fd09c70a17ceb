"""Alpaca, Tardis and the exchanges behind ccxt, each as its documentation describes it."""

import gzip
from collections import defaultdict
from decimal import Decimal

import pandas as pd

from tests.resources.providers.server import FakeVendor, Number, Reply

ALPACA_KEYS = {"APCA_API_KEY_ID": "AKFAKEKEYID7", "APCA_API_SECRET_KEY": "fake-secret-5f1c9a"}
TARDIS_KEY = "TD.fake-key-93b7e0"


def stock_bar(at, close="10.2"):
    return {
        "t": at,
        "o": Number("10.1"),
        "h": Number("10.25"),
        "l": 10,
        "c": Number(close),
        "v": 1500,
        "n": 12,
    }


class FakeAlpaca(FakeVendor):
    def __init__(self):
        super().__init__()
        # By trades, quotes or a timeframe, then by the symbol that traded on the day.
        self.rows = defaultdict(dict)
        self.renames = {}  # from the old symbol to the new one and its first day
        self.assets = {}
        self.actions = []  # each as its type and its record
        self.page_cap = 10_000
        self.newest_allowed = None  # the free plan's limit

    def reply(self, request):
        keys = [request.headers.get(name) for name in ("apca-api-key-id", "apca-api-secret-key")]
        if keys != list(ALPACA_KEYS.values()):
            return Reply({"message": f"request is not authorized: {keys}"}, 401)
        if request.path == "/v2/assets":
            return Reply(list(self.assets.values()))
        if request.path.startswith("/v2/assets/"):
            name = request.path.rpartition("/")[2]
            missing = Reply({"code": 40410000, "message": f"asset not found for {name}"}, 404)
            return Reply(self.assets[name]) if name in self.assets else missing
        if request.path == "/v1/corporate-actions":
            return self._actions(request.query)
        kind, query = request.path.removeprefix("/v2/stocks/"), request.query
        start, end = (pd.Timestamp(query[name]) for name in ("start", "end"))
        if self.newest_allowed and end.value > self.newest_allowed:
            return Reply({"message": "subscription does not permit querying recent SIP data"}, 403)
        symbol, by_symbol = query["symbols"], self.rows[query.get("timeframe", kind)]
        history = self._history(by_symbol, symbol, query.get("asof", "9999"))
        found = [row for row in history if start <= pd.Timestamp(row["t"]) <= end]
        found = found[::-1] if query.get("sort") == "desc" else found
        first = int(query.get("page_token", "p0")[1:])
        last = first + min(int(query.get("limit", 1000)), self.page_cap)
        page = {symbol: found[first:last]} if found[first:last] else {}
        token = f"p{last}" if last < len(found) else None
        return Reply({kind: page, "next_page_token": token}, headers={"X-RateLimit-Limit": 10_000})

    def _actions(self, query):
        """Its range is of the days on which they were processed."""
        found = [
            (kind, row)
            for kind, row in sorted(self.actions, key=lambda action: action[1]["process_date"])
            if kind in query["types"].split(",")
            and query["symbols"] in (row.get(key) for key in ("symbol", "source_symbol", "acquiree_symbol"))
            and query["start"] <= row["process_date"] <= query["end"]
        ]
        first = int(query.get("page_token", "p0")[1:])
        last, page = first + min(int(query.get("limit", 100)), self.page_cap), defaultdict(list)
        for kind, row in found[first:last]:
            page[f"{kind}s"].append(row)
        return Reply(
            {"corporate_actions": page, "next_page_token": f"p{last}" if last < len(found) else None}
        )

    def _history(self, by_symbol, symbol, asof):
        """Unless `asof` is "-", a symbol stands for the company that had it on that day."""
        for old, (new, day) in self.renames.items() if asof != "-" else ():
            if symbol == (old if asof < day else new):
                return [r for r in by_symbol[old] if r["t"] < day] + [
                    r for r in by_symbol[new] if r["t"] >= day
                ]
        return by_symbol.get(symbol, [])


class FakeTardis(FakeVendor):
    TRADES_HEADER = "exchange,symbol,timestamp,local_timestamp,id,side,price,amount"

    def __init__(self):
        super().__init__()
        self.files = {}  # by type and day; a day that is not here has an empty file
        self.exported_until = "2024-03-01"
        self.symbols = [self.symbol("BTCUSDT", "2019-11-17"), self.symbol("ETHUSDT", "2019-11-17")]
        self.incidents = []

    def symbol(self, name, since, to=None):
        return {
            "id": name,
            "type": "perpetual",
            "availableSince": f"{since}T00:00:00.000Z",
            "availableTo": f"{to or self.exported_until}T00:00:00.000Z",
            "dataTypes": ["trades", "quotes"],
        }

    def publish_trades(self, day, *trades):
        """Each is its id, the exchange's time and the time of arrival."""
        lines = [
            f"binance-futures,BTCUSDT,{pd.Timestamp(at).value // 1000},{pd.Timestamp(arrived).value // 1000},"
            f"{number},sell,100.1,0.1"
            for number, at, arrived in trades
        ]
        self.files["trades", day] = gzip.compress("\n".join([self.TRADES_HEADER, *lines, ""]).encode())

    def reply(self, request):
        if request.path == "/v1/exchanges/binance-futures":
            datasets = {"exportedUntil": f"{self.exported_until}T00:00:00.000Z", "symbols": self.symbols}
            return Reply({"id": "binance-futures", "datasets": datasets, "incidentReports": self.incidents})
        if not request.path.startswith("/v1/binance-futures/"):
            return Reply({"code": 100, "message": "Invalid 'exchange' param provided."}, 400)
        *_, kind, year, month, day, _ = request.path.split("/")
        if day != "01" and request.headers.get("authorization") != f"Bearer {TARDIS_KEY}":
            return Reply({"code": 20, "message": f"Not valid: {request.headers.get('authorization')}"}, 401)
        if f"{year}-{month}-{day}" >= self.exported_until:
            return Reply({"code": 140, "message": "Requested dataset is not available."}, 400)
        return Reply(self.files.get((kind, f"{year}-{month}-{day}"), gzip.compress(b"")))


class FakeKraken(FakeVendor):
    """Bars are lists that start with seconds; a trade is its time in nanoseconds, its price and its id."""

    def __init__(self):
        super().__init__()
        self.bars, self.trades = [], []
        self.page_cap = 1000
        self.repeats_last_trade = False

    def reply(self, request):
        match request.path.removeprefix("/0/public/"):
            case "Assets":
                result = {name: {"altname": name[1:], "decimals": 8} for name in ("XXBT", "ZUSD")}
            case "AssetPairs":
                pair = {"altname": "XBTUSD", "wsname": "XBT/USD", "base": "XXBT", "quote": "ZUSD"}
                result = {"XXBTZUSD": pair | {"pair_decimals": 1, "lot_decimals": 8, "status": "online"}}
            case "OHLC":
                newest = self.bars[-720:]
                result = {"XXBTZUSD": [row for row in newest if row[0] > int(request.query.get("since", 0))]}
            case "Trades":
                since = int(request.query["since"])
                after = since if since > 10**12 else since * 10**9 - 1
                page = [row for row in self.trades if row[0] > after][: self.page_cap]
                if not page and self.repeats_last_trade:
                    page = self.trades[-1:]
                rows = [
                    [price, "0.5", Number(Decimal(at) / 10**9), "b", "m", "", number]
                    for at, price, number in page
                ]
                result = {"XXBTZUSD": rows, "last": str(page[-1][0] if page else after)}
            case _:
                return Reply({"error": ["EGeneral:Unknown method"]}, 404)
        return Reply({"error": [], "result": result})


class FakeCoinbase(FakeVendor):
    """It answers for a window of time, newest bar first, and leaves out minutes with no trades."""

    def __init__(self):
        super().__init__()
        self.bar_times = []  # in seconds

    def reply(self, request):
        if request.path == "/currencies":
            return Reply(
                [{"id": name, "status": "online", "max_precision": "0.01"} for name in ("BTC", "USD")]
            )
        if request.path == "/products":
            product = {"id": "BTC-USD", "base_currency": "BTC", "quote_currency": "USD", "status": "online"}
            return Reply([product | {"quote_increment": "0.01", "base_increment": "0.00000001"}])
        start, end = (pd.Timestamp(request.query[name]).timestamp() for name in ("start", "end"))
        if end - start > 300 * 60:
            return Reply({"message": "granularity too small for the requested time range"}, 400)
        values = [Number(text) for text in ("1.00", "2.00", "1.25", "1.10", "0.00000001")]
        return Reply([[at, *values] for at in reversed(self.bar_times) if start <= at <= end])


class FakeCoinbaseTrades(FakeVendor):
    """Coinbase's other API. It takes a window in whole seconds, and cuts a page at either end."""

    def __init__(self):
        super().__init__()
        self.trade_times = []  # a trade's id is its place here
        self.page = slice(None)

    def reply(self, request):
        if request.path.endswith("/products"):
            names = {"product_id": "BTC-USD", "base_currency_id": "BTC", "quote_currency_id": "USD"}
            spot = "product_type" not in request.query
            return Reply({"products": [names | {"product_type": "SPOT", "status": "online"}] * spot})
        if not request.path.endswith("/ticker"):
            return Reply({"data": {} if "rates" in request.path else []})
        start, end = int(request.query.get("start", 0)), int(request.query.get("end", 10**12))
        found = [
            {"trade_id": str(number), "product_id": "BTC-USD", "price": "1.10", "size": "2", "time": at}
            | {"side": "BUY"}  # the maker's
            for number, at in enumerate(self.trade_times)
            if start <= pd.Timestamp(at).timestamp() <= end
        ]
        return Reply({"trades": found[self.page][::-1]})


class FakeBlofin(FakeVendor):
    """It takes no start time: it gives its newest bars and trades, newest first. Times are milliseconds.

    A bar's prices are its time, to tell it by.
    """

    def __init__(self):
        super().__init__()
        self.bar_times, self.trade_times = defaultdict(list), []
        self.listed, self.page_cap = "", 100

    def reply(self, request):
        most = min(int(request.query.get("limit", 100)), self.page_cap)
        if request.path.endswith("/instruments"):
            names = {"instId": "BTC-USDT", "baseCurrency": "BTC", "quoteCurrency": "USDT"}
            rows = [names | {"instType": "SWAP", "state": "live", "listTime": str(self.listed)}]
        elif request.path.endswith("/candles"):
            rows = [[*[str(at)] * 5, "3", "3", "3", "1"] for at in self.bar_times[request.query["bar"]]]
        else:
            values = {"instId": "BTC-USDT", "price": "1.10", "size": "2", "side": "buy"}
            rows = [values | {"tradeId": str(n), "ts": str(at)} for n, at in enumerate(self.trade_times)]
        return Reply({"code": "0", "msg": "success", "data": rows[::-1][:most]})


class FakeMercado(FakeVendor):
    """It gives the oldest trades from a whole second on, whatever limit is wanted."""

    def __init__(self):
        super().__init__()
        self.trade_times, self.page_cap = [], 1000  # in seconds

    def reply(self, request):
        if "coins" in request.path:
            return Reply(["BTC"])
        values = {"price": Number("1.10"), "amount": 2, "type": "buy"}
        rows = [values | {"tid": 2 * number, "date": at} for number, at in enumerate(self.trade_times)]
        if not (start := request.path.strip("/").rpartition("/")[2]).isdecimal():
            return Reply(rows[-self.page_cap :])
        return Reply([row for row in rows if row["date"] >= int(start)][: self.page_cap])
