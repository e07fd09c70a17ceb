"""All that is stored of a feed. No other package has SQL for ODS or the ledger."""
