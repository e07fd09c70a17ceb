"""What people and vendors call each column. In each list an earlier name wins over a later one."""

import re
import unicodedata
from functools import lru_cache

from resources.kinds import Kind

# As in "1. open", "AAPL.Open", "Close USD" and "price/价格".
_AFFIXES = re.compile(
    r"^\d\. |^(?!adj|pre)[\w^.]+\.(?=(open|high|low|close|volume|adjusted)$)|(?<=[a-z])/[^\x00-\x7f].*"
    r"|(?<!volume)[ _](usdt?|eur)$"
)


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A header without its case, spaces, punctuation or unit: `Close (USD)` and `<CLOSE>` are `close`."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold()
    # What is in brackets is dropped, unless it makes the column another one.
    name = re.sub(r"(?<=.)[(\[](?![^)\]]*(adj|prev|%|复权|수정)|currency\))[^)\]]*[)\]]", "", name)
    return re.sub(r"[\W_]", "", _AFFIXES.sub("", name.strip()).replace("%", "percent"))


def _table(**fields: str) -> dict[str, tuple[str, ...]]:
    return {field: tuple(map(folded, names.split())) for field, names in fields.items()}


_TIME = """
    timestamp_ns timestamp_us timestamp_ms time_ms ts_ms time_msc
    timestamp datetime date_and_time time_stamp unix unix_timestamp unix_time epoch ts gmt_time utc_time
    time_utc timestamp_utc datetime_utc utc local_time time trade_time created_time created_at t
    일시 시간 시각 체결시간 체결시각 时间 時間 日期时间 交易时间 成交时间 日時 時刻 время дата_и_время
    zeit uhrzeit zeitstempel heure hora czas rate_date_time minute hour
"""
_SHARED = _table(
    date="""
        date trade_date trading_date trading_day tradedate date_utc dt day dtyyyymmdd
        날짜 일자 거래일 거래일자 기준일자 日期 交易日期 交易日 日付 дата дата_торгов datum fecha data
    """,
    symbol="""
        symbol ticker ts_code instrument instrument_name pair currency_pair sym secid product_id inst_id code
        stock_code contract ric tic order_book_id
        종목코드 티커 股票代码 证券代码 代码 證券代號 銘柄コード コード тикер код name
    """,
)
_VOLUME = "거래량 成交量 成交股數 出来高 объём объем volumen wolumen"

NAMES: dict[Kind, dict[str, tuple[str, ...]]] = {
    Kind.CANDLES: _SHARED
    | _table(
        time=f"""
            open_time time_open opened_at start_time time_period_start window_start ts_event period_start
            candle_begin_time candle_date_time_utc begin {_TIME} start
        """,
        close_time="close_time time_close end_time time_period_end period_end bar_end bar_ending_time",
        open="""
            open open_price opening_price price_open px_open o 시가 开盘 开盘价 開盤 開盤價 始値
            откр открытие цена_открытия eröffnung eröffnungskurs erster ouverture apertura abertura otwarcie
            eröffn 오픈
        """,
        high="""
            high high_price highest_price price_high px_high h 고가 最高 最高价 最高價 高 高値
            макс максимум максимальная_цена hoch höchstkurs plus_haut máximo máxima najwyzszy
        """,
        low="""
            low low_price lowest_price price_low px_low l 저가 最低 最低价 最低價 低 安値
            мин минимум минимальная_цена tief tiefstkurs plus_bas mínimo mínima najnizszy
        """,
        close="""
            close close_price closing_price price_close close/last px_last c 종가 收盘 收盘价 收盤 收盤價 終値
            закр закрытие цена_закрытия schluss schlusskurs clôture cierre fechamento
            zamkniecie last last_price latest trade_price price 현재가 цена zuletzt dernier último
        """,
        volume=f"""
            volume tickvol tick_volume vol base_volume volume_traded total_volume shares_traded
            total_traded_quantity tottrdqty ttl_trd_qnty no_of_shares volume_from candle_acc_trade_volume
            v 交易量 总手 {_VOLUME}
        """,
        adj_close="""
            adj_close adjusted_close close_adj close_adjusted adjusted 수정종가 调整后收盘价 調整後終値
        """,
        quote_volume="quote_volume quote_asset_volume volume_currency volume_to vol_quote vol_ccy_quote",
        trade_count="trade_count count number_of_trades num_trades no_of_trades trades transactions n",
        taker_buy_volume="taker_buy_volume taker_buy_base_volume taker_buy_base_asset_volume taker_buy_base",
        finished="complete completed is_complete is_closed is_final confirm",
        up_volume="",
        down_volume="",
    ),
    Kind.TRADES: _SHARED
    | _table(
        time=f"""
            executed_at transact_time participant_timestamp ts_event time_exchange sip_timestamp {_TIME}
            ts_recv
        """,
        price="price trade_price px last last_price p 체결가 가격 价格 成交价 成交价格 价 цена preis",
        size=f"""
            size qty quantity trade_size base_amount volume vol amount shares sz q s
            체결량 수량 数量 количество menge {_VOLUME}
        """,
        side="side taker_side aggressor_side aggressor direction buy_sell oper",
        buyer_is_maker="is_buyer_maker buyer_maker buyer_is_maker",
        trade_id="trade_id agg_trade_id aggregate_trade_id id tid trd_match_id tradeno i",
        first_trade_id="first_trade_id",
        exchange="",
        conditions="conditions sale_conditions sale_condition",
        counts_for="counts_for",
        tape="tape",
        cancelled="",
        received_at="received_at ts_recv time_coinapi sip_timestamp local_timestamp",
    ),
    Kind.QUOTES: _SHARED
    | _table(
        time=f"""
            received_at local_timestamp event_time ts_recv sip_timestamp {_TIME} ts_event transaction_time
            participant_timestamp
        """,
        bid="""
            bid bid_price best_bid_price best_bid bid_px bid_px_00 bid1 bp rate_bid
            매수호가 买价 买一价 покупка
        """,
        ask="""
            ask ask_price best_ask_price best_ask ask_px ask_px_00 ask1 offer ap rate_ask
            매도호가 卖价 卖一价 продажа
        """,
        bid_size="""
            bid_size bid_qty best_bid_qty best_bid_size bid_quantity bid_amount bid_volume bid_vol bid_sz
            bid_sz_00 bs 매수잔량 买量 买一量
        """,
        ask_size="""
            ask_size ask_qty best_ask_qty best_ask_size ask_quantity ask_amount ask_volume ask_vol ask_sz
            ask_sz_00 offer_size as 매도잔량 卖量 卖一量
        """,
        quote_id="quote_id update_id",
        quoted_at="quoted_at ts_event time_exchange participant_timestamp transaction_time timestamp",
    ),
    Kind.ACTIONS: _table(
        date="""
            ex_date ex_dividend_date ex_div_date execution_date effective_date date trade_date datetime
            timestamp time
        """,
        time="",
        symbol="symbol ticker code",
        action="action action_type type event",
        ratio="split_ratio split_factor split_coefficient stock_splits stock_split splits split ratio",
        amount="dividend dividends dividend_amount div_cash ex_dividend cash_amount cash_dividend div amount",
        value="value",  # either of those, as the action says
        split_from="split_from old_rate denominator",
        split_to="split_to new_rate numerator",
        action_id="id dividend_type distribution_type",  # tells a day's dividends apart
        close="close adj_close price bid",  # shows that its rows are prices, most with no action
        price_factor="",
        split_factor="",
        reference_price="",
    ),
    Kind.FUNDING: _SHARED
    | _table(
        time=f"funded_at calc_time funding_time funding_rate_timestamp settlement_time settle_time {_TIME}",
        rate="realized_rate funding_rate last_funding_rate rate funding 资金费率 資金費率 펀딩비",
        interval_hours="interval_hours funding_interval_hours",
        mark_price="mark_price",
        rate_type="rate_type",
    ),
    Kind.OPEN_INTEREST: _SHARED
    | _table(
        time=f"measured_at create_time {_TIME}",
        open_interest="open_interest sum_open_interest open_interest_amount oi 持仓量 미결제약정",
        open_interest_value="open_interest_value sum_open_interest_value",
    ),
}
# A time and one number could be anything. Unless its kind is given, such a file must have one of these words.
TELLTALES = {
    Kind.FUNDING: "(?i)fund(ing|ed)|资金费率|資金費率|펀딩",
    Kind.OPEN_INTEREST: r"(?i)open.?interest|\boi\b|持仓量|미결제약정",
}
FIELDS = tuple(dict.fromkeys(field for fields in NAMES.values() for field in fields))
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_ALL_NAMES = " ".join(name for fields in NAMES.values() for names in fields.values() for name in names)
_VOCABULARY = {"€", "£", "¥", "руб", *_BEYOND_ASCII.findall(_ALL_NAMES)}


def required(kind: Kind) -> list[str]:
    """The columns that each file must have. Actions may have any of several."""
    return [field.name for field in kind.spec.fields if field.required and kind is not Kind.ACTIONS]


def known_words(text: str) -> int:
    """How many of its runs of characters beyond ASCII are from a column's name or a currency."""
    return len(_VOCABULARY.intersection(_BEYOND_ASCII.findall(text.casefold())))
