-- Store the staged ticks that are new, and count by day what was stored and what disagrees.
-- A tick with no id is known by its values and its ordinal among equal rows of its source.
WITH numbered AS NOT MATERIALIZED (
    SELECT *, row_number() OVER tick AS nth,
        source IS NOT DISTINCT FROM lag(source) OVER tick AS repeated,
        {values} IS DISTINCT FROM first_value({values}) OVER tick AS disputed
    FROM {stage}
    WHERE {id} IS NOT NULL AND {may_repeat}
    WINDOW tick AS (PARTITION BY time_ns, {key} ORDER BY rank DESC, source, position)
), incoming AS (
    SELECT {staged}, {key} AS key FROM numbered WHERE nth = 1
    UNION ALL
    SELECT {staged}, {key} FROM {stage} WHERE {id} IS NOT NULL AND NOT {may_repeat}
    UNION ALL (
        SELECT DISTINCT ON (time_ns, key) * FROM (
            SELECT {staged}, {spelled} || row_number() OVER (
                PARTITION BY source, time_ns, {spelled} ORDER BY position) AS key
            FROM {stage} WHERE {id} IS NULL
        ) AS anonymous
        ORDER BY time_ns, key, position
    )
), in_range AS NOT MATERIALIZED (
    SELECT * FROM {table} WHERE symbol = %(symbol)s AND time_ns >= %(start)s AND time_ns < %(end)s
), stored AS (
    SELECT time_ns, trading_day, {id} AS id, {key} AS key, {value_list} FROM in_range WHERE {id} IS NOT NULL
    UNION ALL
    SELECT time_ns, trading_day, NULL, {spelled} || row_number() OVER (PARTITION BY time_ns, {spelled}), {value_list}
    FROM in_range WHERE {id} IS NULL
), differing AS MATERIALIZED (
    SELECT incoming.*, stored.time_ns AS stored_ns, stored.trading_day AS stored_day,
        concat('id ' || stored.id || ' ', {stored_values}) AS stored_text
    FROM incoming FULL JOIN stored ON stored.time_ns = incoming.time_ns AND stored.key = incoming.key
    WHERE incoming.time_ns IS NULL OR stored.time_ns IS NULL
        OR {incoming_values} IS DISTINCT FROM {stored_values}
), inserted AS (
    INSERT INTO {table} (feed, symbol, load_id, fetched_at, {columns})
    SELECT %(feed)s, %(symbol)s, %(load_id)s, %(fetched_at)s, {columns}
    FROM differing WHERE stored_ns IS NULL ORDER BY position
), outcomes (outcome, trading_day, time_ns, example) AS (
    SELECT 'inserted', trading_day, time_ns, '' FROM differing WHERE stored_ns IS NULL
    UNION ALL
    SELECT 'conflict', trading_day, time_ns, concat('stored ', stored_text, ', came back as ', {values})
    FROM differing WHERE stored_ns = time_ns
    UNION ALL
    SELECT 'withdrawn', stored_day, stored_ns, stored_text
    FROM differing WHERE time_ns IS NULL AND stored_ns <@ %(restates)s::int8multirange
    UNION ALL
    SELECT CASE WHEN disputed THEN 'conflict' ELSE 'repeated' END, trading_day, time_ns,
        concat('id ', {id}, ' again as ', {values})
    FROM numbered WHERE repeated OR disputed
)
SELECT outcome, trading_day, count(*), min(time_ns), max(time_ns),
    min(ARRAY[time_ns::text, example]) FILTER (WHERE example <> '')
FROM outcomes GROUP BY outcome, trading_day
