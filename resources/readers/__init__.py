"""Reading a file of candles, trades or quotes, exactly or not at all. `reader.open_records` is the way in."""
