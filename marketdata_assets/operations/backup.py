"""A backup of the whole project: PostgreSQL's dump, in a tar beside any plans and the lake's files."""

import io
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO, Any

from replay.errors import DamagedPlanError
from replay.plans.events_file import file_sha256
from replay.plans.manifest import EVENTS_FILE, MANIFEST_FILE, Manifest, dump_manifest, load_manifest
from replay.plans.plan_store import PlanStore
from replay.plans.query import PLAN_ID, PLAN_NAME
from resources.core.errors import UsageError
from resources.postgres.backup import new_backup, restore_backup, write_dump
from resources.postgres.database import Database
from resources.postgres.locks import lock
from resources.settings.model import Settings
from resources.store.lake import file_restorer, files_to_back_up, publish_restored

# No feed has such a name, so they cannot be the lake's.
_DUMP, _PLANS, _NAMES = "database.dump", ".plans/", ".names/"


def back_up(database: Database, settings: Settings, file: Path) -> list[DamagedPlanError]:
    """Gives the plans that were left out."""
    with new_backup(file) as draft, database.connect() as connection:
        lock(connection, "schema", shared=True, until_closed=True)
        # While this snapshot lasts, no file that it sees is deleted.
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        files, plans = files_to_back_up(connection, settings.lake), PlanStore(settings)
        first = list(filter(None, [next(files, None)]))
        if not (first or plans.ids()):
            write_dump(connection, database, draft)
            return []
        write_dump(connection, database, dump := draft.with_name(_DUMP))
        with tarfile.open(draft, "w") as archive:
            archive.add(dump, _DUMP)
            for name, content in chain(first, files):
                _add(archive, name, io.BytesIO(content))
            return list(_add_plans(archive, plans))


def _add_plans(archive: tarfile.TarFile, plans: PlanStore) -> Iterator[DamagedPlanError]:
    names = plans.names()
    for plan_id in plans.ids():
        try:
            with (plan := plans.open(plan_id)).checked_file() as events:
                _add(archive, f"{_PLANS}{plan_id}/{EVENTS_FILE}", events)
        except DamagedPlanError as error:
            yield error
            continue
        _add(archive, f"{_PLANS}{plan_id}/{MANIFEST_FILE}", io.BytesIO(dump_manifest(plan.manifest)))
    for name, plan_id in names.items():
        _add(archive, _NAMES + name, io.BytesIO(plan_id.encode()))


def _add(archive: tarfile.TarFile, name: str, content: Any) -> None:
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(member, content)


def restore(database: Database, settings: Settings, file: Path) -> None:
    if not (file.is_file() and tarfile.is_tarfile(file)):
        restore_backup(database, file)
        return
    try:
        with tarfile.open(file) as archive, tempfile.TemporaryDirectory() as folder:
            contents = _Contents(archive, file)
            archive.extract(_DUMP, folder, filter="data")
            plans, lake = PlanStore(settings), contents.of_the_lake()
            manifests, names = contents.manifests(), contents.free_names(plans)
            put_lake = file_restorer(settings.lake, lake, contents.read) if lake else lambda: None

            def put_files() -> None:
                put_lake()
                contents.put_plans(plans, manifests, names)

            restore_backup(database, Path(folder, _DUMP), put_files)
    except (tarfile.TarError, KeyError, DamagedPlanError):
        raise UsageError(f"{file} is not a whole backup, and nothing was changed. Copy it again.") from None
    if lake:
        with database.connect() as connection:
            publish_restored(connection, settings.lake)


class _Contents:
    """Of a backup's tar. What no whole backup has raises KeyError."""

    def __init__(self, archive: tarfile.TarFile, file: Path) -> None:
        self._archive, self._file = archive, file
        self._members = {member.name: member for member in archive if member.isfile()}
        # tarfile takes a file that is cut between two members for a whole one.
        if file.stat().st_size < archive.offset + 2 * tarfile.BLOCKSIZE:
            raise KeyError

    def _open(self, name: str) -> IO[bytes]:
        return self._archive.extractfile(self._members[name]) or io.BytesIO()

    def read(self, name: str) -> bytes:
        return self._open(name).read()

    def _under(self, folder: str) -> list[str]:
        return [name.removeprefix(folder) for name in self._members if name.startswith(folder)]

    def of_the_lake(self) -> list[str]:
        return [name for name in self._members if name != _DUMP and not name.startswith((_PLANS, _NAMES))]

    def manifests(self) -> dict[str, Manifest]:
        found = {}
        for plan_id in {name.partition("/")[0] for name in self._under(_PLANS)}:
            manifest = load_manifest(self.read(f"{_PLANS}{plan_id}/{MANIFEST_FILE}"), f"{self._file}")
            digest = file_sha256(self._open(f"{_PLANS}{plan_id}/{EVENTS_FILE}"))
            if (plan_id, digest) != (manifest["id"], manifest["events"]["file_sha256"]):
                raise KeyError
            found[plan_id] = manifest
        return found

    def free_names(self, plans: PlanStore) -> dict[str, str]:
        names = {name: self.read(_NAMES + name).decode(errors="replace") for name in self._under(_NAMES)}
        if not all(map(PLAN_NAME.fullmatch, names)) or not all(map(PLAN_ID.fullmatch, names.values())):
            raise KeyError
        for name, other in plans.names().items():
            if names.get(name, other) != other:
                raise UsageError(
                    f"{name} names another plan in {plans.location} than in this backup, so nothing was "
                    "changed. Set storage.plans to a new folder, or move that one away."
                )
        return names

    def put_plans(
        self, plans: PlanStore, manifests: Mapping[str, Manifest], names: Mapping[str, str]
    ) -> None:
        for plan_id, manifest in manifests.items():
            with plans.draft() as draft:
                with (draft / EVENTS_FILE).open("wb") as events:
                    shutil.copyfileobj(self._open(f"{_PLANS}{plan_id}/{EVENTS_FILE}"), events)
                (draft / MANIFEST_FILE).write_bytes(dump_manifest(manifest))
                plans.publish(draft, manifest)
        for name, plan_id in names.items():
            if plan_id in manifests:
                plans.give_name(plan_id, name)
