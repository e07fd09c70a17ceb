"""Following feeds as they grow: history, and then each record as it is committed."""
