"""Playing a plan: the clock and the session."""
