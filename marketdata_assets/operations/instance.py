"""The Dagster instance that commands use: the user's at DAGSTER_HOME, or else our own in the database."""

import glob
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from resources.core.home import private_folder
from resources.postgres.database import Database
from resources.settings.model import Settings

if TYPE_CHECKING:
    import dagster as dg

TEMPLATES = Path(__file__).parents[1] / "templates"
# Under `up`, a private file that holds the latest settings that had no mistake.
SOUND_SETTINGS_VARIABLE = "MARKETDATA_SOUND_SETTINGS"


def dagster_environment(settings: Settings) -> dict[str, str]:
    """The variables under which any Dagster process finds these settings and their instance."""
    return {
        "DAGSTER_HOME": os.environ.get("DAGSTER_HOME") or str(_own_home(settings)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DAGSTER_EVENT_BATCH_SIZE": os.environ.get("DAGSTER_EVENT_BATCH_SIZE", "500"),
        "MARKETDATA_CONFIG": str(settings.file),
        "MARKETDATA_HOME": str(settings.home),
    }


def _config_folder(home: Path) -> Path:
    """Dagster reads the path of dagster.yaml as a glob, and where that misses it runs on its defaults."""
    if not glob.has_magic(str(home)):
        return private_folder(home, "dagster")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return private_folder(cache / "marketdata", hashlib.sha256(bytes(home)).hexdigest()[:16])


def _own_home(settings: Settings) -> Path:
    folder, most = _config_folder(settings.home), settings.backfill.max_runs
    # One more than the loads, so that merges and plans never wait for a long backfill.
    queue = {"max_concurrent_runs": most + 1, "tag_concurrency_limits": [
        {"key": "marketdata/load", "limit": most},
        {"key": "dagster/backfill", "limit": most},
        {"key": "marketdata/work", "value": "merge", "limit": 1},
    ]}  # fmt: skip
    text = (
        "# Written afresh by each marketdata command. Set DAGSTER_HOME to use an instance of your own.\n"
        f"{(TEMPLATES / 'dagster.yaml').read_text()}"
        f"run_queue: {json.dumps(queue | {'dequeue_interval_seconds': 1})}\n"
    )
    draft = folder / f"dagster.yaml.{os.getpid()}"
    draft.write_text(text)
    draft.replace(folder / "dagster.yaml")
    return folder


@contextmanager
def open_instance(settings: Settings, database: Database) -> Iterator["dg.DagsterInstance"]:
    import dagster as dg

    database.open().close()  # so that a database that cannot be used says so in our words
    before = dict(os.environ)
    os.environ.update(variables := dagster_environment(settings))
    try:
        with dg.DagsterInstance.get() as instance:
            yield instance
    finally:
        for name in variables:
            os.environ.pop(name)
        os.environ.update({name: before[name] for name in variables if name in before})
