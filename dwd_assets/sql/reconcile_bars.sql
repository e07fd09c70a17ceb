-- By day, the venue's candles that differ from fact_bar rolled up to the same length.
WITH compared AS (
    SELECT venue.trading_day, venue.time_ns,
        concat_ws(' ', venue.open, venue.high, venue.low, venue.close, venue.volume) AS theirs,
        concat_ws(' ', built.open, built.high, built.low, built.close, built.volume) AS ours,
        CASE WHEN built.open IS NULL THEN coalesce(venue.volume <> 0, venue.high <> venue.low)
            ELSE (venue.open, venue.high, venue.low, venue.close, coalesce(venue.volume, built.volume))
                IS DISTINCT FROM (built.open, built.high, built.low, built.close, built.volume)
        END AS differs
    FROM (
        SELECT DISTINCT ON (time_ns) * FROM {ods}
        WHERE feed = %(candles)s AND symbol = %(symbol)s
            AND time_ns >= %(from_ns)s AND time_ns < %(to_ns)s
        ORDER BY time_ns, revision DESC
    ) AS venue, LATERAL (
        SELECT (array_agg(open ORDER BY time_ns))[1] AS open, max(high) AS high, min(low) AS low,
            (array_agg(close ORDER BY time_ns DESC))[1] AS close,
            CASE WHEN count(volume) = count(*) THEN sum(volume) END AS volume
        FROM dwd.fact_bar
        WHERE feed = %(trades)s AND symbol = %(symbol)s
            AND time_ns >= venue.time_ns AND time_ns < venue.close_ns
    ) AS built
    WHERE venue.close_ns - 1 <@ %(held)s::int8multirange
        AND NOT int8range(venue.time_ns, venue.close_ns) && %(lacking)s::int8multirange
)
SELECT trading_day, count(*), count(*) FILTER (WHERE differs),
    (array_agg(ARRAY[time_ns::text, theirs, ours] ORDER BY time_ns) FILTER (WHERE differs))[:%(most)s]
FROM compared GROUP BY trading_day
