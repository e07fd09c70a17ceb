"""Tardis.dev's datasets."""
