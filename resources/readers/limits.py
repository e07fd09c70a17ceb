"""What a file may not exceed. Each is far above any vendor's real files."""

LINE_BYTES = 1_000_000
COLUMNS = 10_000
JSON_DEPTH = 32
# One JSON value must be held whole. A top-level array and JSON Lines are read a record at a time.
JSON_VALUE_BYTES = 64_000_000
# An archive may grow this many times over, or to the allowance if that is more.
EXPANSION_RATIO = 250
EXPANSION_ALLOWANCE = 32_000_000
SHEET_CELLS = 30_000_000
NUMBER_CHARACTERS = 100
UNREADABLE_LINES = 1000  # of a recording, in which each is taken for a break
TITLE_ROWS = 100
LEADING_COMMENTS = 10_000
