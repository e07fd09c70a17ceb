"""Whether the pipeline runs, and whether it should: from when `up` starts until a person stops it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from resources.core.home import private_folder
from resources.core.times import SECOND, format_time
from resources.postgres.locks import Connection
from resources.settings.model import Settings
from resources.store.ledger import now_ns
from resources.store.scheduler_state import LAST_TICK, STOPPED_SENSORS

_BETWEEN_TICKS = 90 * SECOND
_UNTIL_FIRST_TICK = 300 * SECOND
UP_DIED = "`marketdata up` ended without being stopped"


def up_lock(home: Path) -> FileLock:
    """`up` holds it for as long as it lives."""
    return FileLock(private_folder(home, "locks") / "up")


def note_start(home: Path) -> None:
    """In a file, since `down` must be able to take it back with no database."""
    (private_folder(home, "dagster") / "started").touch()


def note_stop(home: Path) -> None:
    with suppress(FileNotFoundError):
        (home / "dagster" / "started").replace(home / "dagster" / "stopped").touch()


def _noted_at(home: Path, name: str) -> int:
    try:
        return (home / "dagster" / name).stat().st_mtime_ns
    except OSError:  # a reader may have no right to the home
        return 0


def should_run(home: Path) -> bool:
    return bool(_noted_at(home, "started"))


def up_has_died(home: Path) -> bool:
    if should_run(home):
        with suppress(Timeout), up_lock(home).acquire(timeout=0):
            return should_run(home)
    return False


def note_tick(connection: Connection, now: int, prefix: str = "", stopped: Sequence[str] = ()) -> None:
    LAST_TICK.update(connection, {"at": now})
    STOPPED_SENSORS.update(connection, {prefix: list(stopped)})


def sensors_are_ticking(connection: Connection, home: Path) -> bool:
    """Under any daemon. Its own heartbeat would go on while it cannot load our code."""
    ticked = LAST_TICK.read(connection).get("at", 0)
    return ticked > max(now_ns() - _BETWEEN_TICKS, _noted_at(home, "stopped"))


def stalled_sensors(connection: Connection, settings: Settings) -> str | None:
    started, ticked = _noted_at(settings.home, "started"), LAST_TICK.read(connection).get("at", 0)
    since, patience = (ticked, _BETWEEN_TICKS) if ticked > started else (started, _UNTIL_FIRST_TICK)
    if not (started and settings.feeds) or now_ns() - since <= patience:
        return None
    return f"the daemon has run no sensor since {format_time(since - since % SECOND)}"


def daemon_problem(connection: Connection, settings: Settings) -> str | None:
    """With the way out. None where `up` was never started, or was stopped on purpose."""
    if up_has_died(settings.home):
        return (
            f"{UP_DIED}, so nothing keeps the daemon running. "
            "Start it again, or run `marketdata down` to leave it off."
        )
    if stalled := stalled_sensors(connection, settings):
        return (
            f"{stalled}, so nothing loads by itself. See {settings.home / 'logs'}, "
            "and that the sensors are switched on in the UI."
        )
    stopped = sorted(name for names in STOPPED_SENSORS.read(connection).values() for name in names)
    if stopped and sensors_are_ticking(connection, settings.home):
        return (
            f"these sensors are switched off, so their work is not done: {', '.join(stopped)}. "
            "Switch them on in the UI, under Automation."
        )
    return None
