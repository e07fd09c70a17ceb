"""Each fact, declared once: the ODS expression, cast and name of every column. `merge` derives the SQL.

A new column is one line here, and a migration that adds it.
"""

from dataclasses import dataclass
from typing import LiteralString, NamedTuple

from resources.kinds import Kind
from resources.store.changes import FILLED_FROM


class Column(NamedTuple):
    name: str
    cast: LiteralString
    expression: LiteralString
    meaning: str = ""


@dataclass(frozen=True)
class Fact:
    name: str
    description: str
    # A query for the rows that the columns' expressions read, from the feed's ODS table {ods}.
    # {scope} is the run's days, in whole minutes, and {window} is the test of fetched_at.
    rows: LiteralString
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    # For the check against ODS: what is counted or summed in the fact, and the same in ODS.
    totals: tuple[tuple[LiteralString, LiteralString], ...]
    all_rows: LiteralString = "SELECT * FROM {ods} WHERE {scope}"
    never_lower: str | None = None  # a column that an older window must not take back
    partitioned: bool = False
    summed: bool = False  # it reads sums of trades, and no single one but a minute's first and last
    outlives_source: bool = False  # its rows stay when retention removes their ticks

    @property
    def kind(self) -> Kind:
        return next(kind for kind in Kind if self.name in kind.spec.facts)


def _numeric(*names: LiteralString) -> tuple[Column, ...]:
    """Prices and sizes that the fact's rows have under the same names."""
    return tuple(Column(name, "numeric", name) for name in names)


def _sums(*names: LiteralString) -> tuple[tuple[LiteralString, LiteralString], ...]:
    """The count of rows, and the sums of columns that ODS has under the same names."""
    return (("count(*)", "count(*)"), *((f"sum({name})", f"sum({name})") for name in names))


def _texts(*names: LiteralString) -> tuple[tuple[LiteralString, LiteralString], ...]:
    """The sums of their hashes."""
    return tuple((f"sum(hashtext({name}::text))", f"sum(hashtext({name}::text))") for name in names)


def _common(time_column: str, time: LiteralString) -> tuple[Column, ...]:
    return (
        Column("feed", "text", "%(feed)s"),
        Column("venue", "text", "%(venue)s"),
        Column("symbol", "text", "symbol"),
        Column("trading_day", "date", "trading_day", "The day in the feed's calendar."),
        Column(time_column, "timestamptz", time),
        Column("time_ns", "bigint", "time_ns", f"{time_column} in nanoseconds since 1970."),
    )


def _other_clock(name: LiteralString, meaning: str) -> tuple[Column, ...]:
    return (
        Column(f"{name}_at", "timestamptz", f"marketdata.to_time({name}_ns)", meaning),
        Column(f"{name}_ns", "bigint", f"{name}_ns", f"{name}_at in nanoseconds since 1970."),
    )


_OHLCV = ("open", "high", "low", "close", "volume")
_LATEST_REVISION = "SELECT DISTINCT ON (symbol, time_ns) * FROM {ods} WHERE "
_SEQUENCE = Column("replay_sequence", "bigint", "replay_sequence", "Orders the records of one time.")

FACT_CANDLE = Fact(
    name="fact_candle",
    description="One row for each of the venue's bars, at its latest revision.",
    rows=_LATEST_REVISION + "{scope} AND {window} ORDER BY symbol, time_ns, revision DESC",
    all_rows=_LATEST_REVISION + "{scope} ORDER BY symbol, time_ns, revision DESC",
    key=("feed", "symbol", "time_ns"),
    columns=(
        *_common("open_time", "open_time"),
        Column("timeframe", "text", "%(timeframe)s"),
        *_numeric(*_OHLCV),
        *_numeric("adj_close", "quote_volume", "taker_buy_volume"),
        Column("trade_count", "bigint", "trade_count"),
        Column("revision", "integer", "revision", "1, and one more for each correction."),
        Column("filled_from", "text", FILLED_FROM, "The feed that gave the bar, where this one lacks it."),
        *_numeric("open_interest"),
    ),
    totals=_sums(*_OHLCV, "adj_close", "quote_volume", "taker_buy_volume", "trade_count", "open_interest"),
    never_lower="revision",
)

FACT_TRADE = Fact(
    name="fact_trade",
    description="One row for each trade.",
    rows="SELECT * FROM {ods} WHERE {scope} AND {window}",
    key=("symbol", "time_ns", "replay_sequence", "feed"),
    columns=(
        *_common("executed_at", "executed_at"),
        _SEQUENCE,
        *_numeric("price", "size"),
        Column("side", "text", "side", "The taker's: buy or sell."),
        Column("trade_id", "text", "trade_id"),
        Column("conditions", "text", "conditions", "Its sale conditions, joined by commas."),
        Column("counts_for", "text", "counts_for", "volume or nothing, where it sets no price in a bar."),
        Column("notional", "numeric", "price * size", "Price times size."),
        *_other_clock("received", "When it arrived, where the source says."),
    ),
    totals=(
        *_sums("price", "size"),
        ("sum(notional)", "sum(price * size)"),
        *_texts("side", "trade_id", "conditions", "counts_for"),
    ),
    partitioned=True,
)

FACT_QUOTE = Fact(
    name="fact_quote",
    description="One row for each change of the best bid and ask.",
    rows="SELECT * FROM {ods} WHERE {scope} AND {window}",
    key=("symbol", "time_ns", "replay_sequence", "feed"),
    columns=(
        *_common("received_at", "received_at"),
        _SEQUENCE,
        *_numeric("bid", "ask", "bid_size", "ask_size"),
        Column("mid", "numeric", "(bid + ask) * 0.5", "Halfway between bid and ask."),
        Column("spread", "numeric", "ask - bid", "Ask less bid."),
        *_other_clock("quoted", "The venue's own time, where the source says."),
    ),
    totals=(
        *_sums("bid", "ask", "bid_size", "ask_size"),
        ("sum(mid)", "sum(bid + ask) * 0.5"),
        ("sum(spread)", "sum(ask - bid)"),
    ),
    partitioned=True,
)

# The rules of `resources/records/bars.py` again, since sending trades out of PostgreSQL to build their bars
# takes 1.6 s a million, against 0.6 s. tests/resources/records/test_bars.py holds the two together.
# Only a trade whose counts_for is null sets a price, and a minute with none has no bar.
_MINUTE_SUMS = """
    SELECT symbol, min(trading_day) AS trading_day,
        minute_ns AS time_ns,
        min(time_ns) FILTER (WHERE counts_for IS NULL) AS first_ns,
        max(time_ns) FILTER (WHERE counts_for IS NULL) AS last_ns,
        max(high) FILTER (WHERE counts_for IS NULL) AS high,
        min(low) FILTER (WHERE counts_for IS NULL) AS low,
        CASE WHEN count(volume) = count(trades) THEN sum(volume) END AS volume,
        sum(notional) AS notional, sum(trades) AS trades
    FROM {ods} WHERE {scope} AND price IS NOT NULL AND counts_for IS DISTINCT FROM 'nothing'
    GROUP BY symbol, 3 HAVING bool_or(counts_for IS NULL)"""


def _price_at(time: LiteralString, direction: LiteralString) -> LiteralString:
    """The venue's order within an instant is by numeric id, its exchange, and then replay_sequence."""
    return f"""
        SELECT price FROM {{ods}}
        WHERE symbol = minutes.symbol AND time_ns = {time} AND price IS NOT NULL AND counts_for IS NULL
        ORDER BY CASE WHEN trade_id ~ '^[0-9]+$' THEN trade_id::numeric END {direction},
            CASE WHEN trade_id ~ '^[0-9]+$' THEN nullif(exchange, '') END COLLATE "C" {direction},
            replay_sequence {direction} LIMIT 1"""


_MINUTES = f"""
    SELECT minutes.*, opening.price AS open, closing.price AS close
    FROM ({_MINUTE_SUMS} AND bool_or({{window}})) AS minutes,
        LATERAL ({_price_at("first_ns", "ASC")}) AS opening,
        LATERAL ({_price_at("last_ns", "DESC")}) AS closing"""

FACT_BAR = Fact(
    name="fact_bar",
    description="One row for each minute with trades, by the venue's order and the sale conditions.",
    rows=_MINUTES,
    all_rows=_MINUTES.replace("{window}", "true"),
    key=("feed", "symbol", "time_ns"),
    columns=(
        *_common("open_time", "marketdata.to_time(time_ns)"),
        *_numeric(*_OHLCV),
        # A quotient's digits depend on the zeros that end its operands, which Parquet does not keep.
        Column(
            "vwap",
            "numeric",
            "trim_scale(notional) / nullif(trim_scale(volume), 0)",
            "The average price, weighted by size.",
        ),
        Column("trade_count", "bigint", "trades"),
    ),
    totals=(("sum(trade_count)", "sum(trades)"), *_sums(*_OHLCV)),
    summed=True,
    never_lower="trade_count",  # pruned trades that are loaded again may come back fewer
    outlives_source=True,
)

_LATEST_ACTION = "SELECT DISTINCT ON (symbol, time_ns, action) * FROM {ods} WHERE "

FACT_ACTION = Fact(
    name="fact_action",
    description="One row for each split, spin-off, delisting and day's dividend, at its latest revision.",
    rows=_LATEST_ACTION + "{scope} AND {window} ORDER BY symbol, time_ns, action, revision DESC",
    all_rows=_LATEST_ACTION + "{scope} ORDER BY symbol, time_ns, action, revision DESC",
    key=("feed", "symbol", "time_ns", "action"),
    columns=(
        *_common("effective_at", "effective_at"),
        Column("ex_date", "date", "ex_date", "The first day that trades without it."),
        Column("action", "text", "action", "split, dividend, spinoff or delisting."),
        Column("ratio", "numeric", "ratio", "New shares for each old one."),
        Column("amount", "numeric", "amount", "The value for each share, as its source gave it."),
        Column("revision", "integer", "revision", "1, and one more for each correction."),
        Column("currency", "text", "currency"),
        Column("pay_date", "date", "pay_date"),
        Column("derived", "boolean", "derived", "True where it was worked out from an adjusted close."),
    ),
    totals=(*_sums("ratio", "amount"), *_texts("action", "ex_date", "currency", "pay_date")),
    never_lower="revision",
)

FACT_FUNDING = Fact(
    name="fact_funding",
    description="One row for each settlement of a perpetual's funding.",
    rows="SELECT * FROM {ods} WHERE {scope} AND {window}",
    key=("feed", "symbol", "time_ns", "rate_type"),
    columns=(
        *_common("funded_at", "funded_at"),
        Column("rate", "numeric", "rate", "A fraction of the position's value. Longs pay a positive one."),
        Column("interval_hours", "bigint", "interval_hours", "Where the source states it."),
        *_numeric("mark_price"),
        Column("rate_type", "text", "rate_type", "regular, or special for one outside the schedule."),
    ),
    totals=(*_sums("rate", "interval_hours", "mark_price"), *_texts("rate_type")),
)

FACT_OPEN_INTEREST = Fact(
    name="fact_open_interest",
    description="One row for each measurement of a contract's open interest.",
    rows="SELECT * FROM {ods} WHERE {scope} AND {window}",
    key=("feed", "symbol", "time_ns"),
    columns=(*_common("measured_at", "measured_at"), *_numeric("open_interest", "open_interest_value")),
    totals=_sums("open_interest", "open_interest_value"),
)

FACTS = {
    fact.name: fact
    for fact in (FACT_CANDLE, FACT_TRADE, FACT_QUOTE, FACT_BAR, FACT_ACTION, FACT_FUNDING, FACT_OPEN_INTEREST)
}
