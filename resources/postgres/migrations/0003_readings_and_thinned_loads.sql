-- What was worked out about a feed's files where its settings were silent, such as date_order = dmy.
-- A setting that is added later must agree with it.
CREATE TABLE marketdata.readings (
    feed text NOT NULL REFERENCES marketdata.feeds,
    setting text NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (feed, setting, value)
);

-- The rows that pruning took from a load of which it left the rest, so that the rest can still be counted.
CREATE TABLE marketdata.thinned_loads (
    load_id bigint PRIMARY KEY,
    removed bigint NOT NULL
);
