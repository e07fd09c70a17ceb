-- With listed = "data", a symbol used to count as delisted once another had later records. Nothing ends by
-- inference any longer, so the ends that hold today are written down. A later record still reopens them.
CREATE TEMPORARY TABLE ended ON COMMIT DROP AS
WITH symbols AS (
    SELECT feed, symbol, settings ->> 'provider' AS provider,
        greatest(
            (state #>> '{held,-1,1}')::bigint,
            coalesce(state #>> '{records,1}', state #>> '{source_days,1}')::bigint
        ) AS end_ns,
        max((state #>> '{records,1}')::bigint) OVER (PARTITION BY feed) AS newest_ns,
        state
    FROM marketdata.coverage JOIN marketdata.feeds ON name = feed
    WHERE settings ->> 'listed' = 'data'
)
SELECT feed, symbol, provider, end_ns, row_number() OVER (ORDER BY feed, symbol) AS place
FROM symbols
WHERE end_ns < newest_ns
    -- The source was asked for the time after it, and answered that it had nothing.
    AND EXISTS (
        SELECT FROM jsonb_array_elements(state -> 'attempts') AS attempt
        WHERE (attempt #>> '{0,1}')::bigint > end_ns AND attempt ->> 5 = ''
    )
    AND coalesce((
        SELECT lower(attributes ->> 'status') FROM ods.instruments
        WHERE (instruments.feed, instruments.symbol) = (symbols.feed, symbols.symbol)
        ORDER BY fetched_at DESC LIMIT 1
    ), '') NOT IN ('trading', 'active');

INSERT INTO marketdata.ledger (
    id, feed, symbol, event, from_ns, to_ns, fetched_at, committed_at, provider, source,
    inserted, duplicated, revised, changed_days, changed_ns, present, entry)
SELECT nextval('marketdata.load_id'), feed, symbol, 'delist', end_ns, forever, now(),
    greatest(now(), committed_at) + place * interval '1 microsecond', provider, '',
    0, 0, 0, '{}', 'empty', '{}',
    jsonb_build_object('event', 'delist', 'span', span, 'at', (extract(epoch FROM now()) * 1e9)::bigint,
        'unlisted', jsonb_build_array(jsonb_build_array(span, 'inferred from where its records stop', true)))
FROM ended, marketdata.commit_clock, CAST(8000000000000000000 AS bigint) AS forever,
    jsonb_build_array(end_ns, forever) AS span;

UPDATE marketdata.commit_clock
SET committed_at = greatest(now(), committed_at) + (SELECT count(*) FROM ended) * interval '1 microsecond'
WHERE EXISTS (TABLE ended);
UPDATE marketdata.coverage SET rules = 0 WHERE (feed, symbol) IN (SELECT feed, symbol FROM ended);
-- For the next sync to name.
INSERT INTO marketdata.reports SELECT feed, 'delistings', jsonb_object_agg(symbol, end_ns) FROM ended GROUP BY feed;
