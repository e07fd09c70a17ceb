"""What to run next, and why."""
