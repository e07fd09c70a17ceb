-- Each feed's days as they stood at one commit. Gaps need the calendar, so they are worked out in Python.
CREATE TABLE marketdata.day_coverage (
    feed text PRIMARY KEY,
    as_of timestamptz NOT NULL,
    facts text[] NOT NULL,
    trading_days datemultirange NOT NULL,
    stretches jsonb NOT NULL               -- of resources.store.day_coverage.Stretch
);

-- A day that has changed since then is not complete, and nor is one that a fact has yet to merge.
CREATE VIEW dwd.coverage AS
SELECT known.feed, stretch.symbol, trading_day,
    stretch.complete AND caveat IS NULL AS complete,
    CASE WHEN stretch.complete THEN coalesce(caveat, stretch.reason) ELSE stretch.reason END AS reason
FROM (
    SELECT feed, stretches, trading_days + '{}' AS trading_days,  -- unpacked once, not for each stretch
        (SELECT range_agg(CASE event WHEN 'load' THEN changed_days ELSE '{(,)}' END) FROM marketdata.ledger
        WHERE feed = saved.feed AND committed_at > as_of AND event NOT IN ('failure', 'change', 'accept')
        ) AS unchecked,
        (SELECT range_agg(days) FROM unnest(facts) AS fact, LATERAL (
            SELECT days FROM marketdata.dwd_backlog WHERE target = fact AND feed = saved.feed
            UNION ALL
            SELECT changed_days FROM marketdata.ledger WHERE feed = saved.feed AND committed_at > coalesce(
                (SELECT seen_until FROM marketdata.dwd_progress WHERE target = fact AND feed = saved.feed),
                '-infinity')
        ) AS waiting) AS unmerged
    FROM marketdata.day_coverage AS saved OFFSET 0
) AS known,
    jsonb_to_recordset(stretches)
        AS stretch (symbol text, days daterange, complete boolean, reason text, closed_days_too boolean),
    unnest(multirange(stretch.days) * CASE WHEN closed_days_too THEN '{(,)}' ELSE trading_days END) AS piece,
    generate_series(0, upper(piece) - lower(piece) - 1) AS nth,
    LATERAL (SELECT lower(piece) + nth AS trading_day) AS day,
    LATERAL (
        SELECT CASE WHEN trading_day <@ unchecked THEN 'unchecked' WHEN trading_day <@ unmerged THEN 'unmerged' END
    ) AS since (caveat);
