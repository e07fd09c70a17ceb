"""The private PostgreSQL server, and backups."""
