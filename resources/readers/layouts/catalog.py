"""The known layouts. A file with a header needs one only for what its column names do not tell."""

import re
from collections.abc import Sequence
from datetime import date
from functools import partial

import numpy as np

from resources.calendars.names import ALWAYS_OPEN, CHINA_FUTURES, FOREX
from resources.calendars.zones import Ints
from resources.core.times import DAY, MINUTE, day_number
from resources.kinds import Kind
from resources.readers.errors import Advice
from resources.readers.layouts.layout import Form, Layout

CANDLES, TRADES, QUOTES = Kind.CANDLES, Kind.TRADES, Kind.QUOTES
ACTIONS, FUNDING, OPEN_INTEREST = Kind.ACTIONS, Kind.FUNDING, Kind.OPEN_INTEREST
BOOK, LIQUIDATIONS, LEAN_MAP = "an order book", "liquidations", "the tickers of a security"

_OHLC = "open high low close"
_AT_OPEN, _AT_CLOSE = {"stamp": "open"}, {"stamp": "close"}
_crypto = partial(Layout, settings=_AT_OPEN, calendars=[ALWAYS_OPEN])
_binance = partial(_crypto, venue="binance")
_binance_futures = partial(_crypto, venue="binance-usdm", settings={"timezone": "UTC"})
_METRICS_RELABELLED = day_number(date(2026, 6, 25)) * DAY
_FREQTRADE_FUNDING = r"-funding_rate\.[^/]*$"
_BINANCE_TRADES = "trade_id:whole price size - time:epoch buyer_is_maker:flag"
_BINANCE_AGGREGATES = "trade_id:whole price size first_trade_id:whole -:whole time:epoch buyer_is_maker:flag"
_BINANCE_LETTERS = {"time": "T", "symbol": "s", "first_trade_id": "f", "buyer_is_maker": "m"}
_CHINESE_MINUTES = {"timezone": "Asia/Shanghai", **_AT_CLOSE}
_COINBASE_QUESTION = Advice(
    "its columns are those of Coinbase's trades, whose side is the maker's and not the taker's. "
    "If it is from there, set",
    "layout",
    "coinbase",
    '. If its side is the taker\'s, set layout = "plain".',
)
_DATABENTO_SYMBOL = {"symbol": "symbol instrument_id"}
_histdata = partial(Form, path=r"(DAT_(ASCII|M[ST]|NT|XLSX)_|HISTDATA)[^/]*$")
_NINJATRADER_PATH = r"\.(Last|Bid|Ask)\b[^/]*$"
_okx = partial(_crypto, family="okx", settings={"timezone": "Asia/Hong_Kong", **_AT_OPEN})
_OKX_SPOT = f"time:millis {_OHLC} volume - quote_volume finished:bit"
_LEAN_NAME = r"^[a-z][^A-Z]*\."
_LEAN_SHARES = {"price_scale": "0.0001", "timezone": "America/New_York"}
_LEAN_FACTORS, _LEAN_FACTOR_PATH = "date:yyyymmdd price_factor:share split_factor", "/factor_files/[^/]*$"
POLYGON_CANCELLED = ("7", "8", "10", "11", "12")  # errors, cancels, and the records that report them
ALPACA_CANCELLED = ("canceled", "incorrect")
_polygon_trades = partial(
    Form,
    TRADES,
    columns={"exchange": "exchange", "cancelled": "correction", "exact_size": "decimal_size"},
    codes="polygon",
    cancelled=POLYGON_CANCELLED,
)
_nautilus = partial(Form, signature="ts_event ts_init", must_be_named=True)
_TARDIS = "exchange symbol timestamp local_timestamp"


def _bar(prices: str, volume: str) -> str:
    return " ".join(f"{price}:{prices}" for price in _OHLC.split()) + f" volume:{volume}"


def _dotted_date(cells: Sequence[str]) -> bool:
    """Others copy MetaTrader's order of cells, but not this."""
    return bool(re.match(r"\d{4}\.", cells[0]))


def _binance_measurements(labels: Ints) -> Ints:
    """A row was labelled with the end of its five minutes, and from one midnight on with their start.

    That midnight is the last label of one file, and the first of the next.
    """
    later, at_the_change = labels > _METRICS_RELABELLED, labels == _METRICS_RELABELLED
    begins = np.append(later[1:], False) | (later.any() and labels.min() >= _METRICS_RELABELLED)
    return labels + 5 * MINUTE * (later | at_the_change & begins)


PLAIN = Layout(
    "plain",
    [
        Form(CANDLES, cells=f"time:moment {_OHLC} volume"),
        Form(CANDLES, cells=f"time:moment {_OHLC}"),
        Form(CANDLES, cells=f"time:moment {_OHLC} volume:count -:count", fallback=True),
        Form(CANDLES, cells=f"date:date time:clock {_OHLC}"),
        Form(CANDLES, cells=f"date:date time:clock {_OHLC} volume"),
        Form(CANDLES, cells=f"date:date time:clock {_OHLC} volume - -"),
        Form(TRADES, cells="time:moment price size", fallback=True),
        Form(TRADES, cells="time:moment price size side:side"),
        Form(TRADES, cells="time:moment price size side:side trade_id:any"),
        Form(TRADES, cells="date:date time:clock price size", fallback=True),
        Form(QUOTES, cells="time:moment bid ask"),
        Form(QUOTES, cells="date:date time:clock bid ask"),
        Form(QUOTES, cells="time:moment bid ask bid_size ask_size"),
        Form(BOOK, "bids asks", fallback=True),
        *(Form(BOOK, f"level {name}") for name in ("side", "bid", "bid_price")),
        Form(
            LIQUIDATIONS,
            "side",
            path=r"(?i)(liquidat(?!.*trade)|/liquidations/(?!.*trade)([^/]+/){0,3})[^/]*$",
        ),
    ],
    general=True,
    # Asian codes, some of which look like years.
    symbol_in_name=[r"^(?P<symbol>\d{1,6}\.[A-Z]{1,2}(?![A-Za-z])|(?!\d{4}(0[1-9]|1[0-2]))\d{6}$)"],
    companions=["readme", "license", "licence"],
)
# A file with no header whose columns the feed numbers.
COLUMNS = Layout("columns", general=True)
YFINANCE = Layout("yfinance", settings=_AT_OPEN, general=True)

# Recordings are no tables, so these have no forms.
RECORDING, RECORDED_AGGREGATES = _binance("binance-recording"), _binance("binance-recording-aggtrades")

# Where a header has several signatures, the first counts.
LAYOUTS = (
    _binance(
        "binance-klines",
        [
            Form(
                CANDLES,
                "open_time close_time taker_buy_volume",
                f"time:moment {_OHLC} volume close_time:moment quote_volume trade_count taker_buy_volume - -",
            )
        ],
        settings={"timezone": "UTC", **_AT_OPEN},
        states_step=True,
        symbol_in_name=[r"^(?P<symbol>[A-Z0-9_]+)-(\d+(s|m|h|d|w|mo)|trades|aggTrades|bookTicker)\b"],
    ),
    _binance(
        "binance-aggtrades",
        [Form(TRADES, "agg_trade_id is_best_match", f"{_BINANCE_AGGREGATES} -:flag")],
        ids="dense",
    ),
    _binance_futures(
        "binance-futures-aggtrades",
        [Form(TRADES, "agg_trade_id is_buyer_maker", _BINANCE_AGGREGATES)],
        ids="skip",
    ),
    _binance(
        "binance-trades",
        [Form(TRADES, "id qty is_buyer_maker is_best_match", f"{_BINANCE_TRADES} -:flag")],
        ids="dense",
    ),
    _binance_futures(
        "binance-futures-trades",
        [
            Form(TRADES, "id qty is_buyer_maker", _BINANCE_TRADES),
            Form(LIQUIDATIONS, "time_in_force original_quantity average_price order_status"),
            Form(LIQUIDATIONS, "time_in_force orig_qty average_price status"),
            Form(BOOK, "percentage depth notional"),
            Form(BOOK, "first_update_id last_update_id side"),
        ],
        ids="skip",
    ),
    _binance_futures(
        "binance-funding",
        [
            Form(FUNDING, "calc_time last_funding_rate"),
            Form(FUNDING, cells="time:epoch interval_hours:digits rate", path=r"-fundingRate-[^/]*$"),
        ],
        symbol_in_name=[r"^(?P<symbol>\w+)-fundingRate-"],
    ),
    _binance_futures(
        "binance-metrics",
        [
            Form(OPEN_INTEREST, "create_time sum_open_interest"),
            Form(
                OPEN_INTEREST,
                cells="time:moment symbol:any open_interest open_interest_value -:any -:any -:any -:any",
                path=r"-metrics-\d[^/]*$",
            ),
        ],
        true_times=_binance_measurements,
        symbol_in_name=[r"^(?P<symbol>\w+)-metrics-"],
    ),
    _binance(
        "binance-api-aggtrades",
        [Form(TRADES, "a p q f l t m", columns=_BINANCE_LETTERS | {"trade_id": "a"})],
    ),
    _binance(
        "binance-stream",
        [Form(TRADES, "E s p q T m", columns=_BINANCE_LETTERS | {"trade_id": "t"})],
        ids="skip",
    ),
    _binance_futures(
        "binance-bookticker",
        [
            Form(
                QUOTES,
                "update_id best_bid_price",
                "quote_id:whole bid bid_size ask ask_size quoted_at:epoch time:epoch",
            )
        ],
    ),
    _crypto(
        "tardis",
        [
            Form(Kind.BOOK, f"{_TARDIS} is_snapshot"),
            Form(BOOK, f"{_TARDIS} is_snapshot", unless=Kind.BOOK),
            Form(BOOK, f"{_TARDIS} asks[0].price"),
            Form("a ticker with estimates of funding", f"{_TARDIS} funding_rate open_interest"),
            Form("an options chain", f"{_TARDIS} strike_price expiration"),
            Form(TRADES, _TARDIS, lookalike=LIQUIDATIONS),
            Form(QUOTES, _TARDIS),
        ],
        venue_column="exchange",
        ids="skip",
    ),
    Layout(
        "nautilus",
        [
            _nautilus(CANDLES),
            _nautilus(TRADES, columns={"received_at": "ts_init"}),
            _nautilus(QUOTES, columns={"time": "ts_init"}),
        ],
        sides={"0": None, "2": "sell"},
    ),
    Layout(
        "databento",
        [
            Form(CANDLES, "ts_event", columns=_DATABENTO_SYMBOL),
            *(
                Form(kind, time, columns=_DATABENTO_SYMBOL, settings=settings)
                for kind, settings in ((QUOTES, {}), (TRADES, {"where": {"action": "T"}}))
                for time in ("ts_event", "ts_recv")
            ),
            Form(Kind.BOOK, "ts_recv order_id", columns={**_DATABENTO_SYMBOL, "update_id": "sequence"}),
            Form("statistics", "ts_event stat_type"),
            Form("definitions of instruments", "ts_event raw_symbol min_price_increment"),
            Form("auction imbalances", "ts_event paired_qty"),
            Form("changes of trading status", "ts_event is_trading"),
        ],
        settings={"price_scale": "1e-9", **_AT_OPEN},
        scales_whole_prices="rtype publisher_id",
        no_price=str(2**63 - 1),
        sides={"b": "buy", "a": "sell"},
        unnest="hd",
        tickers_of="XNYS",
        sparse=True,
        companions=["metadata", "manifest", "condition", "symbology"],
    ),
    Layout(
        "polygon",
        [
            Form(CANDLES, "ticker window_start", settings={"timezone": "America/New_York"}),
            Form(CANDLES, "T vw", columns={"symbol": "T"}, settings={"timezone": "America/New_York"}),
            _polygon_trades("ticker exchange sip_timestamp"),
            _polygon_trades("exchange sip_timestamp sequence_number", must_be_named=True),  # a saved reply
            Form(TRADES, "ticker exchange participant_timestamp", columns={"exchange": "exchange"}),
            Form(QUOTES, "ticker bid_exchange"),
            Form(ACTIONS, "ticker execution_date split_from split_to"),
            Form(ACTIONS, "ticker ex_dividend_date cash_amount"),
        ],
        settings=_AT_OPEN,
        ids="skip",
        tickers_of="XNYS",
        sparse=True,
    ),
    Layout(
        "alpaca",
        [
            Form(
                TRADES,
                "t x p s i",
                columns={"exchange": "x", "conditions": "c", "tape": "z", "cancelled": "u"},
                codes="tape",
                cancelled=ALPACA_CANCELLED,
            )
        ],
        settings=_AT_OPEN,
        ids="skip",
        tickers_of="XNYS",
    ),
    _crypto(
        "kraken",
        [
            Form(CANDLES, cells=f"time:seconds {_OHLC} volume trade_count:count"),
            Form(
                CANDLES,
                cells=f"time:seconds {_OHLC} vwap volume trade_count:count",
                last_finished=r"(?m)^last: (\d{10})\b",
            ),
            Form(TRADES, cells="time:seconds price size"),
            Form(TRADES, cells="price size time:seconds side:side -:any -:any trade_id:whole"),
            Form(TRADES, cells="time:seconds price size side:side -:any -:any trade_id:whole"),
        ],
        symbol_in_name=[r"^(?P<symbol>[A-Z0-9]+)_(1440|10080)$"],  # with the minutes of a bar
        venue="kraken",
        sparse=True,
    ),
    _crypto(
        "freqtrade",
        [
            Form(TRADES, cells="time:epoch trade_id:any -:any side:side price size -"),
            # The rate stands where a bar's open would.
            Form(FUNDING, "date open", columns={"rate": "open"}, path=_FREQTRADE_FUNDING),
            Form(FUNDING, cells="time:epoch rate - - - -", path=_FREQTRADE_FUNDING, fallback=True),
        ],
    ),
    Layout(
        "metatrader",
        [
            Form(CANDLES, "date tickvol"),
            Form(CANDLES, "time tick_volume spread real_volume", local_counts=True),
            *(
                Form(CANDLES, cells=cells, row_test=_dotted_date, fallback=True)
                for cells in (
                    f"date:date time:clock {_OHLC} volume - -",
                    f"date:date time:clock {_OHLC} volume",
                    f"time:moment {_OHLC} volume:count -:count",
                )
            ),
            Form(QUOTES, "date time bid ask last volume"),
            Form(QUOTES, "time_msc bid ask flags", local_counts=True),
        ],
        settings={"decimal": ".", **_AT_OPEN},
        likely_zones=["America/New_York+7h", "Europe/Athens"],
        symbol_in_name=[r"^(?P<symbol>[A-Z]{6})(1|5|15|30|60|240|1440|[MH]\d\d?|Daily)$"],
    ),
    Layout("truefx", [Form(QUOTES, cells="symbol:pair time:moment bid ask")], settings={"timezone": "UTC"}),
    Layout(
        "dukascopy",
        [Form(CANDLES, "gmt_time"), Form(QUOTES, "gmt_time")],
        settings={"date_order": "dmy", **_AT_OPEN},
    ),
    Layout(
        "oanda",
        [
            Form(CANDLES, f"complete {side}_o", columns={name: f"{side}_{name[0]}" for name in _OHLC.split()})
            for side in ("mid", "bid", "ask")
        ],
        settings=_AT_OPEN,
        calendars=[FOREX],
        sparse=True,
    ),
    Layout(
        "ninjatrader",
        [
            Form(CANDLES, cells=f"time:packed {_OHLC} volume", path=_NINJATRADER_PATH, settings=_AT_CLOSE),
            Form(CANDLES, cells=f"time:date {_OHLC} volume", path=_NINJATRADER_PATH, fallback=True),
            Form(TRADES, cells="time:packed price size", path=_NINJATRADER_PATH),
            Form(TRADES, cells="time:packed price - - size", path=r"\.Last\.[^/]*$"),
            Form(QUOTES, cells="time:packed - bid ask -", path=r"\.(Bid|Ask)\.[^/]*$", fallback=True),
            Form("only bids or only asks", cells="time:packed - -", path=r"\.(Bid|Ask)\.[^/]*$"),
        ],
        settings={"timezone": "UTC", "decimal": "."},
        symbol_in_name=[r"^(?P<symbol>\w+ \d\d-\d\d)\.(Last|Bid|Ask)"],
    ),
    Layout(
        "histdata",
        [
            _histdata(CANDLES, cells=f"time:packed {_OHLC} volume:zero"),
            _histdata(CANDLES, cells=f"date:date time:clock {_OHLC} volume:zero", fallback=True),
            _histdata(CANDLES, cells=f"time:moment {_OHLC} volume:zero", fallback=True),
            _histdata(CANDLES, cells=f"symbol:pair time:minute {_OHLC} volume:zero"),
            _histdata(QUOTES, cells="time:packed bid ask -:zero"),
            _histdata(TRADES, cells="time:packed price size:zero"),
            Form("only bids or only asks", cells="time:packed - -", path=r"_T_(BID|ASK)[^/]*$"),
        ],
        # It says that it keeps New York's winter time all year, but its weeks open at 17:00 in summer too.
        settings={"timezone": "America/New_York", "decimal": ".", **_AT_OPEN},
        timezone_since=(date(2019, 1, 1), "Europe/London-5h"),
        symbol_in_name=[r"^DAT_[A-Z]+_(?P<symbol>[A-Z]+)_"],
    ),
    Layout(
        "lean",
        [
            *(
                Form(CANDLES, cells=f"time:yyyymmdd_clock {bar}", settings=_LEAN_SHARES, likely_name=name)
                for bar, name in (
                    (_bar("whole_price", "number"), _LEAN_NAME),
                    (_bar("thousands", "millions"), _LEAN_NAME),
                    (_bar("commas", "number"), None),  # which may be decimal ones
                )
            ),
            Form(
                CANDLES,
                cells=f"time:millis_of_day {_bar('digits', 'digits')}",
                settings={"time_format": "ms", **_LEAN_SHARES},
            ),
            Form(ACTIONS, cells=f"{_LEAN_FACTORS} reference_price", path=_LEAN_FACTOR_PATH, fallback=True),
            Form(ACTIONS, cells=_LEAN_FACTORS, path=_LEAN_FACTOR_PATH, fallback=True),
            Form(LEAN_MAP, cells="-:yyyymmdd -:word -:word", fallback=True),
            Form(LEAN_MAP, cells="-:yyyymmdd -:word", fallback=True),
        ],
        settings=_AT_OPEN,
        date_in_name=(r"^(?P<date>\d{8})_", "%Y%m%d"),
        states_symbol=r"^(\d{8}_)?(?P<symbol>[a-z][a-z0-9.]*)(_(minute|second)_\w+)?\.(?i:csv)$",
        calendars=["XNYS"],
        sparse=True,
        prices="raw",
    ),
    Layout(
        "lean-forex",
        [  # A bar of bids, and then one of asks.
            Form(CANDLES, cells=f"time:yyyymmdd_clock {_OHLC} -:zero - - - - -:zero"),
            Form(
                CANDLES,
                cells=f"time:millis_of_day {_OHLC} -:zero - - - - -:zero",
                settings={"time_format": "ms"},
            ),
        ],
        settings=_AT_OPEN,
        date_in_name=(r"^(?P<date>\d{8})_", "%Y%m%d"),
        states_symbol=r"^(\d{8}_)?(?P<symbol>[a-z][a-z0-9]*)(_(minute|second)_\w+)?\.(?i:csv)$",
        calendars=[FOREX],
    ),
    Layout("baostock", [Form(CANDLES, "date time code adjustflag")], settings=_CHINESE_MINUTES),
    Layout(
        "tushare",
        [Form(CANDLES, "ts_code trade_time", settings=_CHINESE_MINUTES), Form(CANDLES, "ts_code trade_date")],
    ),
    Layout(
        "akshare",
        [Form(CANDLES, f"时间 开盘 收盘 成交额 {more}") for more in ("均价", "最新价", "换手率")],
        settings=_CHINESE_MINUTES,
    ),
    Layout(
        "vnpy",
        [  # Each row is a snapshot, with the last trade and the best prices.
            Form(TRADES, "last_price last_volume bid_price1", columns={"size": "last_volume"}),
            Form(
                QUOTES,
                "last_price last_volume bid_price1",
                columns={
                    "bid": "bid_price1",
                    "ask": "ask_price1",
                    "bid_size": "bid_volume1",
                    "ask_size": "ask_volume1",
                },
                fallback=True,
            ),
        ],
        settings={"timezone": "Asia/Shanghai"},
        calendars=[CHINA_FUTURES, "XSHG"],
    ),
    Layout(
        "tradestation",
        [Form(CANDLES, "date time up down", columns={"up_volume": "up", "down_volume": "down"})],
        settings={"date_order": "mdy", **_AT_CLOSE},
    ),
    _crypto(
        "bitmex",
        [Form(CANDLES, "timestamp home_notional foreign_notional")],
        settings={"timezone": "UTC", **_AT_CLOSE},
    ),
    _crypto(
        "coinbase",
        [
            Form(TRADES, "maker_order_id taker_order_id"),
            Form(TRADES, "trade_id side size price time", question=_COINBASE_QUESTION),
            Form(CANDLES, cells="time:epoch low high open close volume", fallback=True),
        ],
        sides={"buy": "sell", "sell": "buy"},  # it gives the maker's
        venue="coinbase",
    ),
    _crypto(
        "bitfinex",
        [Form(CANDLES, cells="time:epoch open close high low volume", fallback=True)],
        venue="bitfinex",
    ),
    # Its days begin at Hong Kong's midnight. A swap has contracts, coins and turnover; spot, turnover twice.
    _okx("okx-spot", [Form(CANDLES, cells=_OKX_SPOT, row_test=lambda row: row[6] == row[7])]),
    _okx(
        "okx-swap",
        [
            Form(
                CANDLES,
                cells=f"time:millis {_OHLC} - volume quote_volume finished:bit",
                row_test=lambda row: row[6] != row[7],
            )
        ],
    ),
    _crypto("okx"),
    _crypto(
        "bybit",
        [
            Form(CANDLES, cells=f"time:millis {_OHLC} volume quote_volume"),
            Form(CANDLES, cells=f"time:millis {_OHLC} quote_volume:whole volume", fallback=True),  # inverse
        ],
        symbol_in_name=[r"^(?P<symbol>[A-Z0-9]+?)20\d\d-\d\d-\d\d"],
    ),
    _crypto(
        "kucoin",
        [
            Form(CANDLES, cells="time:seconds open close high low volume quote_volume", fallback=True),
            Form(CANDLES, cells=f"time:millis {_OHLC} volume:whole quote_volume", counts_contracts=True),
        ],
    ),
    Layout(
        "nse",
        [
            Form(CANDLES, "symbol series tottrdqty", columns={"trade_count": "totaltrades"}),
            Form(CANDLES, "symbol series ttl_trd_qnty"),
        ],
        settings={"columns": {"symbol": ["symbol", "series"]}},
        main_series=["EQ", "BE", "BZ", "SM", "ST", "SZ"],  # a share moves among these; the rest are not it
        venue="xnse",
        calendars=["XBOM"],
    ),
    Layout(
        "bse",
        [
            Form(
                CANDLES,
                "sc_code sc_name no_of_shrs",
                columns={"symbol": "sc_code", "volume": "no_of_shrs", "trade_count": "no_trades"},
            )
        ],
        date_in_name=(r"(?i)^EQ(_ISINCODE_)?(?P<date>\d{6})\b", "%d%m%y"),
        calendars=["XBOM"],
    ),
    Layout(
        "nasdaq", [Form(CANDLES, "date close/last")], {"date_order": "mdy"}, general=True, calendars=["XNYS"]
    ),
    Layout(
        "sharadar",
        [
            Form(CANDLES, "ticker date closeunadj"),
            Form(ACTIONS, "ticker date closeunadj"),
            Form(
                ACTIONS,
                "date action ticker value contraticker",
                settings={"where": {"action": ["split", "dividend", "spinoffdividend"]}},
            ),
        ],
        general=True,
        prices="split_adjusted",
    ),
    Layout("quandl", [Form(CANDLES, "date ex_dividend split_ratio")], general=True, prices="raw"),
    Layout("tiingo", [Form(CANDLES, "date div_cash split_factor")], general=True, prices="raw"),
    Layout("alpha-vantage", [Form(CANDLES, "dividend_amount split_coefficient")], general=True, prices="raw"),
    Layout("zipline", [Form(CANDLES, "date volume dividend split")], general=True, prices="raw"),
    Layout("yahoo", [Form(CANDLES, "date adj_close")], general=True),
    # These vendors' files are told by their usual column names alone.
    YFINANCE,
    Layout("tradingview", settings=_AT_OPEN, symbol_in_name=[r"^[A-Z][A-Z_]*_(?P<symbol>[^_,]+), \w+"]),
    Layout("marketwatch", symbol_in_name=[r"^Download Data - [A-Z]+_[A-Z]{2}_[A-Z ]+_(?P<symbol>[^ ]+)"]),
    Layout("stooq", symbol_in_name=[r"^(?P<symbol>[a-z0-9^-]+)(_us)?_d$"]),
    Layout("pykrx"),
    Layout("finam", settings=_AT_OPEN),
    PLAIN,
    RECORDING,
    RECORDED_AGGREGATES,
)
FORMS = tuple((layout, form) for layout in LAYOUTS for form in layout.forms)
LAYOUT_NAMES = tuple(layout.name for layout in LAYOUTS)
