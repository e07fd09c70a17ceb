-- A book is kept in Parquet, so these are only the rows of days that are not over, and retracted ones.
CREATE TABLE ods.book (
    time_ns bigint NOT NULL,
    replay_sequence bigint NOT NULL DEFAULT nextval('ods.replay_sequence'),
    updated_at timestamptz GENERATED ALWAYS AS (marketdata.to_time(time_ns)) STORED,
    fetched_at timestamptz NOT NULL,
    load_id bigint NOT NULL,
    retracted_by bigint,
    replaces bigint,
    clocked_by bigint,
    sent_ns bigint,
    received_ns bigint,
    update_id bigint,
    previous_id bigint,
    trading_day date NOT NULL,
    snapshot boolean,
    feed text COLLATE "C" NOT NULL,
    symbol text COLLATE "C" NOT NULL,
    side text COLLATE "C",
    price numeric,
    size numeric,
    PRIMARY KEY (symbol, time_ns, replay_sequence, feed)
) PARTITION BY LIST (feed);

CREATE TRIGGER keep_sequence BEFORE UPDATE ON ods.book FOR EACH ROW
    WHEN ((OLD.replay_sequence, OLD.fetched_at) IS DISTINCT FROM (NEW.replay_sequence, NEW.fetched_at))
    EXECUTE FUNCTION marketdata.refuse_change('replay_sequence and fetched_at never change');

-- Each book as it was after all its messages before until_ns. It is derived from the rows.
CREATE TABLE marketdata.book_checkpoints (
    feed text NOT NULL REFERENCES marketdata.feeds,
    symbol text NOT NULL,
    until_ns bigint NOT NULL,
    passing boolean NOT NULL,              -- kept only while it is among the newest, for appends to go on from
    progress jsonb NOT NULL,
    levels bytea NOT NULL,                 -- an Arrow stream, compressed with zstd
    PRIMARY KEY (feed, symbol, until_ns)
);
ALTER TABLE marketdata.book_checkpoints ALTER levels SET STORAGE EXTERNAL;
