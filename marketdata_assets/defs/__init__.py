"""The ODS assets, their checks and their sensors: thin Dagster wiring around ingest and freshness."""
