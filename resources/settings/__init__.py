"""The settings file: its frozen values (`model`), and reading it with every mistake reported (`load`)."""
