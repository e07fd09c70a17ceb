-- The loads that have fewer or more rows than they recorded, less what pruning took.
-- Lost rows are mended by loading them again, so later rows make up for them, but not those that filled a hole.
WITH counted AS (
    SELECT ledger.*, inserted + revised - coalesce(removed, 0) AS recorded,
        coalesce(stored.count, 0) + coalesce(filed.count, 0) AS there
    FROM marketdata.ledger
    LEFT JOIN marketdata.thinned_loads AS thinned ON thinned.load_id = id
    LEFT JOIN (SELECT load_id, count(*) FROM {table} WHERE feed = %(feed)s GROUP BY 1) AS stored
        ON stored.load_id = id
    LEFT JOIN unnest(%(loads)s::bigint[], %(counts)s::bigint[]) AS filed (load_id, count) ON filed.load_id = id
    WHERE feed = %(feed)s
), removals AS MATERIALIZED (
    SELECT symbol, committed_at, to_ns FROM marketdata.ledger WHERE feed = %(feed)s AND event IN ('prune', 'drop')
), losses AS MATERIALIZED (  -- of files, which are gaps already
    SELECT id, symbol, from_ns, to_ns FROM marketdata.ledger WHERE feed = %(feed)s AND event = 'loss'
), differing AS MATERIALIZED (
    SELECT counted.*, greatest(lower(changed_ns), max_removed) AS kept_from,
        (int8multirange(changed_ns) - present) * %(trading)s::int8multirange AS holes
    FROM counted LEFT JOIN (
        SELECT id, max(removals.to_ns) AS max_removed FROM counted JOIN removals USING (symbol)
        WHERE recorded <> there AND removals.committed_at > counted.committed_at GROUP BY id
    ) AS since USING (id)
    WHERE recorded <> there AND (max_removed >= upper(changed_ns)) IS NOT TRUE AND NOT EXISTS (
        SELECT FROM losses
        WHERE symbol = counted.symbol AND id > counted.id AND int8range(from_ns, to_ns) && counted.changed_ns
    )
)
SELECT symbol, kept_from, upper(changed_ns), recorded, there + again, id
FROM differing, LATERAL (
    SELECT count(*) AS again FROM {table} AS records
    WHERE feed = %(feed)s AND records.symbol = differing.symbol AND load_id > differing.id AND {first_version}
        AND time_ns >= kept_from AND time_ns < upper(changed_ns) AND NOT time_ns <@ holes
) AS reloaded
WHERE there > recorded OR there + again < recorded
ORDER BY 1, 2
