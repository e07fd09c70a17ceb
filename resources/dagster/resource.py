"""The Dagster resource through which assets, jobs and sensors reach a project."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any

import dagster as dg

from resources.core.errors import MarketdataError
from resources.dagster.names import NO_PREFIX, Names
from resources.dagster.partitions import NO_ENDS, partitions_over
from resources.dagster.runs import claim_run
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings

RESOURCE = "marketdata"


class ProjectResource(dg.ConfigurableResource):
    """A project's settings and its database."""

    # Not config fields, which whoever launches a run could point at another file or server.
    settings: dg.ResourceDependency[Settings]
    database: dg.ResourceDependency[Database]
    names: dg.ResourceDependency[Names]
    data_ends: dg.ResourceDependency[dict]

    def __init__(
        self,
        settings: Settings,
        database: Database | None = None,
        names: Names = NO_PREFIX,
        data_ends: Mapping[str, date] = NO_ENDS,
    ) -> None:
        database = database or Database.at(settings.home)
        fields: Any = {
            "settings": settings,
            "database": database,
            "names": names,
            "data_ends": dict(data_ends),
        }
        super().__init__(**fields)

    def partitions(self, feeds: Collection[Feed]) -> dg.DailyPartitionsDefinition:
        return partitions_over(self.settings, feeds, self.data_ends)

    @contextmanager
    def step(
        self, context: dg.AssetExecutionContext | dg.OpExecutionContext, config_keys: Collection[str] = ()
    ) -> Iterator[Connection]:
        """A connection that shows the run to be alive. Our errors fail the step in their own words."""
        try:
            with self.database.connect() as connection:
                claim_run(context.instance, connection, context.run)
                self._before_step()
                yield connection
        except MarketdataError as error:
            raise dg.Failure(_as_in_the_launchpad(str(error), config_keys), allow_retries=False) from None

    def _before_step(self) -> None:
        """A subclass may refuse it."""


def _as_in_the_launchpad(message: str, config_keys: Collection[str]) -> str:
    """An option such as --max-records is named by its key, except in a command, or where the key follows."""

    def renamed(found: re.Match[str]) -> str:
        key = found[0].removeprefix("--").replace("-", "_")
        key = {"from": "start", "to": "end"}.get(key, key)
        return key if key in config_keys else found[0]

    return re.sub(r"(?m)`[^`]*`|^\s*marketdata .*|--[a-z-]++(?! \()", renamed, message)


def in_process_job(graph: dg.GraphDefinition, marketdata: ProjectResource) -> dg.JobDefinition:
    """It needs no free worker, and nothing of a team's own executor or IO manager."""
    return graph.to_job(
        marketdata.names.of(graph.name),
        graph.description,
        resource_defs={RESOURCE: marketdata, "io_manager": dg.mem_io_manager},
        executor_def=dg.in_process_executor,
    )
