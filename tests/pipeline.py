"""The real definitions on a real instance, in the test's own process: ticks and runs without the daemon."""

import json
from contextlib import contextmanager

import dagster as dg

from marketdata_assets.definitions import build_definitions
from marketdata_assets.freshness.decision import as_json, as_line
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.operations.instance import open_instance
from marketdata_assets.sync import sync
from resources.dagster.internals import RANGE_END, RANGE_START
from resources.dagster.internals.running import execute_request

SENSORS = ("keep_up_to_date", "repair_gaps", "merge_dwd", "reconcile")


def feed_state(project, name="f", now=None):
    settings = project.settings
    with project.database.connect() as connection:
        return read_feed_state(connection, settings, settings.feed(name), now)


def verdict(project, name="f", now=None):
    """The status line, less the feed's name."""
    return as_line(feed_state(project, name, now).decision).split(" ", 1)[1]


def observed(project, name="f", now=None):
    seen = feed_state(project, name, now)
    return json.loads(as_json(seen.decision, seen.observation))


def synced(project, **refetch):
    """What `marketdata sync` does. Gives the failures that no status shows."""
    settings = project.settings
    return sync(settings, project.database, settings.select(None), refetch)


def days_of(request):
    return request.tags.get(RANGE_START), request.tags.get(RANGE_END)


def backfill_request(asset, first, last, **window):
    config = {"ops": {asset.replace("/", "__"): {"config": window}}} if window else {}
    tags = {RANGE_START: first, RANGE_END: last}
    return dg.RunRequest(asset_selection=[dg.AssetKey.from_user_string(asset)], run_config=config, tags=tags)


@contextmanager
def pipeline(project):
    with open_instance(project.settings, project.database) as instance:
        yield Pipeline(project, instance)


class Pipeline:
    def __init__(self, project, instance):
        self.project, self.instance = project, instance
        self.cursors, self.explanation, self._built = {}, None, (None, None)

    @property
    def definitions(self):
        """Built again when the settings change, as under `up`."""
        if self._built[0] != (settings := self.project.settings):
            self._built = settings, build_definitions(settings)
        return self._built[1]

    def tick(self, sensor):
        """As the daemon does it, but the requests are only given back."""
        definitions = self.definitions
        with dg.build_sensor_context(
            self.instance, self.cursors.get(sensor), definitions=definitions, last_sensor_start_time=1.0
        ) as context:
            result = definitions.resolve_sensor_def(sensor).evaluate_tick(context)
        self.cursors[sensor], self.explanation = result.cursor, result.skip_message
        return list(result.run_requests)

    def run(self, request):
        return execute_request(self.definitions, request, self.instance)

    def enqueue(self, request):
        """A run that exists and has not started."""
        job = self.definitions.resolve_implicit_global_asset_job_def()
        return self.instance.create_run_for_job(
            job,
            run_config=request.run_config,
            tags=request.tags,
            asset_selection=set(request.asset_selection),
        )

    def backfill(self, asset, first, last, **window):
        return self.run(backfill_request(asset, first, last, **window))

    def settle(self, *sensors):
        """Tick and run until no sensor asks for anything. Gives the requests."""
        made = []
        for _ in range(30):
            before = len(made)
            for sensor in sensors or SENSORS:
                for request in self.tick(sensor):
                    self.run(request)
                    made.append(request)
            if len(made) == before:
                return made
        raise AssertionError(f"the sensors never came to rest: {[r.tags for r in made[-4:]]}")

    def history(self, asset, check, day=None):
        """The check's evaluations, oldest first."""
        key = dg.AssetCheckKey(dg.AssetKey.from_user_string(asset), check)
        records = self.instance.event_log_storage.get_asset_check_execution_history(key, limit=100_000)
        done = [r for r in reversed(records) if r.status.value != "PLANNED" and day in (None, r.partition)]
        return [record.evaluation for record in done]

    def materialized(self, asset):
        """The latest metadata of each day."""
        records = self.instance.fetch_materializations(
            dg.AssetKey.from_user_string(asset), limit=10_000
        ).records
        return {r.partition_key: values(r.asset_materialization) for r in reversed(records)}

    def overview(self, asset):
        latest = self.instance.get_latest_materialization_event(dg.AssetKey.from_user_string(asset))
        return values(latest.asset_materialization) if latest else {}

    def statuses(self, asset):
        """Of every day, as the asset's Partitions tab has them."""
        key = dg.AssetKey.from_user_string(asset)
        days = self.definitions.resolve_assets_def(key).partitions_def
        found = self.instance.get_status_by_partition(key, days.get_partition_keys(), days) or {}
        return {day: found.get(day) and found[day].value for day in days.get_partition_keys()}

    def checked(self, asset, check="completeness"):
        """Whether each day passes, of those that the check's Partitions tab shows as red or green."""
        key = dg.AssetCheckKey(dg.AssetKey.from_user_string(asset), check)
        days = self.definitions.resolve_assets_def(key.asset_key).partitions_def
        subsets = self.instance.event_log_storage.get_asset_check_state([(key, days)])[key].subsets
        return {
            day: status.value == "SUCCEEDED"
            for status, subset in subsets.items()
            if status.value in ("SUCCEEDED", "FAILED")
            for day in subset.subset_value.get_partition_keys()
        }

    def blanks(self):
        """The rows of any check's history that have no result."""
        storage, checks = (
            self.instance.event_log_storage,
            self.definitions.resolve_asset_graph().asset_check_keys,
        )
        rows = (
            row for key in checks for row in storage.get_asset_check_execution_history(key, limit=100_000)
        )
        return [(row.key, row.partition) for row in rows if row.status.value == "PLANNED"]


def values(event):
    """Its metadata as plain values, a table as a list of dicts."""
    return {
        name: [dict(record.data) for record in value.records] if hasattr(value, "records") else value.value
        for name, value in event.metadata.items()
    }
