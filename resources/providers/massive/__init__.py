"""Massive's US stock data. It was called Polygon."""
