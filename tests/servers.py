"""Servers such as teams have, on loopback: a primary of any installed version, its standby, and a pooler."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from resources.postgres.server.account import service_user
from resources.postgres.server.binaries import _installed
from tests.replay.market import eventually

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def installed():
    """The folder of each major version's programs."""
    return dict(_installed())


def _identity():
    user = os.geteuid() == 0 and service_user()
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}


def _run(*command):
    done = subprocess.run(command, cwd="/", capture_output=True, text=True, **_identity())
    assert done.returncode == 0, done.stderr


def _answers(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True


@contextmanager
def _serving(command, stop):
    """`command` is given a new folder and a free port. The signal `stop` ends it at once. Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="marketdata-tests-", dir="/tmp") as name:
        os.chown(name, _identity().get("user", -1), -1)
        words = list(map(str, command(Path(name), port)))
        with subprocess.Popen(words, cwd="/", stderr=subprocess.DEVNULL, **_identity()) as server:
            try:
                eventually(lambda: server.poll() is not None or _answers(url_of(port)))
                assert server.poll() is None
                yield port
            finally:
                server.send_signal(stop)


def url_of(port, database="postgres"):
    return f"postgresql://owner@127.0.0.1:{port}/{database}"


def postgres(programs, *, standby_of=None):
    def command(folder, port):
        data = folder / "data"
        if standby_of:
            _run(programs / "pg_basebackup", "-D", data, "-d", url_of(standby_of), "-RN", "--checkpoint=fast")
        else:
            _run(
                programs / "initdb",
                "-D",
                data,
                "-U",
                "owner",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "-N",
            )
        return [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]

    return _serving(command, signal.SIGQUIT)


def pgbouncer(server_port, **settings):
    def command(folder, port):
        own = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={server_port} user=owner", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in (own | settings).items()]
        (folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        return [PGBOUNCER, folder / "pgbouncer.ini"]

    return _serving(command, signal.SIGKILL)  # in a shell's background job it would ignore SIGQUIT
