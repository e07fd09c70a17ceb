-- Gives every version of a symbol its listing, and a future its terms. Where feeds differ, the longest life counts.
WITH said AS (
    SELECT venue, symbol, min(instrument) AS instrument, min(listed_from) AS listed_from, max(listed_to) AS listed_to,
        max(root) AS root, max(month) AS month, max(last_trade) AS last_trade, max(first_notice) AS first_notice,
        max(multiplier) AS multiplier
    FROM jsonb_to_recordset(%s) AS feeds (
        venue text, symbol text, instrument text, listed_from date, listed_to date,
        root text, month text, last_trade date, first_notice date, multiplier numeric)
    GROUP BY venue, symbol
), wanted AS (
    SELECT venue, symbol, coalesce(said.instrument, symbol) AS instrument, said.listed_from, said.listed_to,
        said.root, said.month, said.last_trade, said.first_notice, said.multiplier
    FROM dwd.dim_instrument LEFT JOIN said USING (venue, symbol) WHERE is_current
)
UPDATE dwd.dim_instrument AS dim
SET (instrument, listed_from, listed_to, root, month, last_trade, first_notice, multiplier) = (
    wanted.instrument, wanted.listed_from, wanted.listed_to,
    wanted.root, wanted.month, wanted.last_trade, wanted.first_notice, wanted.multiplier)
FROM wanted
WHERE (wanted.venue, wanted.symbol) = (dim.venue, dim.symbol)
    AND (dim.instrument, dim.listed_from, dim.listed_to, dim.root, dim.month, dim.last_trade, dim.first_notice, dim.multiplier)
    IS DISTINCT FROM (
        wanted.instrument, wanted.listed_from, wanted.listed_to,
        wanted.root, wanted.month, wanted.last_trade, wanted.first_notice, wanted.multiplier)
