"""Reading history, and replaying it from immutable plans."""
