"""Whether each feed is fresh, and what to ask for where it is not. Only `report` reads the database."""
