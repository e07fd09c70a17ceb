"""A backup of the whole project: PostgreSQL's dump, in a tar beside the lake's files where there are any."""

import io
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from resources.core.errors import UsageError
from resources.core.redaction import redacted
from resources.postgres.backup import new_backup, restore_backup, write_dump
from resources.postgres.database import Database
from resources.postgres.locks import lock
from resources.store.feeds import stored_feeds
from resources.store.ledger import now_ns
from resources.store.parquet import catalogue
from resources.store.parquet.lake import Lake, LakeError
from resources.store.parquet.ownership import take_lake
from resources.store.parquet.store import ParquetStore
from resources.store.parquet.upkeep import tidy_if_changed
from resources.store.scheduler_state import LAKE

_DUMP, _OWNER = "database.dump", "lake-owner"


def back_up(database: Database, find_lake: Callable[[], Lake], file: Path) -> None:
    with new_backup(file) as draft, database.connect() as connection:
        lock(connection, "schema", shared=True, until_closed=True)
        # While this snapshot lasts, no file that it sees is deleted.
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        files = [
            each for feed in stored_feeds(connection) for each in catalogue.current_files(connection, feed)
        ]
        dump = draft.with_name(_DUMP) if files else draft
        write_dump(connection, database, dump)
        if not files:
            return
        lake = find_lake()
        with tarfile.open(draft, "w") as archive:
            archive.add(dump, _DUMP)
            _add(archive, _OWNER, LAKE.read(connection)["owner"].encode())
            for each in files:
                _add(archive, f"{each.feed}/{each.name}", lake.read(each).to_pybytes())


def restore(database: Database, find_lake: Callable[[], Lake], file: Path) -> None:
    if not (file.is_file() and tarfile.is_tarfile(file)):
        restore_backup(database, file)
        return
    lake = find_lake()
    try:
        with tarfile.open(file) as archive, tempfile.TemporaryDirectory() as folder:
            members = {member.name: member for member in archive if member.isfile()}
            archive.extract(members.pop(_DUMP), folder, filter="data")
            owner = _content(archive, members.pop(_OWNER)).decode()

            def put_files() -> None:
                for name, member in members.items():
                    feed, _, own_name = name.partition("/")
                    lake.write(feed, own_name, _content(archive, member))
                lake.claim(owner)

            if not all(map(catalogue.is_own_path, members)):
                raise KeyError
            if lake.all_names() - {name.partition("/")[2] for name in members}:
                raise LakeError(
                    f"The lake at {redacted(lake.location)} has files that this backup lacks, so nothing was "
                    "changed. Set storage.lake to a new folder, or move that one away."
                )
            restore_backup(database, Path(folder, _DUMP), put_files)
    except (tarfile.TarError, KeyError):
        raise UsageError(f"{file} is not a whole backup, and nothing was changed. Copy it again.") from None
    with database.connect() as connection:
        catalogue.start_afresh(connection, lake.location)
        take_lake(connection, lake)  # so that the database that was backed up no longer writes here
        for feed in stored_feeds(connection).values():
            tidy_if_changed(ParquetStore(connection, feed), now_ns())


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    return stream.read() if stream else b""
