"""`marketdata report`: verdicts, gaps and charts of suspect prices, as one HTML file."""
