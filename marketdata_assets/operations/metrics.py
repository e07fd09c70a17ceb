"""`status --prometheus`: the feeds and the daemon, in the format of Prometheus's text-file collector."""

from collections.abc import Sequence

from marketdata_assets.freshness.decision import Status
from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.operations.liveness import sensors_are_ticking, should_run
from resources.core.errors import DatabaseError
from resources.core.times import SECOND
from resources.coverage.gaps import State
from resources.postgres.database import Database
from resources.settings.model import Feed, Settings
from resources.store.ledger import last_load

_HELP = {
    "feed_status": "1 for the status that the feed has, and 0 for the others.",
    "feed_lag_seconds": "The longest time that a symbol lacks at the end of what is expected.",
    "feed_open_gaps": "Gaps that keep the feed from being fresh, by state.",
    "feed_last_success_timestamp_seconds": "When a load of the feed last committed; 0 if none has.",
    "recorder_up": "For a live feed, 1 if its recorder is running and connected.",
    "recorder_lag_seconds": "How long ago the recorder wrote the last of what is stored.",
    "recorder_clock_offset_seconds": "The least time of late from the venue's stamp to a message's arrival.",
    "daemon_up": "1 if Dagster's daemon has run the sensors in the last 90 seconds.",
    "daemon_expected": "1 from when `marketdata up` starts until it is stopped on purpose.",
    "database_up": "1 if the database answered.",
}
_Samples = dict[str, dict[str, float]]


def print_metrics(settings: Settings, database: Database, feeds: Sequence[Feed]) -> int:
    """Gives the exit status of the worst feed."""
    try:
        samples, worst = _read(settings, database, feeds)
    except DatabaseError:
        _print({"daemon_up": {"": 0}, "database_up": {"": 0}}, settings)
        raise
    _print({**samples, "database_up": {"": 1}}, settings)
    return worst


def _read(settings: Settings, database: Database, feeds: Sequence[Feed]) -> tuple[_Samples, int]:
    samples: _Samples = {name: {} for name in _HELP}
    worst = 0
    with database.connect() as connection:
        for feed in feeds:
            state, label = read_feed_state(connection, settings, feed), f'feed="{feed.name}"'
            for status in Status:
                samples["feed_status"][f'{label},status="{status}"'] = int(state.decision.status is status)
            for each in (State.OPEN, State.EXHAUSTED, State.SUSPECT):
                count = sum(gap.state is each for gap in state.owed)
                samples["feed_open_gaps"][f'{label},state="{each}"'] = count
            samples["feed_lag_seconds"][label] = state.behind // SECOND
            loaded = last_load(connection, feed.name)
            samples["feed_last_success_timestamp_seconds"][label] = int(loaded.timestamp()) if loaded else 0
            for name, value in state.recorder.gauges(feed, state.now).items():
                samples[name][label] = value
            worst = max(worst, state.decision.status.exit_status)
        samples["daemon_up"][""] = int(sensors_are_ticking(connection, settings.home))
    return {name: its for name, its in samples.items() if its or not name.startswith("recorder")}, worst


def _print(samples: _Samples, settings: Settings) -> None:
    lines = []
    for name, values in (samples | {"daemon_expected": {"": int(should_run(settings.home))}}).items():
        lines += [f"# HELP marketdata_{name} {_HELP[name]}", f"# TYPE marketdata_{name} gauge"]
        for labels, value in values.items():
            series = f"{name}{{{labels}}}" if labels else name
            lines.append(f"marketdata_{series} {value}")
    print("\n".join(lines), flush=True)
