"""The forms in which a reading reaches its user: frames and streams, pages, and files."""
