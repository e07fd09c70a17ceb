-- A day that is being appended to keeps its last hour in a row of its own, so that a load rewrites only that.
ALTER TABLE marketdata.minutes
    ADD COLUMN is_tail boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT minutes_pkey,
    ADD PRIMARY KEY (feed, symbol, trading_day, is_tail);
