-- Gives every version of a symbol its listing. Where feeds differ, the longest life counts.
WITH said AS (
    SELECT venue, symbol, min(instrument) AS instrument, min(listed_from) AS listed_from, max(listed_to) AS listed_to
    FROM jsonb_to_recordset(%s) AS feeds (venue text, symbol text, instrument text, listed_from date, listed_to date)
    GROUP BY venue, symbol
), wanted AS (
    SELECT venue, symbol, coalesce(said.instrument, symbol) AS instrument, said.listed_from, said.listed_to
    FROM dwd.dim_instrument LEFT JOIN said USING (venue, symbol) WHERE is_current
)
UPDATE dwd.dim_instrument AS dim
SET (instrument, listed_from, listed_to) = (wanted.instrument, wanted.listed_from, wanted.listed_to)
FROM wanted
WHERE (wanted.venue, wanted.symbol) = (dim.venue, dim.symbol)
    AND (dim.instrument, dim.listed_from, dim.listed_to)
        IS DISTINCT FROM (wanted.instrument, wanted.listed_from, wanted.listed_to)
