-- When each day's records last changed. It follows the ledger, which is too long to search for that.
CREATE TABLE marketdata.day_changes (
    feed text NOT NULL,
    day date NOT NULL,
    committed_at timestamptz NOT NULL,
    PRIMARY KEY (feed, day)
);

CREATE FUNCTION marketdata.days_in(days datemultirange) RETURNS SETOF date LANGUAGE sql IMMUTABLE AS $$
    SELECT lower(piece) + step FROM unnest(days) AS piece, generate_series(0, upper(piece) - lower(piece) - 1) AS step
$$;

INSERT INTO marketdata.day_changes
SELECT feed, day, max(committed_at)
FROM (SELECT feed, changed_days, max(committed_at) AS committed_at FROM marketdata.ledger GROUP BY 1, 2) AS loads,
    marketdata.days_in(changed_days) AS day
GROUP BY 1, 2;

-- A drop changes every day on which its symbol had records.
CREATE FUNCTION marketdata.note_day_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO marketdata.day_changes
    SELECT feed, marketdata.days_in(range_agg(days)), max(committed_at) FROM (
        SELECT feed, committed_at, CASE event WHEN 'drop' THEN (
            SELECT range_agg(changed_days) FROM marketdata.ledger WHERE (feed, symbol) = (added.feed, added.symbol)
        ) ELSE changed_days END AS days FROM added
    ) AS entries GROUP BY feed
    ON CONFLICT (feed, day) DO UPDATE SET committed_at = excluded.committed_at;
    RETURN NULL;
END $$;

CREATE TRIGGER note_day_changes AFTER INSERT ON marketdata.ledger REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION marketdata.note_day_changes();

-- What the checks had said is now read from Dagster itself.
DELETE FROM marketdata.reports WHERE audience IN ('completeness', 'checked');
