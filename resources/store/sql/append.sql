-- Append entries to the ledger, in order, a microsecond apart. The clock's row stays locked until the commit.
WITH clock AS (
    UPDATE marketdata.commit_clock
    SET committed_at = greatest(clock_timestamp(), committed_at + %(count)s * interval '1 microsecond')
    RETURNING committed_at)
INSERT INTO marketdata.ledger (
    id, feed, symbol, event, from_ns, to_ns, fetched_at, committed_at, provider, source, run_id,
    inserted, duplicated, revised, retracted, changed_days, changed_ns, present, entry)
SELECT coalesce(id, nextval('marketdata.load_id')), feed, symbol, event, from_ns, to_ns, fetched_at,
    (TABLE clock) - (%(count)s - ordinality) * interval '1 microsecond', provider, source, run_id,
    inserted, duplicated, revised, retracted, changed_days, changed_ns, present, entry
FROM json_populate_recordset(NULL::marketdata.ledger, %(rows)s) WITH ORDINALITY
