-- By day, a fact's totals beside the same totals of its records in ODS.
SELECT trading_day, coalesce(source.totals[1], 0), source.totals, fact.totals
FROM (SELECT trading_day, ARRAY[{in_ods}]::numeric[] AS totals FROM ({rows}) AS rows GROUP BY 1) AS source
FULL JOIN (
    SELECT trading_day, ARRAY[{in_fact}]::numeric[] AS totals FROM {target}
    WHERE feed = %(feed)s AND {scope} AND NOT time_ns <@ %(pruned)s::int8multirange GROUP BY 1
) AS fact USING (trading_day)
