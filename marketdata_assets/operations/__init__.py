"""What a person does to a running store: start and stop it, accept gaps, remove data, examine it."""
