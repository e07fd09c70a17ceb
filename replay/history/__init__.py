"""Reading stored records: which of them, with what gaps, and on what basis."""
