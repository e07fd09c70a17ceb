-- The records as their sources gave them, and the ledger of what each load covered.
-- A column ending in _ns is nanoseconds since 1970 in UTC, which timestamptz cannot hold.

CREATE SCHEMA ods;
CREATE SCHEMA dwd;
CREATE SCHEMA marketdata_dagster;

CREATE FUNCTION marketdata.to_time(ns bigint) RETURNS timestamptz
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN timezone(interval '0', timestamp 'epoch' + (ns / 1000) * interval '1 microsecond');

CREATE FUNCTION marketdata.to_ns(moment timestamptz) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN (extract(epoch FROM timezone(interval '0', moment)) * 1000000000)::bigint;

-- Every feed that was ever loaded, with the settings that it was last loaded under.
CREATE TABLE marketdata.feeds (
    name text PRIMARY KEY,
    id integer GENERATED ALWAYS AS IDENTITY UNIQUE,
    kind text NOT NULL,
    venue text NOT NULL,
    timeframe text,
    settings jsonb NOT NULL
);

-- One row. Updating it takes the next committed_at, and its row lock keeps commits in that order.
CREATE TABLE marketdata.commit_clock (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    committed_at timestamptz NOT NULL
);
INSERT INTO marketdata.commit_clock (committed_at) VALUES ('epoch');

CREATE SEQUENCE marketdata.load_id;

-- Append-only. A record's load_id is the id of its entry, written in the same transaction.
CREATE TABLE marketdata.ledger (
    id bigint PRIMARY KEY,
    feed text NOT NULL REFERENCES marketdata.feeds,
    symbol text NOT NULL,
    event text NOT NULL CHECK (event IN ('load', 'failure', 'change', 'accept', 'prune', 'drop')),
    from_ns bigint NOT NULL,
    to_ns bigint NOT NULL,
    fetched_at timestamptz NOT NULL,
    committed_at timestamptz NOT NULL UNIQUE,
    provider text NOT NULL,
    source text NOT NULL,
    run_id text,
    inserted bigint NOT NULL,
    duplicated bigint NOT NULL,
    revised bigint NOT NULL,
    changed_days datemultirange NOT NULL,  -- the days on which it stored rows, and closed days between
    changed_ns int8range NOT NULL,         -- from the first row that it stored to the last
    present int8multirange NOT NULL,       -- the bars' slots, or the days of ticks, that had records
    entry jsonb NOT NULL                   -- resources.coverage.entries.Entry
);
CREATE INDEX ON marketdata.ledger (feed, committed_at);
CREATE INDEX ON marketdata.ledger (feed, symbol, to_ns);
CREATE INDEX ON marketdata.ledger (fetched_at);

-- What each symbol's entries add up to, kept in step with the ledger so that status need not replay it.
CREATE TABLE marketdata.coverage (
    feed text NOT NULL REFERENCES marketdata.feeds,
    symbol text NOT NULL,
    state jsonb NOT NULL,                  -- resources.coverage.state.Coverage
    PRIMARY KEY (feed, symbol)
);

-- Odd values, repeats and conflicts, by day. A later load of the same time supersedes them.
CREATE TABLE marketdata.findings (
    load_id bigint NOT NULL,
    superseded_by bigint,
    feed text NOT NULL,
    symbol text NOT NULL,
    trading_day date NOT NULL,
    finding text NOT NULL,
    count bigint NOT NULL,
    first_ns bigint NOT NULL,
    last_ns bigint NOT NULL,
    example text NOT NULL
);
CREATE INDEX ON marketdata.findings (feed, symbol, trading_day) WHERE superseded_by IS NULL;

-- The files that a feed has read, and a digest of each symbol's days in them.
CREATE TABLE marketdata.source_files (
    feed text NOT NULL REFERENCES marketdata.feeds,
    path text NOT NULL,
    version text NOT NULL,
    modified_ns bigint NOT NULL,
    dense_ids boolean NOT NULL,
    gone boolean NOT NULL,
    PRIMARY KEY (feed, path)
);
CREATE TABLE marketdata.source_days (
    feed text NOT NULL,
    path text NOT NULL,
    symbol text NOT NULL,
    days bytea NOT NULL,                   -- little-endian int32 triples: day number, rows, CRC-32
    error text,
    PRIMARY KEY (feed, path, symbol),
    FOREIGN KEY (feed, path) REFERENCES marketdata.source_files ON DELETE CASCADE
);
CREATE INDEX ON marketdata.source_days (feed, symbol);
CREATE TABLE marketdata.surveys (
    feed text PRIMARY KEY REFERENCES marketdata.feeds,
    version text NOT NULL,
    problems text[] NOT NULL
);

-- What was last said about a feed to Dagster's checks or a webhook, so that only changes are said again.
CREATE TABLE marketdata.reports (
    feed text NOT NULL,
    audience text NOT NULL,
    said jsonb NOT NULL,
    PRIMARY KEY (feed, audience)
);

-- A vendor's rate limit, which all runs share.
CREATE TABLE marketdata.host_budgets (
    host text PRIMARY KEY,
    booked_until timestamptz NOT NULL,  -- each request adds its cost in seconds
    blocked_until timestamptz           -- from Retry-After
);

CREATE SEQUENCE ods.replay_sequence;

-- Each table is partitioned by feed, and each feed by the UTC month of time_ns.
-- The primary key is the order of paging and replay; the unique key is a record's identity.
CREATE TABLE ods.candles (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    open_time timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    close_ns bigint NOT NULL,
    observed_at timestamptz NOT NULL,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    trade_count bigint,
    trading_day date NOT NULL,
    revision integer NOT NULL DEFAULT 1,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    open numeric,
    high numeric,
    low numeric,
    close numeric,
    volume numeric,
    adj_close numeric,
    quote_volume numeric,
    taker_buy_volume numeric,
    PRIMARY KEY (time_ns, replay_sequence, feed),
    UNIQUE (symbol, time_ns, revision, feed)
) PARTITION BY LIST (feed);

-- Ticks with no id are told apart by the writer, under its lock on the symbol.
CREATE TABLE ods.trades (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    executed_at timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    trading_day date NOT NULL,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    price numeric,
    size numeric,
    side text,
    trade_id text COLLATE "C",
    exchange text COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (time_ns, replay_sequence, feed),
    UNIQUE (symbol, time_ns, trade_id, exchange, feed)
) PARTITION BY LIST (feed);

CREATE TABLE ods.quotes (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    received_at timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    trading_day date NOT NULL,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    bid numeric,
    ask numeric,
    bid_size numeric,
    ask_size numeric,
    quote_id text COLLATE "C",
    PRIMARY KEY (time_ns, replay_sequence, feed),
    UNIQUE (symbol, time_ns, quote_id, feed)
) PARTITION BY LIST (feed);

CREATE TABLE ods.candles_default PARTITION OF ods.candles DEFAULT;
CREATE TABLE ods.trades_default PARTITION OF ods.trades DEFAULT;
CREATE TABLE ods.quotes_default PARTITION OF ods.quotes DEFAULT;

-- A row when a feed first loads a symbol, and another whenever the provider's attributes change.
CREATE TABLE ods.instruments (
    load_id bigint PRIMARY KEY,
    feed text NOT NULL,
    venue text NOT NULL,
    symbol text NOT NULL,
    attributes jsonb NOT NULL,
    fetched_at timestamptz NOT NULL
);
CREATE INDEX ON ods.instruments (feed, symbol, fetched_at);

CREATE FUNCTION marketdata.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '%', TG_ARGV[0] USING ERRCODE = 'integrity_constraint_violation';
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON marketdata.ledger
    EXECUTE FUNCTION marketdata.refuse_change('the ledger is append-only');

DO $$
DECLARE kind text;
BEGIN
    FOREACH kind IN ARRAY ARRAY['candles', 'trades', 'quotes'] LOOP
        EXECUTE format(
            'CREATE TRIGGER keep_sequence BEFORE UPDATE ON ods.%I FOR EACH ROW
             WHEN ((OLD.replay_sequence, OLD.fetched_at) IS DISTINCT FROM (NEW.replay_sequence, NEW.fetched_at))
             EXECUTE FUNCTION marketdata.refuse_change(%L)',
            kind, 'replay_sequence and fetched_at never change');
    END LOOP;
END $$;
