-- Attaching a partition beside a default one waits for every open transaction that has read the table.
-- Writers make their partitions first, so these are empty. One with somebody's own rows stays.
DO $$
DECLARE name text; used boolean;
BEGIN
    FOREACH name IN ARRAY ARRAY['ods.candles', 'ods.trades', 'ods.quotes', 'dwd.fact_trade', 'dwd.fact_quote'] LOOP
        EXECUTE format('SELECT EXISTS (TABLE %s_default)', name) INTO used;
        IF NOT used THEN
            EXECUTE format('DROP TABLE %s_default', name);
        END IF;
    END LOOP;
END $$;
