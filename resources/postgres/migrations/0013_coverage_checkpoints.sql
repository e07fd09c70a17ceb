-- A symbol's coverage as it was at some of its commits, so that an as_of need not add up its whole ledger.
-- Like the coverage itself, it is derived.
CREATE TABLE marketdata.checkpoints (
    feed text NOT NULL,
    symbol text NOT NULL,
    committed_at timestamptz NOT NULL,
    rules integer NOT NULL,
    state jsonb NOT NULL,
    PRIMARY KEY (feed, symbol, committed_at)
);

CREATE INDEX ON marketdata.ledger (feed, symbol, committed_at);
-- A reader asks which entries changed its range, and whether any removed rows.
CREATE INDEX ON marketdata.ledger USING gist (changed_ns);
CREATE INDEX ON marketdata.ledger (feed, committed_at) WHERE event IN ('prune', 'drop', 'loss');

ALTER TABLE marketdata.coverage ADD COLUMN since_checkpoint integer NOT NULL DEFAULT 1;
UPDATE marketdata.coverage SET since_checkpoint = (
    SELECT count(*) FROM marketdata.ledger WHERE (feed, symbol) = (coverage.feed, coverage.symbol));
