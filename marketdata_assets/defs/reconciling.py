"""The reconciler's wiring: what its sensor and `sync` do, and the job `record_days`.

`resources.coverage.verdicts` decides, and `resources.dagster.views` reads and records.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import dagster as dg

from dwd_assets.defs.checks import FactView
from dwd_assets.instruments import DIM_INSTRUMENT
from dwd_assets.mappings import FACTS
from dwd_assets.sources import feeds_of, is_enabled, without_refused
from marketdata_assets.defs.checks import FeedView
from marketdata_assets.defs.requests import runs_in_flight
from marketdata_assets.freshness.feed_state import FeedState
from marketdata_assets.freshness.publishing import publish_coverage
from marketdata_assets.scheduling.planner import Run
from resources.core.errors import MarketdataError
from resources.core.wording import counted
from resources.coverage.verdicts import Days, days_in, next_batch
from resources.dagster.internals.event_log import history_size
from resources.dagster.names import asset_of
from resources.dagster.partitions import MOST_DAYS, days_per_run
from resources.dagster.resource import ProjectResource
from resources.dagster.runs import RECORD_JOB, RECORD_OP, is_foreign
from resources.dagster.views import Recorder, View, recording, restate
from resources.postgres.locks import Connection
from resources.settings.model import Feed, Settings
from resources.store.scheduler_state import LAST_RECORDS, read_project_id

Agreed = dict[str, object]  # by asset: the ledger and the history as they were when last found to agree


def _feeds(settings: Settings, asset: str) -> list[Feed]:
    layer, _, name = asset.partition("/")
    return feeds_of(settings, name) if layer == "dwd" and name in FACTS else [settings.feed(name)]


@dataclass
class Reconciler:
    instance: dg.DagsterInstance
    connection: Connection
    project: ProjectResource
    agreed: Agreed = field(default_factory=dict)
    troubles: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._id, settings = read_project_id(self.connection), self.project.settings
        self._in_flight = runs_in_flight(self.instance, self._id, self.project.names.keys(settings))
        self._loading_history = any(run.is_history for run in self._in_flight)
        self._sound = without_refused(self.connection, settings).feeds

    def look(
        self, states: Mapping[str, FeedState], *, pressing_only: bool, preview: bool = False
    ) -> list[str]:
        """Mends what needs no run, for these feeds and their facts. Gives the assets with days to record."""
        pressing_only = pressing_only or self._loading_history
        if not preview:
            restate(self.instance, self.project.names.dwd(DIM_INSTRUMENT), self._without_removed_feeds)
        return [
            asset_of(view.key) for view in self._views(states) if self._is_due(view, pressing_only, preview)
        ]

    def _views(self, states: Mapping[str, FeedState]) -> Iterator[View]:
        views, project = {}, self.project
        for name, state in states.items():
            feed = project.settings.feeds[name]
            views[name] = FeedView.read(self.connection, project, feed, lambda *_, state=state: state)
        yield from views.values()
        for fact in FACTS.values():
            feeds = feeds_of(project.settings, fact.name)
            if feeds and all(feed.name in views for feed in feeds):
                yield FactView.read(self.connection, project, fact, lambda *given: views[given[-1].name])

    def _is_due(self, view: View, pressing_only: bool, preview: bool) -> bool:
        asset = asset_of(view.key)
        basis = view.ledger, view.fingerprint, history_size(self.instance, view.key)
        if self.agreed.get(asset) == basis or self._is_anothers(view):
            return False
        recorder = Recorder(self.instance, view)
        at_rest, due = not preview and recorder.tidy(), recorder.due().days
        if at_rest and not due:
            self.agreed[asset] = basis
        return bool(self._free(asset, due & recorder.pressing if pressing_only else due))

    def _is_anothers(self, view: View) -> bool:
        """Two projects that both mended one asset would never stop."""
        latest = self.instance.get_latest_materialization_event(view.key)
        run = latest and self.instance.get_run_by_id(latest.run_id)
        if foreign := bool(run and is_foreign(run, self._id)):
            self.troubles.append(f"{asset_of(view.key)} is another project's here. Give one a key_prefix.")
        return foreign

    def _free(self, asset: str, days: Days) -> Days:
        """Those that are not left to a run in flight. Nothing is said while a long load is half done."""
        settings, feeds = self.project.settings, _feeds(self.project.settings, asset)
        upstream = {asset, *(f"ods/{feed.name}" for feed in feeds)}
        runs: Sequence[Run] = [run for run in self._in_flight if upstream.intersection(run.assets)]
        left_out = asset.startswith("dwd/") and not is_enabled(settings, asset.removeprefix("dwd/"))
        if left_out or any(run.is_history for run in runs) or any(f.name not in self._sound for f in feeds):
            return Days()
        return days - days_in(filter(None, (run.days for run in runs)))

    def _without_removed_feeds(self, shown: dg.AssetMaterialization) -> dg.AssetMaterialization:
        """Dagster would call it unsynced for ever, though a feed that leaves the settings changes no row."""
        deps = tuple(self.project.names.ods(feed).to_user_string() for feed in self.project.settings.feeds)
        tags = (shown.tags or {}).items()
        kept = {name: value for name, value in tags if "/input_" not in name or name.split("/", 2)[2] in deps}
        return shown._replace(tags=kept)

    def record(self, context: dg.OpExecutionContext, asset: str, *, pressing_only: bool) -> tuple[int, int]:
        """The next of the asset's days. Gives how many it recorded, and how many are left."""
        project, feeds = self.project, _feeds(self.project.settings, asset)
        if fact := FACTS.get(asset.removeprefix("dwd/")):
            read = partial(FactView.read, self.connection, project, fact, FeedView.read)
        else:
            read = partial(FeedView.read, self.connection, project, feeds[0], publish_coverage)
        with recording(context, self.connection, project.names.key(asset), read) as (view, recorder):
            mends = recorder.due()
            due = self._free(asset, mends.days)
            if pressing_only or self._loading_history:
                days = due & recorder.pressing
            else:
                days = next_batch(due, recorder.pressing, view.ledger.changes, days_per_run(feeds), MOST_DAYS)
            recorder.catch_up(mends.on(days))
        return len(days), len(due - days)


_CONFIG = {
    "assets": dg.Field([str], description="Such as ods/btc_1m and dwd/fact_candle, without any key prefix."),
    "pressing_only": dg.Field(bool, default_value=False, description="Only the red days and the last year."),
}


@dg.op(name=RECORD_OP, config_schema=_CONFIG)
def _record(context: dg.OpExecutionContext, marketdata: ProjectResource) -> None:
    """A fact's old days wait for its feeds', or Dagster would take it to be behind them."""
    assets: Collection[str] = context.op_config["assets"]
    behind, failures = set[str](), []
    with marketdata.step(context) as connection:
        reconciler = Reconciler(context.instance, connection, marketdata)
        for asset in sorted(assets, reverse=True):
            try:
                feeds = {f"ods/{feed.name}" for feed in _feeds(marketdata.settings, asset)}
                pressing_only = context.op_config["pressing_only"] or bool(feeds & behind)
                done, left = reconciler.record(context, asset, pressing_only=pressing_only)
            except MarketdataError as error:  # one broken feed holds up no other
                failures.append(f"{asset}: {error}")
                continue
            behind.update([asset] if left else [])
            LAST_RECORDS.update(connection, {asset: context.run.run_id})
            context.log.info(f"{asset}: recorded {counted(done, 'day')}, and {left:,} are left.")
    if failures:
        raise dg.Failure("\n".join(failures), allow_retries=False)


@dg.graph(name=RECORD_JOB)
def record_graph() -> None:
    """Records the days that Dagster shows otherwise than the ledger. It loads nothing. A sensor starts it."""
    _record()
