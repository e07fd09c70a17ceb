"""Keeping Dagster's processes alive under `up`, on the latest settings that had no mistake."""

import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path
from shutil import copyfile
from typing import Any

import httpx

from marketdata_assets.operations.data_ends import DataEnds
from marketdata_assets.operations.instance import SOUND_SETTINGS_VARIABLE, dagster_environment
from marketdata_assets.operations.liveness import note_start
from marketdata_assets.upgrade.settings import upgrade_settings
from resources.core.errors import MarketdataError, SettingsError
from resources.core.home import private_folder
from resources.postgres.database import Database
from resources.project.editing import pin_starts
from resources.project.settings_file import parse_settings, settings_text
from resources.settings.model import Settings
from resources.store.feeds import refuse_changes_of_meaning

# Every process that `up` starts inherits it, so `down` finds them all, even after `up` was killed.
MARK = "MARKETDATA_STARTED_FOR"
LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "MARKETDATA_UI_TOKEN"
MISTAKE_FILE = "mistake.txt"
_MISTAKE_LOCATION = {
    "location_name": "The settings have a mistake, so the earlier ones are in use",
    "module_name": "marketdata_assets.defs.mistake",
    "attribute": "definitions",
}
_CODE_SERVER = "marketdata_assets.operations.code_server"
_DEFINITIONS = ("--module-name", "marketdata_assets.definitions", "--attribute", "defs")
_BACKFILLS = "{ partitionBackfillsOrError(status: REQUESTED) { ... on PartitionBackfills { results { id }}}}"
_SECONDS_BETWEEN_ENDS = 3
_LOG_BYTES = 20_000_000
_START_SECONDS = 300
_RESTART_SECONDS = 15  # at the soonest, so that one which cannot start does not spin


def say(text: object) -> None:
    with suppress(OSError):  # the terminal may have gone
        print(text, file=sys.stderr, flush=True)


class Supervisor:
    """The daemon and the web server share one code server, which also starts the runs."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        port: int,
        token: str,
        sockets: Path,
        capture: Callable[[Settings], None],
    ) -> None:
        self._capture = capture
        self._settings, self._database, self._port, self._sockets = settings, database, port, sockets
        self._token, self._mistake, self._url = token, "", database.url()
        self._shown: object = None  # the code server and the mistake that the UI has
        self._complaints: dict[str, str] = {}
        self._logs = private_folder(settings.home, "logs")
        # It holds no module, so nothing of the user's can shadow ours in any process.
        self._folder = private_folder(settings.home, "dagster")
        self._started: dict[str, float] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._retired: list[subprocess.Popen[bytes]] = []
        self._sound_copy = self._folder / "settings.pickle"
        self._data_ends, self._ends_read_at = DataEnds(), 0.0
        self._publish_settings(settings_text(settings.file))
        self._start_code_server()
        self._running |= {name: self._start(name) for name in ("webserver", "daemon")}

    def project(self) -> tuple[Settings, Database]:
        """The settings in use, and the database at its latest address."""
        return self._settings, Database(self._settings.home, self._url)

    def _publish_settings(self, text: str) -> None:
        """Runs get them ready-made, so a later mistake in the file or in a provider cannot stop all."""
        settings = parse_settings(text, self._settings.file)
        if upgrade_settings(settings, self._database) | pin_starts(settings):
            text = settings_text(settings.file)
            settings = parse_settings(text, settings.file)
        self._publish(settings, self._data_ends.read(settings, self._database))
        self._text = text

    def _publish(self, settings: Settings, ends: dict[str, date]) -> None:
        draft = self._sound_copy.with_suffix(".new")
        draft.write_bytes(pickle.dumps((settings, ends)))
        draft.replace(self._sound_copy)
        self._settings, self._ends = settings, ends

    def _start_code_server(self) -> None:
        self._socket = str(self._sockets / str(time.monotonic_ns()))
        self._running["code"] = self._start("code")
        while not os.path.exists(self._socket) and self._running["code"].poll() is None:
            time.sleep(0.1)

    def _write_workspace(self, name: str) -> str:
        locations: list[Any] = [{"grpc_server": {"socket": self._socket, "location_name": "marketdata"}}]
        if name == "webserver" and self._mistake:
            (self._folder / MISTAKE_FILE).write_text(self._mistake)
            locations.append({"python_module": _MISTAKE_LOCATION})
        (self._folder / f"{name}.yaml").write_text(json.dumps({"load_from": locations}))
        return f"{name}.yaml"

    def _start(self, name: str) -> subprocess.Popen[bytes]:
        # Written for each start, so that one which a full disk spoils is mended by the next.
        workspace = self._write_workspace(name)
        command = {
            "code": [_CODE_SERVER, "api", "grpc", "--socket", self._socket, *_DEFINITIONS],
            "webserver": ["marketdata_assets.operations.webserver", str(self._port), workspace],
            "daemon": ["dagster._daemon", "run", "--workspace", workspace],
        }[name]
        self._started[name] = time.monotonic()
        variables = dagster_environment(self._settings) | {
            MARK: str(self._settings.home),
            SOUND_SETTINGS_VARIABLE: str(self._sound_copy),
        }
        if name == "webserver":
            variables[TOKEN_VARIABLE], self._shown = self._token, (self._socket, self._mistake)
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
            with suppress(OSError), socket.create_connection((LOOPBACK, self._port), timeout=1):
                return True
            if time.monotonic() > deadline or any(p.poll() is not None for p in self._running.values()):
                raise MarketdataError(f"Dagster did not start. Its logs are in {self._logs}.")
        return False

    def poll(self) -> None:
        """A chore that fails holds up no other, and says so once."""
        reloading = self._reload_settings, self._follow_the_data, self._reload_ui
        for chore in (self._revive_database, *reloading, self._record, self._restart_dead, self._rotate_logs):
            try:
                chore()
            except (MarketdataError, OSError) as error:
                if str(error) != self._complaints.get(chore.__name__):
                    say(self._mistake if isinstance(error, SettingsError) else error)
                self._complaints[chore.__name__] = str(error)
            else:
                self._complaints.pop(chore.__name__, None)

    def _revive_database(self) -> None:
        """Asking for its URL starts the private server again, should it have died."""
        self._url = self._database.url()

    def _record(self) -> None:
        self._capture(self._settings)

    def _restart_dead(self) -> None:
        self._retired = [process for process in self._retired if process.poll() is None]
        for name, process in self._running.items():
            if process.poll() is not None and time.monotonic() > self._started[name] + _RESTART_SECONDS:
                self._running[name] = self._start(name)
                say(f"Started the {name} again. Its log is {self._logs / name}.log.")

    def _rotate_logs(self) -> None:
        server = self._database.server
        for log in [*self._logs.glob("*.log"), *([server.log] if server else [])]:
            if log.exists() and log.stat().st_size > _LOG_BYTES:
                copyfile(log, log.with_suffix(".old"))
                os.truncate(log, 0)

    def _reload_settings(self) -> None:
        self._mistake = ""
        try:
            if (text := settings_text(self._settings.file)) == self._text:
                return
            if not text.strip():  # as an editor leaves it for a moment, or a full disk for good
                raise SettingsError(self._settings.file, ["it is empty."])
            self._publish_settings(text)
        except SettingsError as error:
            self._mistake = f"{error}\nThe earlier settings stay in use."
            raise
        try:
            refuse_changes_of_meaning(self._settings, self._database, self._settings.feeds.values())
        except MarketdataError as error:  # such a feed stands still, as an error, and the others go on
            say(error)
        say("The settings changed. Runs in flight go on while Dagster starts again.")
        if not self._settings.feeds:
            say(f"{self._settings.file} has no feed now, so nothing loads.")
        self._restart_dagster()

    def _follow_the_data(self) -> None:
        """Partitions end with the data, so the definitions are loaded again when that reaches another day."""
        if time.monotonic() < self._ends_read_at + _SECONDS_BETWEEN_ENDS:
            return
        self._ends_read_at = time.monotonic()
        if (ends := self._data_ends.read(self._settings, self._database)) == self._ends:
            return
        fewer = any(end < self._ends.get(feed, date.max) for feed, end in ends.items())
        if not (fewer and self._may_be_backfilling()):  # Dagster fails a backfill whose partitions go
            self._publish(self._settings, ends)
            self._restart_dagster()

    def _may_be_backfilling(self) -> bool:
        try:
            return self._ask_ui(_BACKFILLS).get("data") != {"partitionBackfillsOrError": {"results": []}}
        except httpx.HTTPError:
            return True

    def _restart_dagster(self) -> None:
        daemon, code = self._running["daemon"], self._running["code"]
        self._start_code_server()
        daemon.terminate()
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(60)
        daemon.kill()
        daemon.wait()
        self._reload_ui()
        code.terminate()  # only now, since it then refuses to start a run; it ends when its runs have
        self._retired.append(code)
        self._running["daemon"] = self._start("daemon")
        note_start(self._settings.home)

    def _reload_ui(self) -> None:
        """One that is down, or slow to answer, is asked again at the next poll."""
        if (wanted := (self._socket, self._mistake)) == self._shown:
            return
        with suppress(httpx.HTTPError, OSError):
            self._write_workspace("webserver")
            self._ask_ui("mutation { reloadWorkspace { __typename } }")
            self._shown = wanted

    def _ask_ui(self, query: str) -> dict[str, Any]:
        reply = httpx.post(
            f"http://{LOOPBACK}:{self._port}/graphql",
            json={"query": query},
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=60,
            trust_env=False,
        )
        return reply.raise_for_status().json()
