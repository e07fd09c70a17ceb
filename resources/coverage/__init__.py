"""The pure rules of completeness: ledger entries, what they add up to, and the gaps that remain."""
