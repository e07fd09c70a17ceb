"""A feed's files on disk."""
