"""The product as Dagster definitions. A team's own project merges in `build_definitions()`."""

import os
import pickle
from pathlib import Path
from typing import Any

import dagster as dg

from dwd_assets.defs.assets import build_dwd_assets
from dwd_assets.defs.sensor import build_dwd_sensor
from marketdata_assets.defs.assets import Progress, build_ods_asset
from marketdata_assets.defs.sensors import build_ods_sensors
from marketdata_assets.defs.upkeep import BROKER_VARIABLE, build_upkeep_sensor
from marketdata_assets.operations.instance import SOUND_SETTINGS_VARIABLE
from replay.defs import build_replay_definitions
from resources.dagster.internals import accepting_previews
from resources.postgres.database import Database
from resources.project.settings_file import load_settings
from resources.settings.model import Settings


def build_definitions(
    settings: Settings | Path | str | None = None, progress: Progress = lambda share: None
) -> dg.Definitions:
    """From the usual settings file, or the given one. They name no executor and need no resource."""
    if not isinstance(settings, Settings):
        settings = load_settings(Path(settings) if settings else None)
    database = Database.at(settings.home)
    with accepting_previews():
        ods = [build_ods_asset(settings, database, feed, progress) for feed in settings.feeds.values()]
        dwd = build_dwd_assets(settings, database)
        sensors = (
            [*build_ods_sensors(settings, database, ods), build_dwd_sensor(settings, database, dwd)]
            if ods
            else []
        )
        pipeline = dg.Definitions(assets=[*ods, *dwd], sensors=[*sensors, build_upkeep_sensor(settings)])
        return dg.Definitions.merge(pipeline, build_replay_definitions(settings, database))


def _executor() -> dg.ExecutorDefinition:
    if not os.environ.get(BROKER_VARIABLE):
        return dg.in_process_executor
    from marketdata_assets.defs.celery import celery_executor

    return celery_executor


class _NoOutputs(dg.IOManager):
    """Rows go to PostgreSQL, so no step hands anything to another."""

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        pass

    def load_input(self, context: dg.InputContext) -> None:
        pass


def __getattr__(name: str) -> Any:
    """`defs` is built when Dagster asks for it, so that importing this module needs no settings file."""
    if name != "defs":
        raise AttributeError(name)
    # The default executor and IO manager would let a run's config name modules and paths.
    closed = dg.Definitions(
        executor=_executor(), resources={"io_manager": dg.io_manager(config_schema={})(lambda: _NoOutputs())}
    )
    sound = os.environ.get(SOUND_SETTINGS_VARIABLE)
    settings = pickle.loads(Path(sound).read_bytes()) if sound else load_settings()
    return dg.Definitions.merge(build_definitions(settings), closed)
