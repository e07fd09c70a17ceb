"""Binance's USD-M market with many contracts: exchangeInfo, REST, the archive and its listing.

Records are made as they are asked for. Times are milliseconds.
"""

import hashlib
import io
import re
import time
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from tests.resources.providers.fake_binance import HOUR, MINUTE, error
from tests.resources.providers.server import FakeVendor, Reply, ms

DAY, NEVER = 24 * HOUR, 4133404800000
STEPS = {"1m": MINUTE, "5m": 5 * MINUTE, "1h": HOUR, "1d": DAY}
SERIES = {"klines": None, "markPriceKlines": "100.5", "indexPriceKlines": "1", "premiumIndexKlines": "0"}
S3 = "http://s3.amazonaws.com/doc/2006-03-01/"
NO_SUCH_KEY = Reply(b"<Error><Code>NoSuchKey</Code></Error>", 404)


def moment(at):
    return ms(at) if isinstance(at, str) else at


@cache
def written(at, format="%F"):
    return f"{datetime.fromtimestamp(at / 1000, UTC):{format}}"


@dataclass
class Contract:
    """`lives` are pairs of a listing and a settlement. Each life trades at ten times the one before."""

    lives: list
    removed: bool = False  # from exchangeInfo and REST
    filler: int = 0  # how long flat bars go on after a settlement
    funding: list = field(default_factory=list)  # time, hours and rate, then any rateType
    measured_from: int = 0
    lost: set = field(default_factory=set)  # times that no source has

    def __post_init__(self):
        self.lives = [(moment(first), moment(end or NEVER)) for first, end in self.lives]

    def bars(self, series, step, start, end, *, last_life_only=False):
        for number, (first, settled) in list(enumerate(self.lives))[-1 if last_life_only else 0 :]:
            opens = max(first // step * step, -(-start // step) * step)
            for at in range(opens, min(end, settled + self.filler), step):
                real, price = at < settled, SERIES[series] or str(10 ** (number + 1))
                volume = "5" if real and not SERIES[series] else "0"
                if at not in self.lost:
                    yield [at, *[price] * 4, volume, at + step - 1, "0", int(volume), "0", "0", "0"]

    def measurements(self, start, end, step=5 * MINUTE):
        start, end = max(start, self.measured_from, self.lives[0][0]), min(end, self.lives[-1][1])
        return [at for at in range(-(-start // step) * step, end, step) if at not in self.lost]


class FakeFutures(FakeVendor):
    def __init__(self):
        super().__init__()
        self.contracts = {}
        self.clock = lambda: int(time.time() * 1000)
        self.timeframes = ["1m", "1h", "1d"]
        self.lists_files = True
        self.page_cap = 1000
        self.rest_early = 0  # by which REST's labels of open interest are early
        self.weights = Counter()  # by the minute on the clock

    def reply(self, request):
        path, query = request.path, request.query
        if path == "/data.binance.vision":
            return self._listing(query["prefix"], query.get("marker", ""))
        if path.startswith("/data/"):
            return self._file(path)
        endpoint, limit = path.rpartition("/")[2], int(query.get("limit", 500))
        weight = (1 if limit < 100 else 2 if limit < 500 else 5) if endpoint in SERIES else 1
        self.weights[minute := int(time.time() // 60)] += weight
        if self.weights[minute] > 2400:
            return error(-1003, "Too many requests.", 429)
        match endpoint:
            case "time":
                return Reply({"serverTime": self.clock()})
            case "exchangeInfo":
                entries = [self._entry(*each) for each in self.contracts.items() if not each[1].removed]
                return Reply({"symbols": entries})
            case "fundingInfo":
                latest = {s: c.funding[-1][1] for s, c in self.contracts.items() if c.funding}
                return Reply([{"symbol": s, "fundingIntervalHours": h} for s, h in latest.items() if h != 8])
        symbol = query.get("pair" if endpoint == "indexPriceKlines" else "symbol")
        if not (contract := self.contracts.get(symbol)) or contract.removed:
            return error(-1121, "Invalid symbol.")
        start, end = int(query.get("startTime", 0)), min(int(query.get("endTime", NEVER)) + 1, self.clock())
        limit = min(limit, self.page_cap)
        if endpoint == "fundingRate":
            rows = [
                {"symbol": symbol, "fundingTime": at, "fundingRate": rate, "markPrice": "10.5"}
                | {"rateType": special[0] if special else "Regular"}
                for at, _, rate, *special in contract.funding
                if start <= at < end
            ]
            return Reply(rows[:limit])
        if endpoint == "openInterestHist":
            if start < self.clock() - 30 * DAY:
                return error(-1130, "parameter 'startTime' is invalid.")
            values = {"symbol": symbol, "sumOpenInterestValue": "70"}
            early, step = self.rest_early, STEPS[query["period"]]
            times = contract.measurements(start + early, min(end + early, self.clock()), step)[-limit:]
            return Reply(
                [values | {"sumOpenInterest": written(at, "%d%H%M"), "timestamp": at - early} for at in times]
            )
        step, (first, settled) = STEPS[query["interval"]], contract.lives[-1]
        if "startTime" in query:
            end = min(end, max(start, first) + (limit + 1) * step)
        else:
            start = min(end, settled + contract.filler) - limit * step
        return Reply(list(contract.bars(endpoint, step, start, end, last_life_only=True))[:limit])

    def _entry(self, symbol, contract):
        first, settled = contract.lives[-1]
        over = settled <= self.clock()
        return {
            **{"symbol": symbol, "baseAsset": symbol[:-4], "quoteAsset": symbol[-4:], "marginAsset": "USDT"},
            **{"status": "SETTLING" if over else "TRADING", "contractType": "PERPETUAL"},
            **{"onboardDate": first, "deliveryDate": settled if over else NEVER},
            "filters": [{"filterType": "PRICE_FILTER", "tickSize": "0.10"}],
        }

    def _periods(self, contract, frequency, dataset):
        """The days or months that have a file."""
        if (frequency, dataset) in (("daily", "fundingRate"), ("monthly", "metrics")):
            return []
        format, since = (
            "%F" if frequency == "daily" else "%Y-%m",
            contract.measured_from * (dataset == "metrics"),
        )
        days = (
            day
            for first, settled in contract.lives
            for day in range(
                max(first, since) // DAY * DAY, min(settled + contract.filler, self.clock()), DAY
            )
        )
        return sorted({written(day, format) for day in days} - {written(self.clock(), format)})

    def _listing(self, prefix, marker):
        frequency, dataset, symbol, timeframe = [*prefix.split("/")[3:], ""][:4]
        if not symbol:
            names, tags = [f"{name}/" for name in self.contracts], ("CommonPrefixes", "Prefix")
        else:
            has = self.lists_files and symbol in self.contracts and timeframe in ("", *self.timeframes)
            periods = self._periods(self.contracts[symbol], frequency, dataset) if has else []
            stems = (f"{symbol}-{timeframe or dataset}-{period}.zip" for period in periods)
            names, tags = [stem + end for stem in stems for end in ("", ".CHECKSUM")], ("Contents", "Key")
        keys = sorted(prefix + name for name in names if prefix + name > marker)
        page, more = keys[:1000], len(keys) > 1000
        body = "".join("<{0}><{1}>{2}</{1}></{0}>".format(*tags, key) for key in page)
        body += f"<IsTruncated>{str(more).lower()}</IsTruncated>"
        body += f"<NextMarker>{page[-1]}</NextMarker>" if more else ""
        return Reply(f'<ListBucketResult xmlns="{S3}">{body}</ListBucketResult>'.encode())

    def _file(self, path):
        frequency, dataset, symbol, *_, name = path.split("/")[4:]
        label, period, checksum = re.fullmatch(
            r".*-(\w+)-(\d{4}-\d\d(?:-\d\d)?)\.zip(\.CHECKSUM)?", name
        ).groups()
        contract = self.contracts.get(symbol)
        if not contract or period not in self._periods(contract, frequency, dataset):
            return NO_SUCH_KEY
        start = ms(f"{period}-01"[:10])
        end = start + DAY if frequency == "daily" else ms(written(start + 31 * DAY, "%Y-%m-01"))
        if dataset == "fundingRate":
            rows = [["calc_time", "funding_interval_hours", "last_funding_rate"]]
            rows += [row for row in contract.funding if start <= row[0] < end and len(row) == 3]
        elif dataset == "metrics":
            rows = [["create_time", "symbol", "sum_open_interest", "sum_open_interest_value"]]
            early = 5 * MINUTE * (period >= "2026-06-25")
            times = contract.measurements(start + 1, end + 1)
            rows += [[written(at - early, "%F %T"), symbol, written(at, "%d%H%M"), 70] for at in times]
        elif label in self.timeframes:
            rows = contract.bars(dataset, STEPS[label], start, end)
        else:
            return NO_SUCH_KEY
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            text = "".join(",".join(map(str, row)) + "\n" for row in rows)
            archive.writestr(zipfile.ZipInfo(name.partition(".")[0] + ".csv"), text)
        return Reply(
            hashlib.sha256(packed.getvalue()).hexdigest().encode() if checksum else packed.getvalue()
        )


class FakePerpetuals(FakeVendor):
    """Bybit, Bitget and MEXC, with one perpetual. Each gives its newest rows first."""

    def __init__(self):
        super().__init__()
        self.times = []  # a record's value is its place here

    def reply(self, request):
        path, query, rows = request.path, request.query, list(enumerate(self.times))[::-1]
        names = {"symbol": "AUSDT", "baseCoin": "A", "quoteCoin": "USDT", "settleCoin": "USDT"}
        if path.startswith("/v5/"):
            return Reply({"retCode": 0, "retMsg": "OK", "result": self._bybit(path, query, rows, names)})
        if path.endswith("/history-fund-rate"):
            page = self._page(rows, query.get("pageNo", 1), query.get("pageSize", 20))
            data = [names | {"fundingRate": f"{n}e-6", "fundingTime": str(at)} for n, at in page]
        elif path.endswith("/funding_rate/history"):
            page = self._page(rows, query.get("page_num", 1), query.get("page_size", 20))
            data = {"resultList": [names | {"fundingRate": f"{n}e-6", "settleTime": at} for n, at in page]}
        elif path.endswith("/contract/detail"):
            data = [names | {"state": 0}]
        elif query.get("productType") == "USDT-FUTURES":
            kinds = {"symbolType": "perpetual", "supportMarginCoins": ["USDT"], "symbolStatus": "normal"}
            data = [
                names
                | kinds
                | {"pricePlace": "1", "volumePlace": "1", "priceEndStep": "1", "sizeMultiplier": "1"}
            ]
        else:
            data = []
        return Reply({"code": "00000", "success": True, "data": data, "symbols": []})

    def _bybit(self, path, query, rows, names):
        """Both ends are included, and a start counts only beside an end."""
        if path.endswith("/instruments-info"):
            market = names | {"contractType": "LinearPerpetual", "status": "Trading", "fundingInterval": 480}
            listed = query["category"] == "linear" and "status" not in query
            return {"category": query["category"], "list": [market] * listed}
        if "endTime" in query:
            rows = [row for row in rows if int(query["startTime"]) <= row[1] <= int(query["endTime"])]
        funding = [
            {"symbol": "AUSDT", "fundingRate": f"{n}e-6", "fundingRateTimestamp": str(at)} for n, at in rows
        ]
        sizes = [{"openInterest": f"{n}e-6", "timestamp": str(at)} for n, at in rows]
        return {"symbol": "AUSDT", "list": (funding if "funding" in path else sizes)[: int(query["limit"])]}

    @staticmethod
    def _page(rows, number, size):
        size = min(int(size), 100)
        return rows[(int(number) - 1) * size :][:size]
