"""Which process captures a feed. Only one may, and `down` must find it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from marketdata_assets.ingest.live.segments import recording_folder
from resources.core.errors import UsageError

_LOCK, _PID = "loader.lock", "loader.pid"


@contextmanager
def sole_loader(home: Path, feed: str) -> Iterator[None]:
    folder = recording_folder(home, feed)
    try:
        held = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise UsageError(
            f"{feed} is being recorded already, by `marketdata up` or `marketdata record`."
        ) from None
    with held:
        with suppress(OSError):  # a full disk must not keep it from starting
            (folder / _PID).write_text(str(os.getpid()))
        yield


def stop_recorders(home: Path) -> bool:
    """Whether any ran. After a crash the id may be any process's; only the right one has the lock."""
    holders = set[psutil.Process]()
    for file in home.glob(f"recordings/*/{_PID}"):
        with suppress(OSError, ValueError, psutil.Error):
            process, lock = psutil.Process(int(file.read_text())), str(file.with_name(_LOCK).resolve())
            if any(each.path == lock for each in process.open_files()):
                process.terminate()
                holders.add(process)
    psutil.wait_procs(holders, timeout=90)
    return bool(holders)
