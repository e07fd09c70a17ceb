"""Finding PostgreSQL's programs: the machine's own, or else conda-forge's build, installed once."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from filelock import FileLock

from resources.core.errors import DatabaseError
from resources.postgres.migrate import OLDEST_SERVER

SYSTEM_FOLDER = Path("/var/lib/marketdata")
_USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


def find_binaries(major: int | None = None) -> Path:
    """The folder of the given major version's programs, or of the newest."""
    found = dict(_installed())
    if major is None and found:
        return found[max(found)]
    return found.get(major or 0) or _install(major)


def find_client(major: int) -> Path:
    """A folder whose pg_dump can read a server of that major version: its own, or the nearest later one."""
    later = {version: folder for version, folder in _installed() if version >= major}
    return later[min(later)] if later else _install(major)


def _installed() -> Iterator[tuple[int, Path]]:
    """The most preferred come last."""
    usual = [folder for pattern in _USUAL_PLACES for folder in glob(pattern)]
    fetched = [marker.parent / "bin" for marker in _download_folder().glob("*/installed")]
    for folder in map(Path, [*fetched, *usual, *reversed(os.get_exec_path())]):
        server = (folder / "postgres").resolve()
        if all(os.access(server.with_name(name), os.X_OK) for name in ("postgres", "initdb", "pg_ctl")):
            printed = subprocess.run([server, "--version"], capture_output=True, text=True).stdout
            if (version := re.search(r"\) (\d+)", printed)) and int(version[1]) >= OLDEST_SERVER:
                yield int(version[1]), server.parent


def _download_folder() -> Path:
    """Root's server runs as another user, who cannot enter root's home."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return (SYSTEM_FOLDER if os.geteuid() == 0 else data / "marketdata") / "binaries"


def _install(major: int | None) -> Path:
    prefix = _download_folder() / f"postgresql-{major or 'newest'}"
    prefix.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "installed").exists():
            print("PostgreSQL is not installed here. Fetching conda-forge's build, once.", file=sys.stderr)
            try:
                asyncio.run(
                    _fetch(f"postgresql {major}.*" if major else f"postgresql >={OLDEST_SERVER}", prefix)
                )
            except Exception as error:  # rattler's errors share no base class
                raise DatabaseError(_way_out(major, error)) from error
            (prefix / "installed").touch()
    return prefix / "bin"


async def _fetch(spec: str, prefix: Path) -> None:
    import rattler

    packages = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


def _way_out(major: int | None, error: Exception) -> str:
    if sys.platform == "darwin":
        command = f"brew install postgresql@{major or 17}"
    else:
        command = f"sudo apt-get install postgresql{f'-{major}' if major else ''}"
    wanted = f"PostgreSQL {major}, which made this data," if major else f"PostgreSQL {OLDEST_SERVER} or later"
    cause = " ".join(str(error).split())[:200]
    return (
        f"{wanted} is not installed, and conda-forge's build cannot be had ({cause}). "
        f"Run `{command}`, or set MARKETDATA_DATABASE_URL to a server of your own."
    )
