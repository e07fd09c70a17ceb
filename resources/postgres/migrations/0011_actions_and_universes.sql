-- Splits and dividends. time_ns is the start of the ex-date in the feed's calendar.
CREATE TABLE ods.actions (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    effective_at timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    observed_at timestamptz NOT NULL,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    retracted_by bigint,
    trading_day date NOT NULL,
    ex_date date NOT NULL,
    revision integer NOT NULL DEFAULT 1,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    action text NOT NULL,
    ratio numeric,
    amount numeric,
    PRIMARY KEY (time_ns, replay_sequence, feed),
    UNIQUE (symbol, time_ns, action, revision, feed),
    CONSTRAINT a_split_needs_a_ratio_above_zero CHECK (action <> 'split' OR coalesce(ratio, 0) > 0),
    CONSTRAINT a_dividend_needs_an_amount CHECK (action <> 'dividend' OR coalesce(amount, -1) >= 0)
) PARTITION BY LIST (feed);

CREATE TRIGGER keep_sequence BEFORE UPDATE ON ods.actions FOR EACH ROW
    WHEN ((OLD.replay_sequence, OLD.fetched_at) IS DISTINCT FROM (NEW.replay_sequence, NEW.fetched_at))
    EXECUTE FUNCTION marketdata.refuse_change('replay_sequence and fetched_at never change');

CREATE TABLE dwd.fact_action (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    trading_day date NOT NULL,
    effective_at timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    ex_date date NOT NULL,
    action text NOT NULL,
    ratio numeric,
    amount numeric,
    revision integer NOT NULL,
    PRIMARY KEY (feed, symbol, time_ns, action)
);

ALTER TABLE dwd.dim_instrument ADD COLUMN instrument text, ADD COLUMN listed_from date, ADD COLUMN listed_to date;
UPDATE dwd.dim_instrument SET instrument = symbol;
DELETE FROM marketdata.dwd_progress WHERE target = 'dim_instrument';  -- so that the next merge adds the dates

-- Append-only, on the ledger's clock: all that a universe's file said, each time that it changed.
CREATE TABLE marketdata.universes (
    name text NOT NULL,
    committed_at timestamptz NOT NULL,
    members jsonb NOT NULL,                -- by symbol: the first and last day of each membership
    problem text NOT NULL,                 -- why the file could not be read, or ''
    PRIMARY KEY (name, committed_at)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON marketdata.universes
    EXECUTE FUNCTION marketdata.refuse_change('the history of universes is append-only');
