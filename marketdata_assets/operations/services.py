"""Running the database, the daemon and the web server together, and stopping all of them."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from shutil import copyfile, rmtree

import psutil
from filelock import FileLock, Timeout

from marketdata_assets.instance import dagster_environment
from marketdata_assets.validation import refuse_changes_of_meaning
from resources.errors import MarketdataError, UsageError
from resources.home import private_folder
from resources.postgres.database import Database
from resources.postgres.server import PrivateServer
from resources.settings.load import load_settings
from resources.settings.model import Settings

# Every process that `up` starts inherits it, so `down` finds them all, even after `up` was killed.
_MARK = "MARKETDATA_STARTED_FOR"
_DEFINITIONS = ("--module-name", "marketdata_assets.definitions", "--attribute", "defs")
_LOOPBACK = "127.0.0.1"
_LOG_BYTES = 20_000_000
_START_SECONDS = 300
_RESTART_SECONDS = 15  # at the soonest, so that one which cannot start does not spin


def run_services(settings: Settings, database: Database, port: int | None) -> None:
    """Until a signal comes. What dies is started again, and edited settings are taken up."""
    home, stopping = settings.home, threading.Event()
    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if name != signal.SIGHUP or signal.getsignal(name) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(name, lambda *_: stopping.set())
    only_one = FileLock(private_folder(home, "locks") / "up", timeout=0)
    try:
        only_one.acquire()
    except Timeout:
        raise UsageError(
            f"It is running already, at {_record(home).get('address')}. `marketdata down` stops it."
        ) from None
    try:
        _stop_dagster(home)
        port = _free_port(port)
        address = f"http://{_LOOPBACK}:{port}"
        (home / "up.json").write_text(json.dumps({"pid": os.getpid(), "address": address}))
        sockets = tempfile.mkdtemp(prefix="marketdata-", dir="/tmp")  # short, as a socket's path must be
        try:
            database.open().close()
            services = _Services(settings, database, port, Path(sockets))
            if services.wait_for_ui(stopping):
                print(address, flush=True)
                _say(f"The UI is at {address}, and the logs are in {home / 'logs'}. Ctrl-C stops it all.")
            while not stopping.wait(1):
                services.tend()
        finally:
            _say("Stopping.")
            _stop_dagster(home)
            rmtree(sockets)
            PrivateServer(home).stop()
    finally:
        only_one.release()


def stop_services(home: Path) -> bool:
    """Whether anything was running."""
    if not home.exists():
        return False
    only_one = FileLock(private_folder(home, "locks") / "up")
    try:
        only_one.acquire(timeout=0)
        supervised = False
    except Timeout:  # so the recorded process is alive, and is ours
        os.kill(int(_record(home)["pid"]), signal.SIGTERM)
        only_one.acquire()
        supervised = True
    try:
        return any([supervised, _stop_dagster(home), PrivateServer(home).stop()])
    finally:
        only_one.release()


def _say(text: object) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(text, file=sys.stderr, flush=True)


def _record(home: Path) -> dict[str, str]:
    return json.loads((home / "up.json").read_text())


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(3000, 3100):
        with suppress(OSError), socket.create_server((_LOOPBACK, port)):
            return port
    raise UsageError(f"Port {wanted or 3000} is in use. Choose another with --port.")


def _marked(home: Path) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARK) == str(home)]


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


class _Services:
    """The daemon and the web server share one code server, which also starts the runs."""

    def __init__(self, settings: Settings, database: Database, port: int, sockets: Path) -> None:
        self._settings, self._database, self._port, self._sockets = settings, database, port, sockets
        self._text, self._complaint = settings.file.read_bytes(), ""
        self._logs = private_folder(settings.home, "logs")
        # It holds no module, so nothing of the user's can shadow ours in any process.
        self._folder = private_folder(settings.home, "dagster")
        self._started: dict[str, float] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._retired: list[subprocess.Popen[bytes]] = []
        self._start_all()

    def _start_all(self) -> None:
        self._socket = str(self._sockets / str(time.monotonic_ns()))
        workspace = {"load_from": [{"grpc_server": {"socket": self._socket, "location_name": "marketdata"}}]}
        (self._folder / "workspace.yaml").write_text(json.dumps(workspace))
        self._running["code"] = self._start("code")
        while not os.path.exists(self._socket) and self._running["code"].poll() is None:
            time.sleep(0.1)
        self._running |= {name: self._start(name) for name in ("webserver", "daemon")}

    def _start(self, name: str) -> subprocess.Popen[bytes]:
        workspace = ["--workspace", "workspace.yaml"]
        command = {
            "code": ["dagster", "api", "grpc", "--socket", self._socket, *_DEFINITIONS],
            "webserver": ["dagster_webserver", "--host", _LOOPBACK, "--port", str(self._port), *workspace],
            "daemon": ["dagster._daemon", "run", *workspace],
        }[name]
        self._started[name] = time.monotonic()
        variables = dagster_environment(self._settings) | {_MARK: str(self._settings.home)}
        if paths := os.environ.get("PYTHONPATH"):
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        with (self._logs / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=self._folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )

    def wait_for_ui(self, stopping: threading.Event) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while not stopping.wait(0.2):
            with suppress(OSError), socket.create_connection((_LOOPBACK, self._port), timeout=1):
                return True
            if time.monotonic() > deadline or any(p.poll() is not None for p in self._running.values()):
                raise MarketdataError(f"Dagster did not start. Its logs are in {self._logs}.")
        return False

    def tend(self) -> None:
        try:
            self._database.url()  # starts the private server again, should it have died
            self._take_up_edits()
            self._retired = [process for process in self._retired if process.poll() is None]
            for name, process in self._running.items():
                if process.poll() is not None and time.monotonic() > self._started[name] + _RESTART_SECONDS:
                    self._running[name] = self._start(name)
                    _say(f"Started the {name} again. Its log is {self._logs / name}.log.")
                if (log := self._logs / f"{name}.log").exists() and log.stat().st_size > _LOG_BYTES:
                    copyfile(log, log.with_suffix(".old"))
                    os.truncate(log, 0)
        except (MarketdataError, OSError) as error:
            if str(error) != self._complaint:
                _say(error)
            self._complaint = str(error)

    def _take_up_edits(self) -> None:
        if (text := self._settings.file.read_bytes()) == self._text:
            return
        self._text, self._complaint = text, ""
        settings = load_settings(self._settings.file)
        refuse_changes_of_meaning(settings, self._database, settings.feeds.values())
        self._settings = settings
        _say("The settings changed. Runs in flight go on while Dagster starts again.")
        for process in self._running.values():
            process.terminate()
        self._retired.append(self._running.pop("code"))  # it ends when its runs have
        for process in self._running.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()
        self._start_all()
