"""The record store that keeps finished days as Parquet files, and the rest of a feed in PostgreSQL."""
