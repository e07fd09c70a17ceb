-- A record that its source corrected or took out, or that a person excluded, stays, and names the ledger entry
-- that retracted it. A tick that takes another's place names that one's replay_sequence.
ALTER TABLE ods.candles ADD COLUMN retracted_by bigint;
ALTER TABLE ods.trades ADD COLUMN retracted_by bigint, ADD COLUMN replaces bigint,
    DROP CONSTRAINT trades_symbol_time_ns_trade_id_exchange_feed_key;
ALTER TABLE ods.quotes ADD COLUMN retracted_by bigint, ADD COLUMN replaces bigint,
    DROP CONSTRAINT quotes_symbol_time_ns_quote_id_feed_key;

-- A tick and its successor share an identity, so those indexes are built again. This is the only step that reads the
-- ticks. It goes a month at a time to show its progress, and the last two statements only adopt the months' indexes.
DO $$
DECLARE month record;
BEGIN
    FOR month IN
        SELECT relid, id, row_number() OVER () AS place, count(*) OVER () AS months
        FROM (VALUES ('ods.trades', 'trade_id, exchange'), ('ods.quotes', 'quote_id')) AS ticks (name, id),
            pg_partition_tree(name::regclass)
        WHERE isleaf
    LOOP
        RAISE INFO 'indexing month % of % of ticks', month.place, month.months;
        EXECUTE format(
            'CREATE UNIQUE INDEX ON %s (symbol, time_ns, %s, feed, coalesce(retracted_by, 0))', month.relid, month.id);
    END LOOP;
END $$;
CREATE UNIQUE INDEX ON ods.trades (symbol, time_ns, trade_id, exchange, feed, coalesce(retracted_by, 0));
CREATE UNIQUE INDEX ON ods.quotes (symbol, time_ns, quote_id, feed, coalesce(retracted_by, 0));

ALTER TABLE marketdata.ledger ADD COLUMN retracted bigint NOT NULL DEFAULT 0, DROP CONSTRAINT ledger_event_check;

-- Each day of ticks by the minute, which is what the rules for suspect gaps read. It is derived from the rows.
CREATE TABLE marketdata.minutes (
    feed text NOT NULL REFERENCES marketdata.feeds,
    symbol text NOT NULL,
    trading_day date NOT NULL,
    cells bytea NOT NULL,                  -- of resources.suspects.cells.CELL, compressed with zstd
    PRIMARY KEY (feed, symbol, trading_day)
);
ALTER TABLE marketdata.minutes ALTER cells SET STORAGE EXTERNAL;

-- The place in the feed's `path` of the pattern that matched. An earlier one outranks a later one.
ALTER TABLE marketdata.source_files ADD COLUMN pattern integer NOT NULL DEFAULT 0;
