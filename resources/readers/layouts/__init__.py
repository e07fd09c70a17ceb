"""What vendors' files look like, as data: their layouts, and their names for each column."""
