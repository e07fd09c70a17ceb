"""Every use of a private or preview API of Dagster. Here are its tags and switches, which all wiring shares.

tests/resources/dagster/test_internals.py says when an upgrade breaks one.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from dagster._core.execution.retries import RetryMode

RANGE_START, RANGE_END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
ONE_PARTITION, PRIORITY, DATA_VERSION = "dagster/partition", "dagster/priority", "dagster/data_version"
NO_CONSOLE_LOG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
NO_RETRIES = RetryMode.DISABLED


@contextmanager
def accepting_previews() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        warnings.simplefilter("ignore", dg.BetaWarning)
        yield
