"""Records as Arrow tables on their way in: their columns, and their place in a calendar."""
