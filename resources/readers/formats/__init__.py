"""From a file's bytes to rows of cells: archives, CSV, JSON, Parquet and spreadsheets."""
