-- Spin-offs and delistings, and what else a source may say of an action.
ALTER TABLE ods.actions ADD COLUMN currency text, ADD COLUMN pay_date date, ADD COLUMN derived boolean,
    ADD CONSTRAINT a_spinoff_or_a_delisting_needs_an_amount
        CHECK (action NOT IN ('spinoff', 'delisting') OR coalesce(amount, -1) >= 0);
ALTER TABLE dwd.fact_action ADD COLUMN currency text, ADD COLUMN pay_date date, ADD COLUMN derived boolean;
