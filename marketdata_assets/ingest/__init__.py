"""From a provider's answers to rows in ODS and entries in the ledger. `loader.open_loader` is the way in."""
