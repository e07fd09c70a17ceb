"""One module for each backtester. Each has `HOLDS`, the fields that it takes of each kind, and `write`."""
