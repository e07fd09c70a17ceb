"""Where a project keeps its plans: finding them, and publishing one whole or not at all."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock, Timeout
from fsspec.implementations.local import LocalFileSystem

from replay.errors import DamagedPlanError, PlanError
from replay.plans.events_file import file_sha256, open_native
from replay.plans.manifest import EVENTS_FILE, MANIFEST_FILE, Manifest, damaged, dump_manifest
from replay.plans.plan import Plan, is_file_of
from replay.plans.query import PLAN_ID, PLAN_NAME
from resources.core.errors import UsageError, suggestion
from resources.core.home import private_folder
from resources.core.locations import locate, resolved
from resources.core.redaction import redacted
from resources.settings.model import Settings

_TRIES = 7
_NAMES = "names"  # a folder with a file for each name, which holds an id
_CLAIMS = "claims"  # a folder for each name that is being given, with a file for each id


class PlanStore:
    def __init__(self, settings: Settings) -> None:
        given = settings.storage.plans
        self._location = (
            resolved(given, settings.folder) if given else str(private_folder(settings.home, "plans"))
        )
        self._files, self._root = locate(self._location, "plans")
        self._local = isinstance(self._files, LocalFileSystem)
        # S3 and its like have no folders. They write an object whole, and can refuse to replace one.
        self._objects = self._files.async_impl
        # A local plan is built beside the others, since only a move within one disk is atomic.
        self._staging = (
            Path(self._root) if self._local else private_folder(settings.home, "plans")
        ) / ".building"

    def ids(self) -> list[str]:
        """A folder with no manifest is an upload that has not finished."""
        with self._translated_errors():
            self._require_bucket()
            return [name for name in self._listed(self._root) if PLAN_ID.fullmatch(name) and self._has(name)]

    def names(self) -> dict[str, str]:
        """The id that each name stands for."""
        with self._translated_errors():
            names = self._listed(f"{self._root}/{_NAMES}")
            return {name: plan_id for name in names if (plan_id := self._named(name))}

    @property
    def location(self) -> str:
        return redacted(self._location)

    def give_name(self, plan_id: str, name: str) -> None:
        """A name never moves to another plan while its own is there, so a backtest by name repeats."""
        path = f"{self._root}/{_NAMES}/{name}"
        with self._translated_errors(), FileLock(self._staging / "names.lock"), self._claim(plan_id, name):
            if not self._objects:
                self._files.makedirs(f"{self._root}/{_NAMES}", exist_ok=True)
            try:
                self._create(path, partial(self._files.pipe_file, path, f"{plan_id}\n".encode()))
            except FileExistsError:
                if (other := self._named(name)) and other != plan_id:
                    raise UsageError(
                        f"Plan {plan_id} was made, but {name} is the name of plan {other}. Choose another, "
                        f"or free this one by deleting {self.location}/{_NAMES}/{name}."
                    ) from None
                if not other:
                    self._files.pipe_file(path, f"{plan_id}\n".encode())

    @contextmanager
    def _claim(self, plan_id: str, name: str) -> Iterator[None]:
        """A bucket may lack conditional writes. If two machines write and then look, one sees the other."""
        if not self._objects:
            yield
            return
        folder = f"{self._root}/{_CLAIMS}/{name}"
        self._files.pipe_file(f"{folder}/{plan_id}", b"")
        try:
            if others := set(self._listed(folder)) - {plan_id}:
                raise UsageError(
                    f"Plan {plan_id} was made, but {name} is being given to plan {min(others)}. Choose "
                    f"another name or, if that has failed, delete {self.location}/{_CLAIMS}/{name}."
                )
            yield
        finally:
            with suppress(FileNotFoundError):
                self._files.rm_file(f"{folder}/{plan_id}")

    def open(self, wanted: str) -> Plan:
        """By its id or its name."""
        with self._translated_errors():
            plan_id = self._named(given := wanted.strip().lower()) or given
        if not (PLAN_ID.fullmatch(plan_id) and self._files.exists(f"{self._root}/{plan_id}")):
            hint = suggestion(given, [*self.ids(), *self.names()]) or " `marketdata replay list` shows them."
            raise UsageError(f"There is no plan {wanted!r} in {self.location}.{hint}")
        plan = Plan(f"{self._location}/{plan_id}")
        if plan.id != plan_id:
            raise damaged(plan.path, f"it holds plan {plan.id}")
        return plan

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty local folder that is removed on leaving or, after a crash, by the next draft."""
        with self._translated_errors(), ExitStack() as held:
            self._require_bucket()
            self._staging.mkdir(parents=True, exist_ok=True)
            slot = self._staging / uuid.uuid4().hex
            with FileLock(self._staging / "lock"):
                self._sweep()
                (slot / "plan").mkdir(parents=True)
                held.callback(shutil.rmtree, slot, ignore_errors=True)
                held.enter_context(FileLock(slot / "lock"))
            yield slot / "plan"

    def publish(self, draft: Path, manifest: Manifest) -> Plan:
        """A sound plan with this id stays as it is. A damaged one is replaced."""
        plan_id = manifest["id"]
        with FileLock(self._staging / ("lock" if self._local else "upload.lock")):
            target, sound = f"{self._root}/{plan_id}", self._is_sound(plan_id)
            if self._local and not sound:
                self._move(draft, target)
            elif not sound:
                if sound is not None:
                    self._files.rm_file(f"{target}/{MANIFEST_FILE}")
                self._upload(draft, target, manifest)
        return self.open(plan_id)

    def _listed(self, folder: str) -> list[str]:
        self._files.invalidate_cache()
        with suppress(FileNotFoundError):
            return sorted(
                path.rstrip("/").rpartition("/")[2] for path in self._files.ls(folder, detail=False)
            )
        return []

    def _named(self, name: str) -> str | None:
        """None too if that plan has been deleted."""
        if not PLAN_NAME.fullmatch(name):
            return None
        try:
            plan_id = self._files.cat_file(f"{self._root}/{_NAMES}/{name}").decode(errors="replace").strip()
        except FileNotFoundError:
            return None
        return plan_id if PLAN_ID.fullmatch(plan_id) and self._has(plan_id) else None

    def _require_bucket(self) -> None:
        bucket = self._root.partition("/")[0]
        try:
            if self._objects:  # `exists` would take a server that is down for a mistyped name
                try:
                    self._files.info(bucket)
                except PermissionError:  # the credentials may reach only this folder
                    self._files.exists(f"{self._root}/{_NAMES}")
        except (FileNotFoundError, PermissionError):
            raise UsageError(
                f"storage.plans names the bucket {bucket!r}, which does not exist or is closed to these "
                "credentials. Check its spelling, or create it."
            ) from None

    def _has(self, plan_id: str) -> bool:
        return self._files.exists(f"{self._root}/{plan_id}/{MANIFEST_FILE}")

    def _is_sound(self, plan_id: str) -> bool | None:
        """None if it is not there."""
        self._files.invalidate_cache()
        return self._is_whole(plan_id) if self._has(plan_id) else None

    def _is_whole(self, plan_id: str) -> bool:
        with suppress(DamagedPlanError):
            self.open(plan_id).check_file()
            return True
        return False

    def _move(self, draft: Path, target: str) -> None:
        for file in draft.iterdir():
            file.chmod(file.stat().st_mode & 0o444)
            _fsync(file)
        _fsync(draft)
        with suppress(FileNotFoundError):
            os.rename(target, draft.with_name("damaged"))
        draft.rename(target)
        _fsync(Path(self._root))

    def _upload(self, draft: Path, target: str, manifest: Manifest) -> None:
        """The manifest goes last, and is what makes it a plan. Another machine may be doing the same."""
        if not self._objects:
            self._files.makedirs(target, exist_ok=True)
        events, published = f"{target}/{EVENTS_FILE}", f"{target}/{MANIFEST_FILE}"
        try:
            self._create(events, partial(self._files.put_file, str(draft / EVENTS_FILE), events))
        except FileExistsError:
            # The same events may be other bytes, and the other machine's manifest vouches for its own.
            if theirs := self._sha256_if_sound(events, manifest):
                manifest = _of_file(manifest, theirs)
            else:
                self._files.put_file(str(draft / EVENTS_FILE), events)
        if self._objects:
            with suppress(FileExistsError):
                self._create(published, partial(self._files.pipe_file, published, dump_manifest(manifest)))
            self._reconcile(draft, target, manifest)
        elif not self._has(manifest["id"]):
            self._files.pipe_file(
                unfinished := f"{target}/.{draft.parent.name}.partial", dump_manifest(manifest)
            )
            self._files.mv(unfinished, published)
        self._files.invalidate_cache()

    def _reconcile(self, draft: Path, target: str, manifest: Manifest) -> None:
        """Without conditional writes, each of two machines may have had the last word on one of the files.

        Both look again after their every write, so the one that writes last leaves the plan whole.
        """
        events = f"{target}/{EVENTS_FILE}"
        for _ in range(_TRIES):
            if self._has(manifest["id"]) and self._is_whole(manifest["id"]):
                return
            if theirs := self._sha256_if_sound(events, manifest):
                self._files.pipe_file(f"{target}/{MANIFEST_FILE}", dump_manifest(_of_file(manifest, theirs)))
            else:
                self._files.put_file(str(draft / EVENTS_FILE), events)
        raise PlanError(f"Plan {manifest['id']} keeps being changed in {self.location}. Make it again.")

    def _create(self, path: str, write: Callable[..., object], tries: int = _TRIES) -> None:
        """Unless it exists. A server with no conditional write, such as Swift, is asked first."""
        try:
            write(mode="create")
        except OSError as error:
            reply = getattr(error.__cause__, "response", None) or {}
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status == HTTPStatus.CONFLICT and tries > 1:  # with a write that is under way
                time.sleep(0.1 * 2 ** (_TRIES - tries))
                return self._create(path, write, tries - 1)
            if status != HTTPStatus.PRECONDITION_FAILED and error.errno != errno.ENOSYS:
                raise
            if status == HTTPStatus.PRECONDITION_FAILED or self._files.exists(path):
                raise FileExistsError(path) from None
            write()

    def _sha256_if_sound(self, events: str, manifest: Manifest) -> str | None:
        with open_native(self._files, events) as file:
            sha256 = file_sha256(file)
            return sha256 if is_file_of(file, manifest) else None

    def _sweep(self) -> None:
        for slot in filter(Path.is_dir, self._staging.iterdir()):
            with suppress(Timeout, OSError), FileLock(slot / "lock", timeout=0):
                shutil.rmtree(slot)

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PlanError(redacted(f"Plans cannot be kept in {self._location}: {error}")) from None


def _of_file(manifest: Manifest, sha256: str) -> Manifest:
    return {**manifest, "events": {**manifest["events"], "file_sha256": sha256}}


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
