/* The spread by hour of the day, in basis points. */
SELECT extract(hour FROM received_at)::int AS hour, round(avg(spread / mid) * 10000, 3) AS spread_bps
FROM dwd.fact_quote WHERE feed = 'sim_btc_quotes' AND mid > 0
GROUP BY hour ORDER BY hour;

/* The quote in force at each trade: the last that arrived before it did.
   A quote's time_ns is its arrival and a trade's is the venue's time, so those two must not be compared. */
SELECT trade.executed_at, trade.side, trade.price, quote.bid, quote.ask
FROM dwd.fact_trade AS trade
LEFT JOIN LATERAL (
    SELECT bid, ask FROM dwd.fact_quote
    WHERE feed = 'sim_btc_quotes' AND symbol = trade.symbol
        AND time_ns < coalesce(trade.received_ns, trade.time_ns)
    ORDER BY time_ns DESC, replay_sequence DESC LIMIT 1
) AS quote ON true
WHERE trade.feed = 'sim_btc_trades' AND trade.trading_day = '2024-01-02'
ORDER BY trade.time_ns, trade.replay_sequence;

/* Hourly bars from minutes. */
SELECT symbol, date_trunc('hour', open_time) AS hour, (array_agg(open ORDER BY time_ns))[1] AS open,
    max(high) AS high, min(low) AS low, (array_agg(close ORDER BY time_ns DESC))[1] AS close, sum(volume) AS volume
FROM dwd.fact_bar WHERE feed = 'sim_btc_trades'
GROUP BY symbol, hour ORDER BY symbol, hour;

/* Each bar's range, in the price increments of its time. */
SELECT bar.open_time, (bar.high - bar.low) / instrument.tick_size AS ticks
FROM dwd.fact_candle AS bar
JOIN dwd.dim_instrument AS instrument USING (venue, symbol)
WHERE bar.feed = 'sim_btc_1m' AND bar.open_time >= instrument.valid_from AND bar.open_time < instrument.valid_to
ORDER BY bar.time_ns;
