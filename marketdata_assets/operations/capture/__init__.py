"""Running live capture: a recorder for each feed, the loading of what it records, and its repair."""
