"""Setting a project up: `init`, `add`, `inspect` and `validate`."""
