CREATE TABLE ods.funding (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    funded_at timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    retracted_by bigint,
    replaces bigint,
    interval_hours bigint,
    trading_day date NOT NULL,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    rate numeric NOT NULL,
    mark_price numeric,
    rate_type text COLLATE "C" NOT NULL,
    PRIMARY KEY (time_ns, replay_sequence, feed)
) PARTITION BY LIST (feed);
CREATE UNIQUE INDEX ON ods.funding (symbol, time_ns, rate_type, feed, coalesce(retracted_by, 0));

CREATE TABLE ods.open_interest (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    measured_at timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    retracted_by bigint,
    replaces bigint,
    trading_day date NOT NULL,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    open_interest numeric,
    open_interest_value numeric,
    PRIMARY KEY (time_ns, replay_sequence, feed)
) PARTITION BY LIST (feed);
CREATE UNIQUE INDEX ON ods.open_interest (symbol, time_ns, feed, coalesce(retracted_by, 0));

CREATE TRIGGER keep_sequence BEFORE UPDATE ON ods.funding FOR EACH ROW
    WHEN ((OLD.replay_sequence, OLD.fetched_at) IS DISTINCT FROM (NEW.replay_sequence, NEW.fetched_at))
    EXECUTE FUNCTION marketdata.refuse_change('replay_sequence and fetched_at never change');
CREATE TRIGGER keep_sequence BEFORE UPDATE ON ods.open_interest FOR EACH ROW
    WHEN ((OLD.replay_sequence, OLD.fetched_at) IS DISTINCT FROM (NEW.replay_sequence, NEW.fetched_at))
    EXECUTE FUNCTION marketdata.refuse_change('replay_sequence and fetched_at never change');

CREATE TABLE dwd.fact_funding (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    trading_day date NOT NULL,
    funded_at timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    rate numeric NOT NULL,
    interval_hours bigint,
    mark_price numeric,
    rate_type text COLLATE "C" NOT NULL,
    PRIMARY KEY (feed, symbol, time_ns, rate_type)
);

CREATE TABLE dwd.fact_open_interest (
    feed text COLLATE "C" NOT NULL,
    venue text NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    trading_day date NOT NULL,
    measured_at timestamptz NOT NULL,
    time_ns bigint NOT NULL,
    open_interest numeric,
    open_interest_value numeric,
    PRIMARY KEY (feed, symbol, time_ns)
);
