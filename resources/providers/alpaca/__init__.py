"""Alpaca's US stock data."""
