"""What every other package shares: values, settings, calendars, providers and PostgreSQL."""
