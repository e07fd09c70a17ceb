-- Count the rows that a removal takes from the loads of which it leaves the rest.
WITH cut AS (
    SELECT id, lower(changed_ns) AS first_ns FROM marketdata.ledger
    WHERE feed = %(feed)s AND lower(changed_ns) < %(cutoff)s AND upper(changed_ns) > %(cutoff)s)
INSERT INTO marketdata.thinned_loads AS thinned
SELECT load_id, count(*) FROM {table}
WHERE feed = %(feed)s AND time_ns >= (SELECT min(first_ns) FROM cut) AND time_ns < %(cutoff)s
    AND load_id IN (SELECT id FROM cut)
GROUP BY load_id
ON CONFLICT (load_id) DO UPDATE SET removed = thinned.removed + excluded.removed
