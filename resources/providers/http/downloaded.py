"""Reading a file that a vendor sent."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from resources.core.errors import FileError, ProviderError
from resources.readers.reader import ReadRequest, open_records
from resources.records.tables import conform
from resources.settings.model import Feed


def read_and_delete(path: Path, url: str, feed: Feed) -> Iterator[pa.Table]:
    try:
        with open_records(path, ReadRequest(kind=feed.kind, step=feed.step, zero_bars=feed.signed)) as file:
            for batch in file.batches():
                yield conform(feed.kind, batch)
    except FileError as error:
        # The user knows the file by its address, not by our copy.
        raise ProviderError(str(error).replace(str(path), url), lasting=True) from error
    finally:
        path.unlink()
