"""The settings as frozen values. `resources.project` reads them from their file."""
