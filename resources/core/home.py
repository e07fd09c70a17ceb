"""The folders under the product's home, which no other user can enter."""

from pathlib import Path

from resources.core.errors import UsageError


def private_folder(home: Path, name: str) -> Path:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{home} cannot be written ({error.strerror}). Set MARKETDATA_HOME.") from error
    return home / name


def scratch_folder(home: Path, feed: str) -> Path:
    """For a feed's downloads and caches. Anything in it may be deleted between runs."""
    return private_folder(private_folder(home, "scratch"), feed)
