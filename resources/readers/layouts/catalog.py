"""The known layouts, as data. A file with a header needs an entry only for what its names do not tell."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from resources.kinds import Kind

CANDLES, TRADES, QUOTES = Kind.CANDLES, Kind.TRADES, Kind.QUOTES

_DATE = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4}|(19|20)\d{6})"
# A whole number as a spreadsheet shows it, with thousands apart.
GROUPED = "[0-9]{1,3}(?:[,. \u00a0\u202f][0-9]{3}){2,}"
_EPOCH = r"\d{9,19}([.,]\d+)?|\d[.,]\d+[eE]\+?(0?9|1\d)|\d{1,3}([.,\s]\d{3}){3,}"
# What a cell of a file with no header looks like.
SHAPES = {
    "any": r".*",
    "number": r"[-+$]?[\d.,][\d.,\s']*([eE][-+]?\d+)?|null|NaN|",
    "whole": rf"-?\d+([.,]0*)?|\d([.,]\d+)?[eE]\+?\d+|{GROUPED}",
    "count": r"(\d{1,9}|[1-9]\d{0,2}([,.\s]\d{3}){1,2})([.,]0*)?",
    "zero": r"0([.,]0*)?",
    "flag": r"(?i:true|false)",
    "side": r"(?i:buy|sell|b|s)",
    "pair": r"[A-Z]{3}/?[A-Z]{3}",
    "epoch": _EPOCH,
    "seconds": r"\d{9,10}([.,]\d+)?|\d([.,\s]\d{3}){3}|\d[.,]\d+[eE]\+?0?9",
    "millis": r"\d{13}",
    "minute": r"(19|20)\d{10}",
    "bit": "[01]",
    "date": _DATE,
    "clock": r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?",
    "packed": r"(19|20)\d{6} \d{6}( ?\d+)?",
    "moment": rf"-?({_EPOCH})|{_DATE}([T ]+\d\d?:\d\d.*)?",
}


@dataclass(frozen=True)
class Layout:
    name: str
    kind: Kind
    # With a header: the names that together identify it, and the fields that the usual names would get wrong.
    # A name of one capital letter is not the small one.
    signature: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    # With none: each cell as `field:shape`. The shape is `number` unless given, and `-` is not read.
    cells: str = ""
    # Where two layouts fit the same cells, the file's name may tell: a regular expression.
    file_name: str | None = None
    # It is chosen only where no other layout fits as well.
    fallback: bool = False
    zone: str | None = None
    date_order: str | None = None
    stamped_at_close: bool = False
    states_step: bool = False  # by its closing times
    local_counts: bool = False  # its counts from 1970 are by a local clock
    dense_ids: bool = False
    # Whole-number prices count units of this many decimal places.
    fixed_point: int = 0
    sides: Mapping[str, str] = field(default_factory=dict)
    # Only rows with this value in this column are records.
    only: tuple[str, str] | None = None

    @property
    def positions(self) -> list[tuple[str, str]]:
        """The field and the shape of each cell."""
        parts = (cell.partition(":") for cell in self.cells.split())
        return [(name, shape or "number") for name, _, shape in parts]


_OHLC = "open high low close"
_BINANCE_TRADES = "trade_id:whole price size - time:epoch buyer_is_maker:flag"
_BINANCE_AGGREGATES = "trade_id:whole price size first_trade_id:whole -:whole time:epoch buyer_is_maker:flag"
_BINANCE_LETTERS = {"time": "T", "symbol": "s", "first_trade_id": "f", "buyer_is_maker": "m"}
_DATABENTO = Layout("databento", CANDLES, "ts_event", {"symbol": "symbol instrument_id"}, fixed_point=9)
_DATABENTO_TRADES = replace(_DATABENTO, kind=TRADES, sides={"b": "buy", "a": "sell"}, only=("action", "T"))
_CHINESE_MINUTES = Layout("akshare", CANDLES, zone="Asia/Shanghai", stamped_at_close=True)
_NINJATRADER = Layout("ninjatrader", TRADES, zone="UTC", file_name=r"\.(Last|Bid|Ask)\b")
_HISTDATA = Layout(
    "histdata", CANDLES, zone="America/New_York", file_name=r"DAT_(ASCII|M[ST]|NT|XLSX)_|HISTDATA"
)

LAYOUTS = (
    Layout(
        "binance-klines",
        CANDLES,
        "open_time close_time taker_buy_volume",
        cells=f"time:moment {_OHLC} volume close_time:moment quote_volume trade_count taker_buy_volume - -",
        states_step=True,
        zone="UTC",
    ),
    Layout(
        "binance-aggtrades",
        TRADES,
        "agg_trade_id is_best_match",
        cells=f"{_BINANCE_AGGREGATES} -:flag",
        dense_ids=True,
    ),
    Layout("binance-futures-aggtrades", TRADES, "agg_trade_id is_buyer_maker", cells=_BINANCE_AGGREGATES),
    Layout(
        "binance-trades",
        TRADES,
        "id qty is_buyer_maker is_best_match",
        cells=f"{_BINANCE_TRADES} -:flag",
        dense_ids=True,
    ),
    Layout("binance-futures-trades", TRADES, "id qty is_buyer_maker", cells=_BINANCE_TRADES),
    Layout("binance-api-aggtrades", TRADES, "a p q f l t m", _BINANCE_LETTERS | {"trade_id": "a"}),
    Layout("binance-stream", TRADES, "E s p q T m", _BINANCE_LETTERS | {"trade_id": "t"}),
    Layout(
        "binance-bookticker",
        QUOTES,
        "update_id best_bid_price",
        cells="quote_id:whole bid bid_size ask ask_size -:epoch time:epoch",
    ),
    *(Layout("tardis", kind, "exchange symbol timestamp local_timestamp") for kind in (TRADES, QUOTES)),
    _DATABENTO,
    *(
        replace(layout, signature=time)
        for layout in (replace(_DATABENTO, kind=QUOTES), _DATABENTO_TRADES)
        for time in ("ts_event", "ts_recv")
    ),
    Layout("polygon", CANDLES, "ticker window_start", zone="America/New_York"),
    Layout("polygon", CANDLES, "T vw", {"symbol": "T"}, zone="America/New_York"),
    Layout("polygon", TRADES, "ticker exchange sip_timestamp", {"exchange": "exchange"}),
    Layout("polygon", TRADES, "ticker exchange participant_timestamp", {"exchange": "exchange"}),
    Layout("polygon", QUOTES, "ticker bid_exchange"),
    Layout("alpaca", TRADES, "t x p s i", {"exchange": "x"}),
    Layout("kraken", CANDLES, cells=f"time:seconds {_OHLC} volume trade_count:count"),
    Layout("kraken", CANDLES, cells=f"time:seconds {_OHLC} vwap volume trade_count:count"),
    Layout("kraken", TRADES, cells="time:seconds price size"),
    Layout("kraken", TRADES, cells="price size time:seconds side:side -:any -:any trade_id:whole"),
    Layout("kraken", TRADES, cells="time:seconds price size side:side -:any -:any trade_id:whole"),
    Layout("freqtrade", TRADES, cells="time:epoch trade_id:any -:any side:side price size -"),
    Layout("metatrader", CANDLES, "date tickvol", cells=f"date:date time:clock {_OHLC} volume - -"),
    Layout("metatrader", CANDLES, cells=f"date:date time:clock {_OHLC} volume"),
    Layout("metatrader", CANDLES, cells=f"time:moment {_OHLC} volume:count -:count", fallback=True),
    Layout("metatrader", QUOTES, "date time bid ask last volume"),
    Layout("metatrader", QUOTES, "time_msc bid ask flags", local_counts=True),
    Layout("metatrader", CANDLES, "time tick_volume spread real_volume", local_counts=True),
    Layout("truefx", QUOTES, cells="symbol:pair time:moment bid ask", zone="UTC"),
    *(Layout("dukascopy", kind, "gmt_time", date_order="dmy") for kind in (CANDLES, QUOTES)),
    replace(_NINJATRADER, kind=CANDLES, cells=f"time:packed {_OHLC} volume", stamped_at_close=True),
    replace(_NINJATRADER, kind=CANDLES, cells=f"time:date {_OHLC} volume", fallback=True),
    replace(_NINJATRADER, cells="time:packed price size"),
    replace(_NINJATRADER, cells="time:packed price - - size"),
    replace(_NINJATRADER, kind=QUOTES, cells="time:packed - bid ask -", fallback=True),
    replace(_HISTDATA, cells=f"time:packed {_OHLC} volume:zero"),
    replace(_HISTDATA, cells=f"date:date time:clock {_OHLC} volume:zero", fallback=True),
    replace(_HISTDATA, cells=f"time:moment {_OHLC} volume:zero", fallback=True),
    replace(_HISTDATA, cells=f"symbol:pair time:minute {_OHLC} volume:zero"),
    replace(_HISTDATA, kind=QUOTES, cells="time:packed bid ask -:zero"),
    replace(_HISTDATA, kind=TRADES, cells="time:packed price size:zero"),
    replace(_CHINESE_MINUTES, name="baostock", signature="date time code adjustflag"),
    replace(_CHINESE_MINUTES, name="tushare", signature="ts_code trade_time"),
    *(
        replace(_CHINESE_MINUTES, signature=f"时间 开盘 收盘 成交额 {more}")
        for more in ("均价", "最新价", "换手率")
    ),
    Layout(
        "tradestation",
        CANDLES,
        "date time up down",
        {"up_volume": "up", "down_volume": "down"},
        date_order="mdy",
        stamped_at_close=True,
    ),
    Layout("bitmex", CANDLES, "timestamp home_notional foreign_notional", zone="UTC", stamped_at_close=True),
    # Coinbase gives the maker's side.
    Layout("coinbase", TRADES, "maker_order_id taker_order_id", sides={"buy": "sell", "sell": "buy"}),
    Layout("nasdaq", CANDLES, "date close/last", date_order="mdy"),
    Layout("yahoo", CANDLES, "date adj_close"),
    Layout("tushare", CANDLES, "ts_code trade_date"),
    Layout("plain", CANDLES, cells=f"time:moment {_OHLC} volume"),
    Layout("plain", CANDLES, cells=f"time:moment {_OHLC}"),
    Layout("plain", CANDLES, cells=f"date:date time:clock {_OHLC}"),
    Layout("plain", TRADES, cells="time:moment price size", fallback=True),
    Layout("plain", TRADES, cells="time:moment price size side:side"),
    Layout("plain", TRADES, cells="time:moment price size side:side trade_id:any"),
    Layout("plain", TRADES, cells="date:date time:clock price size", fallback=True),
    Layout("plain", QUOTES, cells="time:moment bid ask"),
    Layout("plain", QUOTES, cells="date:date time:clock bid ask"),
    Layout("plain", QUOTES, cells="time:moment bid ask bid_size ask_size"),
    Layout("coinbase", CANDLES, cells="time:epoch low high open close volume", fallback=True),
    Layout("bitfinex", CANDLES, cells="time:epoch open close high low volume", fallback=True),
    Layout("okx", CANDLES, cells=f"time:millis {_OHLC} volume - quote_volume -:bit"),
    Layout("bybit", CANDLES, cells=f"time:millis {_OHLC} volume quote_volume"),
    Layout("kucoin", CANDLES, cells="time:seconds open close high low volume quote_volume", fallback=True),
)
# These vendors' files are told by their usual column names alone.
_SAME_AS_PLAIN = ("yfinance", "tradingview", "pykrx", "finam")
LAYOUT_NAMES = (*dict.fromkeys(layout.name for layout in LAYOUTS), *_SAME_AS_PLAIN)
