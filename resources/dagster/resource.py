"""The Dagster resource through which assets, jobs and sensors reach a project."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from resources.core.errors import MarketdataError
from resources.dagster.runs import claim_run
from resources.postgres.database import Database
from resources.postgres.locks import Connection
from resources.settings.model import Settings


class MarketdataResource(dg.ConfigurableResource):
    """A project's settings and its database."""

    # Not config fields, which whoever launches a run could point at another file or server.
    settings: dg.ResourceDependency[Settings]
    database: dg.ResourceDependency[Database]

    @contextmanager
    def step(self, context: dg.AssetExecutionContext | dg.OpExecutionContext) -> Iterator[Connection]:
        """A connection that shows the run to be alive. Our errors fail the step in their own words."""
        try:
            with self.database.connect() as connection:
                claim_run(context.instance, connection, context.run)
                yield connection
        except MarketdataError as error:
            raise dg.Failure(str(error), allow_retries=False) from None


def in_process_job(graph: dg.GraphDefinition, marketdata: MarketdataResource) -> dg.JobDefinition:
    """It needs no free worker, and nothing of a team's own executor or IO manager."""
    resources = {"marketdata": marketdata, "io_manager": dg.mem_io_manager}
    return graph.to_job(resource_defs=resources, executor_def=dg.in_process_executor)
