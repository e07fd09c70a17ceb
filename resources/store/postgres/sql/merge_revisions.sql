-- Store the staged records that are new or changed, and count by day what was stored and what was repeated.
-- Among records of one time the highest rank wins, and within a source the last.
WITH numbered AS (
    SELECT *, row_number() OVER bar AS nth,
        source IS NOT DISTINCT FROM lag(source) OVER bar AS repeated,
        {all_values} IS DISTINCT FROM lag({all_values}) OVER bar AS disputed
    FROM {stage}
    WINDOW bar AS (PARTITION BY time_ns ORDER BY rank DESC, source, position DESC)
), stored AS (
    SELECT DISTINCT ON (time_ns) * FROM {table}
    WHERE symbol = %(symbol)s AND time_ns >= %(start)s AND time_ns < %(end)s
    ORDER BY time_ns, revision DESC
), changed AS MATERIALIZED (
    SELECT incoming.*, coalesce(stored.revision, 0) + 1 AS revision, stored.observed_at AS known_since
    FROM numbered AS incoming LEFT JOIN stored USING (time_ns)
    WHERE nth = 1 AND (
        stored.revision IS NULL
        -- What was fetched earlier never replaces what was fetched later.
        OR stored.fetched_at <= %(fetched_at)s AND ({incoming_values} IS DISTINCT FROM {stored_values}{or_moved}))
), inserted AS (
    INSERT INTO {table} (feed, symbol, load_id, fetched_at, observed_at, revision, {columns})
    SELECT %(feed)s, %(symbol)s, %(load_id)s, %(fetched_at)s,
        greatest(%(observed_at)s, known_since + interval '1 microsecond'), revision, {columns}
    FROM changed ORDER BY position
), outcomes (outcome, trading_day, time_ns, example) AS (
    SELECT CASE revision WHEN 1 THEN 'inserted' ELSE 'revised' END, trading_day, time_ns, '' FROM changed
    UNION ALL
    SELECT 'repeated', trading_day, time_ns, concat('also given as ', {values}) FROM numbered WHERE repeated
    UNION ALL
    SELECT 'disputed', trading_day, time_ns, concat('passed over ', {values})
    FROM numbered WHERE repeated AND disputed
)
SELECT outcome, trading_day, count(*), min(time_ns), max(time_ns),
    min(ARRAY[time_ns::text, example]) FILTER (WHERE example <> '')
FROM outcomes GROUP BY outcome, trading_day
