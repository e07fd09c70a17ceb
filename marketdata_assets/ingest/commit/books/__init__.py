"""Loading an order book, whose rows are too many to compare in memory and mean something only in order."""
