-- A tick's other time, where its source has both: when a trade arrived, and when the venue made a quote.
ALTER TABLE ods.trades ADD COLUMN received_ns bigint;
ALTER TABLE ods.quotes ADD COLUMN quoted_ns bigint;
