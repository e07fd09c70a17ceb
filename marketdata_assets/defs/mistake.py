"""A code location that fails to load, which is how the UI under `up` shows a mistake in the settings."""

import sys
from pathlib import Path

import dagster as dg

from marketdata_assets.operations.supervisor import MISTAKE_FILE


def definitions() -> None:
    sys.tracebacklimit = 0  # this process serves only this error, and its traceback would say nothing
    raise dg.DagsterInvalidDefinitionError(Path(MISTAKE_FILE).read_text())
