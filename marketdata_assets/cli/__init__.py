"""The `marketdata` command."""
