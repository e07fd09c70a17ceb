"""The storage classes that dagster.yaml names. Coming through this package keeps `resources` ours."""

from resources.dagster.internals.storage import EventLogStorage, RunStorage, ScheduleStorage, TickLogs

__all__ = ["EventLogStorage", "RunStorage", "ScheduleStorage", "TickLogs"]
