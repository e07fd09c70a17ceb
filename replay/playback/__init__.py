"""Playing a plan: its events, the clock and the session."""
