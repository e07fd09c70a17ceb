"""What the Dagster wiring of every package shares. Nothing else in `resources` imports Dagster."""
