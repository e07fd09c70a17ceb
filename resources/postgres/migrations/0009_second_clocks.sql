-- A tick's other time, where its source has both: when a trade arrived, and when the venue made a quote.
-- A tick that was stored without it gains it in place, and clocked_by then names that ledger entry.
ALTER TABLE ods.trades ADD COLUMN received_ns bigint, ADD COLUMN clocked_by bigint;
ALTER TABLE ods.quotes ADD COLUMN quoted_ns bigint, ADD COLUMN clocked_by bigint;
