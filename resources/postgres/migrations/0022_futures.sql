ALTER TABLE ods.candles ADD COLUMN open_interest numeric;
ALTER TABLE dwd.fact_candle ADD COLUMN open_interest numeric;
ALTER TABLE dwd.dim_instrument ADD COLUMN root text, ADD COLUMN month text, ADD COLUMN last_trade date,
    ADD COLUMN first_notice date, ADD COLUMN multiplier numeric;
