"""One database writes to a lake. Another would sweep its files away as rubbish, or take them for lost."""

import uuid

from resources.core.redaction import redacted
from resources.postgres.locks import Connection, lock
from resources.store.parquet.catalogue import feeds_with_files
from resources.store.parquet.lake import Lake, LakeError
from resources.store.scheduler_state import LAKE


def is_own(connection: Connection, lake: Lake) -> bool:
    owner = LAKE.read(connection).get("owner")
    return owner is not None and lake.owner() == owner


def own_lake(connection: Connection, lake: Lake) -> None:
    """Takes an empty one, unless the catalogue has files, which must then be somewhere else."""
    if is_own(connection, lake):
        return
    with connection.transaction():
        lock(connection, "lake owner")
        if is_own(connection, lake):
            return
        where = redacted(lake.location)
        if lake.all_names():
            raise LakeError(
                f"The lake at {where} is another database's. Set storage.lake to a folder of its own."
            )
        if feeds_with_files(connection):
            raise LakeError(
                f"This project's Parquet files are not at {where}. Set storage.lake to where they are, "
                "or move that whole folder here. If they are lost, restore a backup, "
                "or run `marketdata doctor --lake-lost`."
            )
        take_lake(connection, lake)


def take_lake(connection: Connection, lake: Lake) -> None:
    lake.claim(owner := uuid.uuid4().hex)
    LAKE.update(connection, {"owner": owner})
