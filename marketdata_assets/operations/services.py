"""Running the database, the daemon and the web server together, and stopping all of them."""

import json
import os
import secrets
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from filelock import Timeout

from marketdata_assets.operations.capture.holders import stop_recorders
from marketdata_assets.operations.capture.service import Captures
from marketdata_assets.operations.liveness import note_start, note_stop, should_run, up_lock
from marketdata_assets.operations.supervisor import LOOPBACK, MARK, Supervisor, say
from marketdata_assets.operations.watch import Watch
from resources.core.errors import MarketdataError, UsageError
from resources.postgres.database import Database
from resources.postgres.server.private import PrivateServer
from resources.settings.model import Settings


class RunningAlreadyError(UsageError):
    """Another `up` has this project."""


def stopped_by_signals() -> threading.Event:
    stopping = threading.Event()
    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if name != signal.SIGHUP or signal.getsignal(name) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(name, lambda *_: stopping.set())
    return stopping


def run_services(settings: Settings, database: Database, port: int | None) -> None:
    """Until a signal comes. What dies is started again, and edited settings are taken up."""
    home, stopping = settings.home, stopped_by_signals()
    try:
        only_one = up_lock(home).acquire(timeout=1)  # `status` may be trying it
    except Timeout:
        raise RunningAlreadyError(
            "It is running already. `marketdata url --ui` prints its address, and `marketdata down` stops it."
        ) from None
    # The folder's path is short, as a socket's must be.
    with only_one, TemporaryDirectory(prefix="marketdata-", dir="/tmp") as sockets:
        _stop_dagster(home)
        port, token = _free_port(port), secrets.token_hex(24)
        address, record = f"http://{LOOPBACK}:{port}/?token={token}", home / "up.json"
        record.unlink(missing_ok=True)
        record.touch(0o600)
        record.write_text(json.dumps({"pid": os.getpid(), "address": address}))
        captures = Captures(database, say)
        try:
            database.open().close()
            died = should_run(home)
            note_start(home)
            with suppress(MarketdataError):  # the first poll says so
                captures.keep(settings)
            services = Supervisor(settings, database, port, token, Path(sockets), captures.keep)
            if services.wait_for_ui(stopping):
                watch = Watch(services.project, say, died=died)
                threading.Thread(target=watch.run, args=[stopping], daemon=True).start()
                print(address, flush=True)
                say(f"Open that address for the UI. The logs are in {home / 'logs'}. Ctrl-C stops it all.")
            while not stopping.wait(1):
                services.poll()
        finally:
            if stopping.is_set():
                note_stop(home)
            stopping.set()
            say("Stopping.")
            record.unlink(missing_ok=True)
            _stop_dagster(home)
            captures.close()
            PrivateServer(home).stop()


def stop_services(home: Path) -> bool:
    """Whether anything was running."""
    if not home.exists():
        return False
    only_one, supervised = up_lock(home), False
    while True:  # the lock's holder may be another `down`, or an `up` that has yet to write its record
        if not supervised and (running := _running(home)):
            supervised = True
            with suppress(psutil.NoSuchProcess):
                running[0].terminate()
        with suppress(Timeout), only_one.acquire(timeout=0.5):
            note_stop(home)
            return any([supervised, stop_recorders(home), _stop_dagster(home), PrivateServer(home).stop()])


def ui_address(home: Path) -> str:
    if not (running := _running(home)):
        raise UsageError("The UI is not running. `marketdata up` starts it.")
    return running[1]


def _running(home: Path) -> tuple[psutil.Process, str] | None:
    """`up` and its address. After a crash the recorded id may be any process's; only `up` has the lock."""
    with suppress(OSError, ValueError, psutil.Error):
        record = json.loads((home / "up.json").read_text())
        process, lock = psutil.Process(record["pid"]), str((home / "locks" / "up").resolve())
        if any(file.path == lock for file in process.open_files()):
            return process, record["address"]
    return None


def _free_port(wanted: int | None) -> int:
    ports = [wanted] if wanted else range(3000, 3100)
    for port in ports:
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise UsageError(f"Port {wanted or 3000} is in use. Choose another with --port.")


def _marked(home: Path) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == str(home)]


def _stop_dagster(home: Path) -> bool:
    found = bool(_marked(home))
    for how, seconds in ((signal.SIGTERM, 10), (signal.SIGKILL, 5), (signal.SIGKILL, 5)):
        for process in _marked(home):
            with suppress(psutil.Error):
                process.send_signal(how)
        deadline = time.monotonic() + seconds
        while _marked(home) and time.monotonic() < deadline:
            time.sleep(0.1)
    return found
