"""Tiingo's end-of-day prices."""
