-- A tick's other time, and the feed that gave a filled bar.
ALTER TABLE dwd.fact_trade ADD COLUMN received_at timestamptz, ADD COLUMN received_ns bigint;
ALTER TABLE dwd.fact_quote ADD COLUMN quoted_at timestamptz, ADD COLUMN quoted_ns bigint;
ALTER TABLE dwd.fact_candle ADD COLUMN filled_from text;
CREATE INDEX ON marketdata.ledger (feed) WHERE event = 'fill';

-- The feeds that may have any are merged again, and dwd.coverage says unmerged until they have been.
DELETE FROM marketdata.dwd_progress AS merged USING marketdata.feeds
WHERE name = merged.feed AND CASE target
    WHEN 'fact_candle' THEN EXISTS (SELECT FROM marketdata.ledger WHERE feed = name AND event = 'fill')
    WHEN 'fact_trade' THEN settings ->> 'store' = 'parquet'
        OR EXISTS (SELECT FROM ods.trades WHERE feed = name AND received_ns IS NOT NULL)
    WHEN 'fact_quote' THEN settings ->> 'store' = 'parquet'
        OR EXISTS (SELECT FROM ods.quotes WHERE feed = name AND quoted_ns IS NOT NULL)
END;
