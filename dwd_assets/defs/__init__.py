"""The DWD tables as Dagster assets."""
