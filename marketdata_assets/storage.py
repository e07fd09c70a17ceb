"""The storage classes that dagster.yaml names. Coming through this package keeps `resources` ours."""

from resources.dagster.internals import EventLogStorage, RunStorage, ScheduleStorage

__all__ = ["EventLogStorage", "RunStorage", "ScheduleStorage"]
