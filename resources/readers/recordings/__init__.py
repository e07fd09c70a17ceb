"""Recorded streams: a venue's messages, each with the time of its arrival."""
