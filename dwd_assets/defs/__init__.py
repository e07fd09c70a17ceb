"""The DWD tables as Dagster assets, and the sensor that merges them."""
