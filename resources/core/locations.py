"""Folders and fsspec URLs."""

from pathlib import Path
from typing import Any

from resources.core.errors import UsageError
from resources.core.redaction import checked_url, redacted


def resolved(given: str, folder: Path) -> str:
    """A URL as it is; a path from `folder` on."""
    return given.rstrip("/") if "://" in given else str(folder / Path(given).expanduser())


def locate(location: str, purpose: str) -> tuple[Any, str]:
    """The file system of a folder or URL, and the path within it."""
    import fsspec  # reading the settings must stay quick

    if "://" not in location:  # a folder's name may hold `::`, which fsspec would read as a chain
        return fsspec.filesystem("file"), location
    try:
        url = checked_url(location, f"The URL for {purpose}")
        if not url.startswith(("s3://", "s3a://")):
            return fsspec.url_to_fs(url)
        fsspec.get_filesystem_class("s3")  # which says what to install
        from resources.core.s3 import BoundedS3

        # Other processes change the bucket, so no listing is remembered.
        files = BoundedS3(use_listings_cache=False, config_kwargs={"retries": {"total_max_attempts": 4}})
        return files, url.partition("://")[2].rstrip("/")
    except (ValueError, ImportError, OSError) as error:
        raise UsageError(redacted(f"{location} cannot be used for {purpose}: {error}")) from None
