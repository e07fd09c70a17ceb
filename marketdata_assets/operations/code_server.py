"""Dagster's code server, which evaluates the sensors and starts the runs. `up` runs this module."""

import gc
import sys
from pathlib import Path

from resources.dagster.internals.running import serve_code

# Between them they import all that a run needs but its provider, which may be the user's and may be edited.
_IMPORTED_ONCE = (
    "marketdata_assets.operations.code_server",
    "marketdata_assets.definitions",
    "resources.providers.files.source",
)

gc.set_threshold(100_000)  # as for a command, and in the runs too

if __name__ == "__main__":
    serve_code(_IMPORTED_ONCE, sockets=Path(sys.argv[sys.argv.index("--socket") + 1]).parent)
