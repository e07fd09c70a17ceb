"""This product's side of the contests that do not go through a command. Each runs in its own process."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from benchmarks.data import FIRST_DAY
from benchmarks.measure import timed


def merge(first: str, last: str) -> None:
    from dwd_assets.mappings import FACT_TRADE
    from dwd_assets.merge import merge_fact
    from resources.core.times import EPOCH
    from resources.postgres.database import Database
    from resources.project.settings_file import load_settings
    from resources.store.backlog import Window

    settings, days = load_settings(), map(date.fromisoformat, (first, last))
    with Database.at(settings.home).connect() as connection, timed():
        merge_fact(connection, settings, FACT_TRADE, Window(EPOCH, datetime.now(UTC)), *days)


def frame(end: str) -> None:
    import pandas  # noqa: F401 - importing it is not part of either side's time

    from marketdata_assets.api import connect

    with connect() as store, timed() as result:
        trades = store.frame("trades", start=FIRST_DAY.isoformat(), end=end)
        result += [len(trades), round(float(trades["price"].mean()), 4)]


def plan(end: str, *feeds: str) -> None:
    from marketdata_assets.api import connect

    with connect() as store, timed() as result:
        result.append(store.plan(list(feeds), start=FIRST_DAY.isoformat(), end=end).path)


def events(path: str) -> None:
    from marketdata_assets.api import ReplaySessionFactory, open_plan

    last: list[Any] = [0, None]

    def on_event(event: Any) -> None:
        last[0] += 1
        last[1] = event

    with timed() as result:
        ReplaySessionFactory(lambda clock: on_event).create(open_plan(path)).run()
        result += [last[0], f"{getattr(last[1], 'price', Decimal(0)):.2f}"]


def frames(path: str) -> None:
    import pandas  # noqa: F401

    from marketdata_assets.api import open_plan

    with timed() as result:
        result.append(sum(len(batch) for batch in open_plan(path).frames()))


def tick(sensor: str) -> None:
    import dagster as dg

    from marketdata_assets.definitions import build_definitions
    from marketdata_assets.operations.instance import open_instance
    from resources.postgres.database import Database
    from resources.project.settings_file import load_settings

    settings = load_settings()
    definitions = build_definitions(settings)
    with open_instance(settings, Database.at(settings.home)) as instance, timed():
        definitions.resolve_sensor_def(sensor).evaluate_tick(
            dg.build_sensor_context(instance, definitions=definitions)
        )
