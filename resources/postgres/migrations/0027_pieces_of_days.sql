-- A piece is a small Parquet file of a day that is not over. It is kept here, and not in the lake.
ALTER TABLE marketdata.lake_files ADD COLUMN content bytea;
ALTER TABLE marketdata.lake_files ALTER content SET STORAGE EXTERNAL;
CREATE INDEX ON marketdata.lake_files (feed, symbol, last_ns);
CREATE INDEX ON marketdata.lake_files (feed, symbol) WHERE content IS NOT NULL;
