"""A plan in the files of another backtester."""
