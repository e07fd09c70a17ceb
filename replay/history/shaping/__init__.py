"""Making other rows of a feed's records: bars, trades with their quotes, and wide tables."""
