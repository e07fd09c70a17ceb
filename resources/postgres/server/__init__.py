"""The private PostgreSQL server, and finding PostgreSQL's programs."""
