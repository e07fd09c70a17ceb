-- A trade's sale conditions, and what they let it count for in a bar: null for everything, volume, or nothing.
ALTER TABLE ods.trades ADD COLUMN conditions text, ADD COLUMN counts_for text;
ALTER TABLE dwd.fact_trade ADD COLUMN conditions text, ADD COLUMN counts_for text;
