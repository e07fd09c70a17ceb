"""Made-up data, for the demo and for tests."""
