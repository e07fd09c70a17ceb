"""The record store that keeps rows in the `ods` schema."""
