"""The product as Dagster definitions. A team's own project merges in `build_definitions()`."""

import os
import pickle
from pathlib import Path
from typing import Any

import dagster as dg

from dwd_assets.defs.assets import build_dwd_assets
from marketdata_assets.defs.assets import Progress, build_ods_asset
from marketdata_assets.defs.sensors import build_sensors
from marketdata_assets.defs.upkeep import build_upkeep_schedule
from marketdata_assets.operations.instance import SOUND_SETTINGS_VARIABLE
from replay.defs import plan_graph
from resources.dagster.internals import accepting_previews
from resources.dagster.resource import MarketdataResource, in_process_job
from resources.dagster.runs import BROKER_VARIABLE
from resources.postgres.database import Database
from resources.project.settings_file import load_settings
from resources.settings.model import Settings


def build_definitions(
    settings: Settings | Path | str | None = None, progress: Progress = lambda share: None
) -> dg.Definitions:
    """From the usual settings file, or the given one. They name no executor, and bring their resource."""
    if not isinstance(settings, Settings):
        settings = load_settings(Path(settings) if settings else None)
    marketdata = MarketdataResource(settings=settings, database=Database.at(settings.home))
    with accepting_previews():
        ods = [build_ods_asset(settings, feed, progress) for feed in settings.feeds.values()]
        dwd = build_dwd_assets(settings)
        return dg.Definitions(
            assets=[*ods, *dwd],
            jobs=[in_process_job(plan_graph, marketdata)],
            sensors=build_sensors(marketdata, ods, dwd) if ods else [],
            schedules=[build_upkeep_schedule(marketdata)],
            resources={"marketdata": marketdata},
        )


def _executor() -> dg.ExecutorDefinition:
    if not os.environ.get(BROKER_VARIABLE):
        return dg.in_process_executor
    from marketdata_assets.defs.celery import celery_executor

    return celery_executor


def __getattr__(name: str) -> Any:
    """`defs` is built when Dagster asks for it, so that importing this module needs no settings file."""
    if name != "defs":
        raise AttributeError(name)
    # The default executor and IO manager would let a run's config name modules and paths.
    # Rows go to PostgreSQL, so no step hands anything to another. Celery would refuse `mem_io_manager`.
    in_memory = dg.io_manager(config_schema={})(lambda: dg.InMemoryIOManager())
    closed = dg.Definitions(executor=_executor(), resources={"io_manager": in_memory})
    sound = os.environ.get(SOUND_SETTINGS_VARIABLE)
    settings = pickle.loads(Path(sound).read_bytes()) if sound else load_settings()
    return dg.Definitions.merge(build_definitions(settings), closed)
