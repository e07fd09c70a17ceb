-- Every instrument's versions, from what loads recorded, in the order in which that was committed.
-- The first feed that supplied attributes owns them. Only versions that differ are written.
WITH observed AS (
    SELECT venue, symbol, feed, committed_at,
        attributes || coalesce((
            SELECT jsonb_object_agg(key, trim_scale(value::numeric)::text) FROM jsonb_each_text(attributes)
            WHERE key IN ('tick_size', 'lot_size') AND value ~ %(number)s
        ), '{{}}') AS attributes,
        row_number() OVER (PARTITION BY venue, symbol ORDER BY committed_at) AS nth,
        first_value(feed) OVER (
            PARTITION BY venue, symbol ORDER BY attributes = '{{}}', committed_at) AS owner
    FROM {observed}
), owned AS (
    SELECT *, attributes IS DISTINCT FROM lag(attributes) OVER (
        PARTITION BY venue, symbol ORDER BY committed_at) AS changed
    FROM observed WHERE nth = 1 OR feed = owner AND attributes <> '{{}}'
), versions AS (
    SELECT venue, symbol, row_number() OVER history AS version,
        CASE WHEN nth = 1 THEN timestamptz '1800-01-01 00:00Z' ELSE committed_at END AS valid_from,
        lead(committed_at, 1, timestamptz '9999-12-31 00:00Z') OVER history AS valid_to,
        lead(committed_at) OVER history IS NULL AS is_current,
        CASE WHEN attributes->>'tick_size' ~ %(number)s THEN (attributes->>'tick_size')::numeric END AS tick_size,
        CASE WHEN attributes->>'lot_size' ~ %(number)s THEN (attributes->>'lot_size')::numeric END AS lot_size,
        attributes->>'status' AS status,
        attributes
    FROM owned WHERE changed
    WINDOW history AS (PARTITION BY venue, symbol ORDER BY committed_at)
), dropped AS (
    DELETE FROM dwd.dim_instrument AS dim
    WHERE NOT EXISTS (SELECT FROM versions WHERE (venue, symbol, version) = (dim.venue, dim.symbol, dim.version))
), written AS (
    INSERT INTO dwd.dim_instrument AS dim
        (venue, symbol, version, valid_from, valid_to, is_current, tick_size, lot_size, status, attributes)
    SELECT * FROM versions
    ON CONFLICT (venue, symbol, version) DO UPDATE
    SET (valid_from, valid_to, is_current, tick_size, lot_size, status, attributes) = (
        excluded.valid_from, excluded.valid_to, excluded.is_current,
        excluded.tick_size, excluded.lot_size, excluded.status, excluded.attributes)
    WHERE (dim.valid_from, dim.valid_to, dim.attributes)
        IS DISTINCT FROM (excluded.valid_from, excluded.valid_to, excluded.attributes)
    RETURNING xmax = 0 AS is_new
)
SELECT count(*) FILTER (WHERE is_new), count(*) FILTER (WHERE NOT is_new) FROM written
