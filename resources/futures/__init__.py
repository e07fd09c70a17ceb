"""Futures: what a contract is, and which one a continuous series holds on each day. Pure."""
