/* Total return as adjust="total_return" gives it, on the basis of the last day. For splits alone, add AND action = 'split'.
   It goes by symbol, not by instrument, and leaves out a delisting, and a dividend whose ex-date has no bar.
   If your bars include extended hours, keep only the regular session in `closes`. */
WITH bars AS (
    SELECT * FROM dwd.fact_candle WHERE feed = 'sim_shares_1h'
), closes AS (
    SELECT DISTINCT ON (symbol, trading_day) symbol, trading_day, close
    FROM bars ORDER BY symbol, trading_day, time_ns DESC
), steps AS (
    SELECT symbol, trading_day,
        sum(ln(CASE action WHEN 'split' THEN 1 / ratio ELSE close / (close + amount) END)) AS step
    FROM dwd.fact_action LEFT JOIN closes USING (symbol, trading_day)
    WHERE feed = 'sim_shares_actions' AND action <> 'delisting' AND ex_date <= (SELECT max(trading_day) FROM closes)
    GROUP BY symbol, trading_day
), factors AS (
    SELECT symbol, trading_day, exp(coalesce(sum(step) OVER later, 0)) AS factor
    FROM closes FULL JOIN steps USING (symbol, trading_day)
    WINDOW later AS (PARTITION BY symbol ORDER BY trading_day ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
)
SELECT symbol, open_time, close * factor AS close
FROM bars JOIN factors USING (symbol, trading_day) ORDER BY open_time, symbol
