"""Nothing in a file is dropped unseen: `add` reads a column that could change its meaning, or asks."""
