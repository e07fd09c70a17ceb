-- The Parquet files of feeds with store = "parquet". See resources.store.parquet.catalogue.
CREATE TABLE marketdata.lake_files (
    feed text NOT NULL REFERENCES marketdata.feeds,
    symbol text NOT NULL,
    name text PRIMARY KEY,
    first_ns bigint NOT NULL,
    last_ns bigint NOT NULL,
    rows bigint NOT NULL,
    bytes bigint NOT NULL,
    sha256 text NOT NULL,
    digits jsonb NOT NULL,
    published boolean NOT NULL DEFAULT false,
    retired_by xid                         -- the transaction that replaced or removed it
);
CREATE INDEX ON marketdata.lake_files (feed, symbol, first_ns);

-- The time in which such a feed's rows wait in its ods table for their day to be over.
CREATE TABLE marketdata.lake_backlog (
    feed text NOT NULL REFERENCES marketdata.feeds,
    symbol text NOT NULL,
    from_ns bigint NOT NULL,
    to_ns bigint NOT NULL,
    PRIMARY KEY (feed, symbol)
);

-- The first of `count` values of replay_sequence in a row.
CREATE FUNCTION marketdata.reserve_sequence(count bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE last bigint;
BEGIN
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('marketdata replay_sequence', 0));
        last := setval('ods.replay_sequence', nextval('ods.replay_sequence') + count - 1);
        RAISE SQLSTATE 'MD001';  -- leaving the block by an error frees the lock, and the sequence keeps its value
    EXCEPTION WHEN SQLSTATE 'MD001' THEN NULL;
    END;
    RETURN last - count + 1;
END $$;
