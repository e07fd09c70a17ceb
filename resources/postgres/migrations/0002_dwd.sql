-- The typed tables that analysts query, and how far each has followed the ledger.
-- time_ns is the row's time with its nanoseconds.

CREATE TABLE dwd.fact_candle (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    timeframe text NOT NULL,
    trading_day date NOT NULL,
    open_time timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    open numeric,
    high numeric,
    low numeric,
    close numeric,
    volume numeric,
    adj_close numeric,
    quote_volume numeric,
    taker_buy_volume numeric,
    trade_count bigint,
    revision integer NOT NULL,
    PRIMARY KEY (feed, symbol, time_ns)
);

CREATE TABLE dwd.fact_bar (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    trading_day date NOT NULL,
    open_time timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    open numeric NOT NULL,
    high numeric NOT NULL,
    low numeric NOT NULL,
    close numeric NOT NULL,
    volume numeric,
    vwap numeric,
    trade_count bigint NOT NULL,
    PRIMARY KEY (feed, symbol, time_ns)
);

-- The tick facts are partitioned as ODS is: by feed, then by the UTC month of time_ns.
CREATE TABLE dwd.fact_trade (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    trading_day date NOT NULL,
    executed_at timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL,
    price numeric,
    size numeric,
    side text,
    trade_id text,
    notional numeric,
    PRIMARY KEY (symbol, time_ns, replay_sequence, feed)
) PARTITION BY LIST (feed);

CREATE TABLE dwd.fact_quote (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    trading_day date NOT NULL,
    received_at timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL,
    bid numeric,
    ask numeric,
    bid_size numeric,
    ask_size numeric,
    mid numeric,
    spread numeric,
    PRIMARY KEY (symbol, time_ns, replay_sequence, feed)
) PARTITION BY LIST (feed);

CREATE TABLE dwd.fact_trade_default PARTITION OF dwd.fact_trade DEFAULT;
CREATE TABLE dwd.fact_quote_default PARTITION OF dwd.fact_quote DEFAULT;

-- They cost next to nothing to keep, and spare a query by day or time from reading every month.
CREATE INDEX ON dwd.fact_trade USING brin (trading_day, executed_at) WITH (autosummarize);
CREATE INDEX ON dwd.fact_quote USING brin (trading_day, received_at) WITH (autosummarize);

-- The first version of an instrument is valid from 1800, and the current one until 9999.
CREATE TABLE dwd.dim_instrument (
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    valid_from timestamptz NOT NULL,
    valid_to timestamptz NOT NULL,
    is_current boolean NOT NULL,
    tick_size numeric,
    lot_size numeric,
    status text,
    attributes jsonb NOT NULL,
    PRIMARY KEY (venue, symbol, version),
    CHECK (valid_from < valid_to)
);

-- Each load up to this commit has been merged into the table, or stands in dwd_backlog.
CREATE TABLE marketdata.dwd_progress (
    target text NOT NULL,
    feed text NOT NULL,
    seen_until timestamptz NOT NULL,
    PRIMARY KEY (target, feed)
);
CREATE TABLE marketdata.dwd_backlog (
    target text NOT NULL,
    feed text NOT NULL,
    fetched_at timestamptz NOT NULL,
    days datemultirange NOT NULL
);
CREATE INDEX ON marketdata.dwd_backlog (target, feed);
