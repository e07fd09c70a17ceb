"""Which rows of a file are records, and which column is which."""
