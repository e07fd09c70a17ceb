"""What a kind declares of its files, and the usual names of the columns that all kinds have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

TIME_NAMES = """
    timestamp_ns timestamp_us timestamp_ms time_ms ts_ms time_msc
    timestamp datetime date_and_time time_stamp unix unix_timestamp unix_time epoch ts gmt_time utc_time
    time_utc timestamp_utc datetime_utc utc local_time time trade_time created_time created_at t
    일시 시간 시각 체결시간 체결시각 时间 時間 日期时间 交易时间 成交时间 日時 時刻 время дата_и_время
    zeit uhrzeit zeitstempel heure hora czas rate_date_time minute hour
"""
DATE_NAMES = """
    date trade_date trading_date trading_day tradedate date_utc dt day dtyyyymmdd
    날짜 일자 거래일 거래일자 기준일자 日期 交易日期 交易日 日付 дата дата_торгов datum fecha data quote_date
"""
SYMBOL_NAMES = """
    symbol ticker ts_code instrument instrument_name pair currency_pair sym secid product_id inst_id code
    stock_code contract ric tic order_book_id
    종목코드 티커 股票代码 证券代码 代码 證券代號 銘柄コード コード тикер код name
"""
VOLUME_NAMES = "거래량 成交量 成交股數 出来高 объём объем volumen wolumen"


class Parser(Enum):
    """How rows become records. Each is a class in `resources.readers.parsing`."""

    RECORDS = auto()  # one for each row, with every field read by its type
    TRADES = auto()  # and with the taker's side and the sale conditions, in any vendor's words
    BARS = auto()  # and stamped at the open or at the close
    ACTIONS = auto()  # none, one or two for each row
    BOOKS = auto()  # gathered into messages, and summed by price where they are by order


@dataclass(frozen=True)
class InFiles:
    # The usual names of `time`, of each field, and of any column that only guides the parser. An earlier one
    # wins. A stored field that is left out has its own name; one with no names must be given in `columns`.
    names: Mapping[str, str] = field(default_factory=dict)
    parser: Parser = Parser.RECORDS
    # Names that are taken only for want of those, so that `add` asks if another column could be the field.
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    prices: tuple[str, ...] = ()  # the columns that `price_scale` multiplies
    percentages: tuple[str, ...] = ()  # those in which 0.01% may stand for 0.0001
    dates_alone: bool = False  # a date with no time of day stands for that whole day
    # A file speaks for days on which it has no record, as a list does up to its last change.
    covers_quiet_days: bool = False

    # Matching. The patterns are regular expressions.
    any_of: tuple[tuple[str, ...], ...] = ()  # sets of columns, one of which will do for the required fields
    precedence: int = 1  # a header that has the columns of several kinds is of the one with the highest
    keyword: str = ""  # unless the kind is given, a file's name or first rows must have it
    named_bars: str | None = None  # a file of bars that is so named may hold this kind, so `add` asks
    narrow: Callable[..., dict[str, int]] | None = None  # takes away matched columns, as that of actions does
