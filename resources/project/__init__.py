"""A user's project: finding its settings file, and reading it with the providers that it names."""
