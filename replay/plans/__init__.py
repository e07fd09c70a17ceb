"""Making, publishing and reading immutable plans."""
