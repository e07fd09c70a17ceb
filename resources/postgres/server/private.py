"""The private PostgreSQL under the product's home: no TCP port, and a socket that only its owner reaches."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
from filelock import FileLock

from resources.core.errors import DatabaseError
from resources.core.home import private_folder
from resources.postgres.server.account import service_user
from resources.postgres.server.binaries import SYSTEM_FOLDER, find_binaries

START_SECONDS = 600  # recovery after a crash replays the write-ahead log first
_IN_A_HOME = {"dagster", "locks", "logs", "plans", "postgres", "postgres.json", "scratch", "up.json"}
_CONFIGURATION = """
listen_addresses = ''
unix_socket_permissions = 0700
timezone = 'UTC'
max_connections = 200
shared_buffers = 256MB
work_mem = 64MB
wal_level = minimal
max_wal_senders = 0
max_wal_size = 2GB
wal_buffers = 16MB
random_page_cost = 1.1
jit = off
log_checkpoints = off
log_min_error_statement = panic
# A load of decades of daily bars locks a partition for each month.
max_locks_per_transaction = 1024
"""
# Given at each start, so that older clusters have them too. A checkpoint then deletes the write-ahead log
# that it no longer needs, which would otherwise stay as large as the largest load made it.
_OPTIONS = "-c wal_recycle=off"


@dataclass(frozen=True)
class PrivateServer:
    home: Path

    @property
    def data(self) -> Path:
        return Path(self._recorded().get("data") or self.home / "postgres") / "data"

    @property
    def exists(self) -> bool:
        return (self.data / "PG_VERSION").exists()

    @property
    def was_stopped(self) -> bool:
        """On purpose. One that has crashed leaves its file."""
        return not (self.data / "postmaster.pid").exists() or "stopping" in "".join(self._pid_file()[7:])

    def binaries(self) -> Path:
        """Of the major version that made the data."""
        return find_binaries(int((self.data / "PG_VERSION").read_text()) if self.exists else None)

    def start(self) -> str:
        """Create and start the server as far as that is still needed, and give its URL."""
        self._refuse_if_copied()
        if not (socket := self._ready_socket()):
            with FileLock(private_folder(self.home, "locks") / "postgres"):
                if not self.exists:
                    self._create()
                socket = self._wait_until_ready()
        return f"postgresql://marketdata@/postgres?host={quote(socket)}"

    def stop(self) -> bool:
        """Whether it was running."""
        if not self.exists:
            return False
        with FileLock(private_folder(self.home, "locks") / "postgres"):
            if not self._pid_file():
                return self._end_orphans()
            self._run(self.binaries() / "pg_ctl", "stop", "-D", self.data, "-m", "fast", "-t", START_SECONDS)
            with suppress(OSError):
                os.rmdir(self._recorded().get("socket", ""))
            return True

    def _refuse_if_copied(self) -> None:
        """A cluster outside the home is not copied with it, and two projects must not share one unawares."""
        first = PrivateServer(Path(self._recorded().get("data_for", self.home)))
        if first.home.exists() and not first.home.samefile(self.home) and first.data == self.data:
            raise DatabaseError(
                f"{self.home} is a copy of {first.home}, whose database is in {self.data.parent}. Delete "
                f"{self.home / 'postgres.json'} to start an empty one, then restore a backup into it."
            )

    def _recorded(self) -> dict[str, str]:
        try:
            return json.loads((self.home / "postgres.json").read_text())
        except FileNotFoundError:
            return {}
        except PermissionError as error:
            raise DatabaseError(f"{self.home} belongs to another user. Run this as that user.") from error

    def _record(self, **facts: str) -> None:
        draft = self.home / "postgres.json.new"
        draft.write_text(json.dumps(self._recorded() | facts))
        draft.replace(self.home / "postgres.json")

    @cached_property
    def _user(self) -> pwd.struct_passwd | None:
        return service_user() if os.geteuid() == 0 else None

    def _try(self, *command: object) -> subprocess.CompletedProcess[str]:
        user = self._user
        identity: dict[str, Any] = (
            {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
        )
        return subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            # The server outlives this command, and gets neither its secrets nor its Ctrl-C.
            env={"PATH": os.defpath, "LC_ALL": "C"},
            start_new_session=True,
            **identity,
        )

    def _run(self, *command: object) -> None:
        if (done := self._try(*command)).returncode:
            raise DatabaseError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")

    def _chown(self, path: Path) -> Path:
        if self._user:
            os.chown(path, self._user.pw_uid, self._user.pw_gid)
        return path

    def _create(self) -> None:
        if "data" in self._recorded() and not self.data.parent.exists():
            raise DatabaseError(
                f"The database of {self.home} was in {self.data.parent}, which is gone. Put it back, "
                f"or delete {self.home / 'postgres.json'} to start with an empty one."
            )
        if self._user and "data" not in self._recorded():
            if set(os.listdir(self.home)) <= _IN_A_HOME:  # a folder with other things in it is left as it is
                os.chown(self.home, -1, self._user.pw_gid)
                self.home.chmod(self.home.stat().st_mode | 0o010)
            if self._try("test", "-x", self.home).returncode:
                SYSTEM_FOLDER.mkdir(parents=True, exist_ok=True)
                self._record(
                    data=tempfile.mkdtemp(prefix="cluster-", dir=SYSTEM_FOLDER), data_for=str(self.home)
                )
        self.data.parent.mkdir(mode=0o700, exist_ok=True)
        draft = self._chown(self.data.parent) / "draft"  # a killed initdb leaves no half-made cluster
        shutil.rmtree(draft, ignore_errors=True)
        access = ("--username=marketdata", "--auth-local=trust", "--auth-host=reject")
        self._run(
            self.binaries() / "initdb", "-D", draft, *access, "-E", "UTF8", "--locale=C", "--data-checksums"
        )
        with (draft / "postgresql.conf").open("a") as configuration:
            configuration.write(_CONFIGURATION)
        draft.rename(self.data)

    def _is_ours(self, process: psutil.Process) -> bool:
        """The server's processes work in its data folder. A dead one's id may be anyone's by now."""
        with suppress(psutil.Error, OSError):
            if process.name().startswith("post") and process.status() != psutil.STATUS_ZOMBIE:
                with suppress(psutil.AccessDenied):
                    return os.path.samefile(process.cwd(), self.data)
                return self._user is not None and self._works_in_data(process.pid)
        return False

    def _works_in_data(self, pid: int) -> bool:
        """Root in a container may not look into another user's process, but that user may."""
        return not self._try("test", f"/proc/{pid}/cwd", "-ef", self.data).returncode

    def _pid_file(self) -> list[str]:
        """Its lines, if the server that wrote it is alive."""
        with suppress(OSError, ValueError, IndexError, psutil.Error):
            lines = (self.data / "postmaster.pid").read_text(errors="replace").splitlines()
            if self._is_ours(psutil.Process(int(lines[0]))):
                return lines
        return []

    def _ready_socket(self) -> str | None:
        lines = self._pid_file()
        return lines[4] if len(lines) > 7 and lines[7].strip() == "ready" else None

    def _socket_folder(self) -> Path:
        """Short, as a socket's path must be, and the same after a restart, so that saved URLs still work."""
        recorded, owner = self._recorded(), self._user.pw_uid if self._user else os.geteuid()
        if recorded.get("socket_for") == str(self.data):
            folder = Path(recorded["socket"])
            with suppress(OSError):
                folder.mkdir(mode=0o700)
                self._chown(folder)
            if (folder.lstat().st_uid, folder.lstat().st_mode) == (owner, 0o040700):
                return folder
        folder = self._chown(Path(tempfile.mkdtemp(prefix="marketdata-", dir="/tmp")))
        self._record(socket=str(folder), socket_for=str(self.data))
        return folder

    def _end_orphans(self) -> bool:
        """After kill -9 of the server, its backends run on until their queries end, and no new one can start.

        They get the signal that the server would have sent them. Whether there were any.
        """
        orphans = list(filter(self._is_ours, psutil.process_iter()))
        if not self._pid_file():
            for process in orphans:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGQUIT)
        return bool(orphans)

    def _wait_until_ready(self) -> str:
        deadline = time.monotonic() + START_SECONDS
        while not (socket := self._ready_socket()):
            if time.monotonic() > deadline:
                raise DatabaseError(f"PostgreSQL did not start in {START_SECONDS} s. See {self.log}.")
            if self._pid_file() or self._end_orphans():
                time.sleep(0.1)
            else:
                self._launch()
        return socket

    @property
    def log(self) -> Path:
        return self.data.parent / "server.log"

    def _launch(self) -> None:
        socket = self._socket_folder()
        for lock_file in (self.data / "postmaster.pid", *socket.glob("*.lock")):
            with suppress(OSError, ValueError, IndexError):
                # Nothing of the old server is left, yet PostgreSQL would take this id for it.
                if psutil.pid_exists(int(lock_file.read_bytes().split()[0])):
                    lock_file.unlink()
        pg_ctl = self.binaries() / "pg_ctl"
        # pg_ctl hands its paths to a shell, so they stay relative to the folder that it starts in.
        script = f'cd "$1" && exec "$2" start -D data -l server.log -o "-k $3 {_OPTIONS}" -t "$4"'
        done = self._try("sh", "-c", script, "sh", self.data.parent, pg_ctl, socket, START_SECONDS)
        if done.returncode:
            log = self.log.read_text(errors="replace").splitlines()[-5:] if self.log.exists() else []
            raise DatabaseError("\n".join([f"PostgreSQL did not start: {done.stderr.strip()}", *log]))
