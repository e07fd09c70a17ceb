"""Dagster's runs, sensors and servers, driven from our own processes."""

import multiprocessing.util
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from resources.dagster.internals import NO_CONSOLE_LOG, accepting_previews
from resources.dagster.internals.storage import InOurDatabase


def stopped_sensors(context: dg.SensorEvaluationContext) -> set[str]:
    """Those of this code location that a person has switched off."""
    here = context.code_location_origin and context.code_location_origin.location_name
    states = (each for each in context.instance.all_instigator_state() if each.status.value == "STOPPED")
    return {each.instigator_name for each in states if here in (None, each.origin.location_name)}


def execute_request(
    definitions: dg.Definitions, request: dg.RunRequest, instance: dg.DagsterInstance
) -> dg.ExecuteInProcessResult:
    """In this process and with no log on the console, the run that the daemon would make of a request."""
    with accepting_previews():
        name, checks = request.job_name, set(request.asset_check_keys or ())
        job = (
            definitions.resolve_job_def(name) if name else definitions.resolve_implicit_global_asset_job_def()
        )
        if checks and not request.asset_selection:
            job = job.get_subset(asset_selection=set(), asset_check_selection=checks)
        elif request.asset_selection:  # or each run would make a snapshot of every feed's step
            job = job.get_subset(asset_selection=set(request.asset_selection))
        return job.execute_in_process(
            run_config={**request.run_config, **NO_CONSOLE_LOG},
            instance=instance,
            tags=request.tags,
            asset_selection=request.asset_selection,
            raise_on_error=False,
        )


@contextmanager
def web_application(workspace_file: str) -> Iterator[Any]:
    """What `dagster-webserver` serves, as an ASGI application."""
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import WorkspaceFileTarget
    from dagster_webserver.app import create_app_from_workspace_process_context

    with dg.DagsterInstance.get() as instance:
        instance.optimize_for_webserver(statement_timeout=15_000, pool_recycle=3600, max_overflow=20)
        target = WorkspaceFileTarget(paths=[workspace_file])
        with WorkspaceProcessContext(instance, target, version=dg.__version__) as workspace:
            yield create_app_from_workspace_process_context(workspace)


def serve_code(modules: Sequence[str], sockets: Path) -> None:
    """What `dagster api grpc` serves, given its arguments, without the cost of starting afresh each time.

    A tick keeps its connections for the next. A run is forked from a process that has imported `modules`.
    """
    from dagster._cli import main
    from dagster._grpc.server import DagsterApiServer

    InOurDatabase.keeps_connections = True
    if sys.platform == "linux":  # elsewhere a library may not survive a fork
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload([*modules, DagsterApiServer.__module__])
        tempfile.tempdir = str(sockets)  # for its own socket, whose path must be short
        multiprocessing.util.get_temp_dir()
        tempfile.tempdir = None
        setattr(DagsterApiServer, "_mp_ctx", property(lambda _: forks, lambda *_: None))  # noqa: B010
    main()
