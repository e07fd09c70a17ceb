"""`marketdata add`: from files to the feeds that load them."""
