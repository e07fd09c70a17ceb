"""PostgreSQL refuses to run as root, so root's servers run as a system user of their own."""

import pwd
import shutil
import subprocess
from contextlib import suppress

from filelock import FileLock

from resources.core.errors import DatabaseError
from resources.postgres.server.binaries import SYSTEM_FOLDER


def service_user(name: str = "marketdata") -> pwd.struct_passwd:
    """It is created if need be."""
    with suppress(KeyError):
        return pwd.getpwnam(name)
    options = ["--system", "--no-create-home", "--shell", "/usr/sbin/nologin", name]
    with suppress(OSError):
        SYSTEM_FOLDER.mkdir(parents=True, exist_ok=True)
        # Two at once can both succeed, and the second gives the user another id.
        with FileLock(SYSTEM_FOLDER / "useradd.lock"):
            subprocess.run([shutil.which("useradd") or "/usr/sbin/useradd", *options], capture_output=True)
    try:
        return pwd.getpwnam(name)
    except KeyError:
        command = " ".join(["useradd", *options])
        raise DatabaseError(
            f"PostgreSQL cannot run as root, and `{command}` failed. Run as an ordinary user."
        ) from None
