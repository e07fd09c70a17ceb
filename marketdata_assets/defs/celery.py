"""Spreading steps over dagster-celery workers, which share only the database and the broker."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

import dagster as dg

from marketdata_assets.operations.instance import dagster_environment
from resources.core.errors import UsageError
from resources.core.home import private_folder
from resources.core.redaction import checked_url
from resources.dagster.internals import NO_RETRIES
from resources.dagster.runs import BROKER_VARIABLE
from resources.postgres.database import URL_VARIABLE, Database
from resources.settings.model import Settings

try:
    from dagster_celery.executor import CeleryExecutor
    from dagster_celery.make_app import make_app
    from dagster_celery.tasks import create_task
except ImportError:
    raise UsageError("Workers need the celery extra: pip install '.[celery]' in the checkout.") from None


def _addresses() -> dict[str, str]:
    """Redis serves as the store of results too; another broker needs one beside it."""
    for variable in (BROKER_VARIABLE, "MARKETDATA_RESULT_BACKEND"):
        for url in os.environ.get(variable, "").split(";"):
            checked_url(url, variable)
    broker = os.environ[BROKER_VARIABLE]
    return {"broker": broker, "backend": os.environ.get("MARKETDATA_RESULT_BACKEND", broker)}


class _Executor(CeleryExecutor):
    def execute(self, plan_context: Any, execution_plan: Any) -> Any:
        watched = plan_context.instance, plan_context.run_id
        threading.Thread(target=_leave_when_failed, args=watched, daemon=True).start()
        return super().execute(plan_context, execution_plan)


def _leave_when_failed(instance: dg.DagsterInstance, run_id: str) -> None:
    """Celery would wait for ever for a killed worker's result, after the sensor has failed the run."""
    finished_for = 0
    while finished_for < 2:
        time.sleep(10)
        with suppress(Exception):  # the database may be away for a moment
            run = instance.get_run_by_id(run_id)
            if not run or run.is_finished:
                finished_for += 1
    os._exit(1)


@dg.executor(name="celery")
def celery_executor(_: dg.InitExecutorContext) -> dg.Executor:
    """It takes no config, so that no run can name another broker or a module."""
    return _Executor(retries=NO_RETRIES, **_addresses())


def run_worker(settings: Settings, database: Database, concurrency: int) -> None:
    if not os.environ.get(BROKER_VARIABLE) or not database.external_url:
        raise UsageError(
            f"A worker needs {BROKER_VARIABLE} and {URL_VARIABLE}, the same as `marketdata up` has."
        )
    database.open().close()
    os.environ.update(dagster_environment(settings))
    os.chdir(private_folder(settings.home, "dagster"))
    app = make_app(_addresses())
    # A task that a worker has reserved would wait out its death.
    # A process for each step reads the settings afresh.
    app.conf.update(worker_disable_prefetch=True, worker_prefetch_multiplier=1, worker_max_tasks_per_child=1)
    create_task(app)
    app.worker_main(
        ["worker", "--queues=dagster", f"--concurrency={concurrency}", f"--hostname={os.getpid()}@%h"]
    )
