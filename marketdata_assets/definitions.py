"""The product as Dagster definitions, and all that a team's own project imports."""

import os
import pickle
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from dwd_assets.defs.assets import build_dwd_assets
from dwd_assets.sources import feeds_of
from marketdata_assets.defs.assets import Progress, build_ods_asset
from marketdata_assets.defs.checks import FeedView
from marketdata_assets.defs.reconciling import record_graph
from marketdata_assets.defs.sensors import build_sensors
from marketdata_assets.defs.settling import settle_graph
from marketdata_assets.defs.upkeep import build_upkeep_schedule
from marketdata_assets.operations.instance import SOUND_SETTINGS_VARIABLE
from marketdata_assets.store import Store
from marketdata_assets.upgrade.settings import load_settings, upgrade_settings
from replay.defs import plan_graph, plan_spec
from resources.core.errors import UsageError
from resources.dagster.daily import days_complete
from resources.dagster.internals import accepting_previews
from resources.dagster.names import NO_PREFIX, Names
from resources.dagster.partitions import NO_ENDS, partitions_over
from resources.dagster.resource import RESOURCE, ProjectResource, in_process_job
from resources.dagster.runs import BROKER_VARIABLE
from resources.postgres.database import Database
from resources.settings.model import Settings

__all__ = [
    "MarketdataComponent",
    "MarketdataResource",
    "build_definitions",
    "days_complete",
    "partitions_for",
]
SettingsSource = Settings | os.PathLike[str] | str | None


def _settings_from(source: SettingsSource, database: Database | None = None) -> Settings:
    """None stands for the usual file."""
    if isinstance(source, Settings):
        return source
    return load_settings(Path(source).expanduser() if source else None, database)


class MarketdataResource(ProjectResource):
    """A project's history, settings and database. It takes the path of a settings file, or the usual one."""

    def __init__(
        self,
        settings: SettingsSource = None,
        database: Database | None = None,
        names: Names = NO_PREFIX,
        data_ends: Mapping[str, date] = NO_ENDS,
    ) -> None:
        super().__init__(_settings_from(settings, database), database, names, data_ends)

    def _before_step(self) -> None:
        """The database, or a feed's files, may have been out of reach when the definitions were loaded."""
        if upgrade_settings(self.settings, self.database):
            raise UsageError(f"{self.settings.file} was upgraded, so this run stopped. The next one uses it.")

    @property
    def store(self) -> Store:
        """What `marketdata_assets.api.connect()` gives."""
        return Store(self.settings, self.database)


def build_definitions(
    settings: SettingsSource = None,
    *,
    key_prefix: str | Sequence[str] | None = None,
    progress: Progress = lambda share: None,
    data_ends: Mapping[str, date] = NO_ENDS,
) -> dg.Definitions:
    """From the usual settings file, or the given one. They name no executor, and bring their resource.

    `key_prefix` goes before every asset's key, and the name of every job, sensor, group and resource.
    `data_ends` ends feeds' partitions with their data, for a caller that builds them again as that grows.
    """
    marketdata = MarketdataResource(settings, names=Names.under(key_prefix), data_ends=data_ends)
    with accepting_previews():
        ods = [build_ods_asset(marketdata, feed, progress) for feed in marketdata.settings.feeds.values()]
        dwd = build_dwd_assets(marketdata, FeedView.read)
        record = in_process_job(record_graph, marketdata)
        return dg.Definitions(
            assets=[*ods, *dwd, plan_spec(marketdata.names, marketdata.settings)],
            jobs=[record, *(in_process_job(graph, marketdata) for graph in (plan_graph, settle_graph))],
            sensors=build_sensors(marketdata, ods, dwd, record),
            schedules=[build_upkeep_schedule(marketdata)],
            resources={marketdata.names.of(RESOURCE): marketdata},
        )


def partitions_for(feed: str, settings: SettingsSource = None) -> dg.DailyPartitionsDefinition:
    """The days of a feed's asset, or of a DWD fact's, for an asset of your own downstream of it."""
    settings = _settings_from(settings)
    feeds = feed not in settings.feeds and feeds_of(settings, feed)
    return partitions_over(settings, feeds or [settings.feed(feed)])


class MarketdataComponent(dg.Component, dg.Resolvable, dg.Model):
    """Market data: the assets, checks, sensors and jobs of one settings file.

    `settings` is that file's path from the project's root, and `key_prefix` tells several apart.
    """

    settings: str = "marketdata.toml"
    key_prefix: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        file = context.project_root / Path(self.settings).expanduser()
        return build_definitions(file, key_prefix=self.key_prefix)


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
    settings, ends = pickle.loads(Path(sound).read_bytes()) if sound else (load_settings(), {})
    return dg.Definitions.merge(build_definitions(settings, data_ends=ends), closed)
