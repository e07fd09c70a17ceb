"""Where a project keeps its plans: finding them, and publishing one whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from fsspec.implementations.local import LocalFileSystem

from replay.errors import DamagedPlanError, PlanError
from replay.plans.manifest import EVENTS_FILE, MANIFEST_FILE, damaged
from replay.plans.plan import Plan, locate
from resources.core.errors import UsageError, suggestion
from resources.core.home import private_folder
from resources.core.redaction import redacted
from resources.settings.model import Settings

PLAN_ID = re.compile(r"[0-9a-f]{32}")


class PlanStore:
    def __init__(self, settings: Settings) -> None:
        given = settings.storage.plans
        if not given:
            self._location = str(private_folder(settings.home, "plans"))
        else:
            self._location = (
                given.rstrip("/") if "://" in given else str(settings.folder / Path(given).expanduser())
            )
        self._files, self._root = locate(self._location)
        self._local = isinstance(self._files, LocalFileSystem)
        # A local plan is built beside the others, since only a move within one disk is atomic.
        self._staging = (
            Path(self._root) if self._local else private_folder(settings.home, "plans")
        ) / ".building"

    def ids(self) -> list[str]:
        """A folder with no manifest is an upload that has not finished."""
        with self._translated_errors():
            self._files.invalidate_cache()
            paths = self._files.ls(self._root, detail=False) if self._files.exists(self._root) else []
            names = (path.rstrip("/").rpartition("/")[2] for path in paths)
            return sorted(name for name in names if PLAN_ID.fullmatch(name) and self._has(name))

    def open(self, plan_id: str) -> Plan:
        if not (PLAN_ID.fullmatch(plan_id) and self._files.exists(f"{self._root}/{plan_id}")):
            hint = suggestion(plan_id, self.ids()) or " `marketdata replay list` shows them."
            raise UsageError(f"There is no plan {plan_id!r} in {redacted(self._location)}.{hint}")
        plan = Plan(f"{self._location}/{plan_id}")
        if plan.id != plan_id:
            raise damaged(plan.path, f"it holds plan {plan.id}")
        return plan

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty local folder that is removed on leaving or, after a crash, by the next draft."""
        with self._translated_errors(), ExitStack() as held:
            self._staging.mkdir(parents=True, exist_ok=True)
            slot = self._staging / uuid.uuid4().hex
            with FileLock(self._staging / "lock"):
                self._sweep()
                (slot / "plan").mkdir(parents=True)
                held.callback(shutil.rmtree, slot, ignore_errors=True)
                held.enter_context(FileLock(slot / "lock"))
            yield slot / "plan"

    def publish(self, draft: Path, plan_id: str) -> Plan:
        """A sound plan with this id stays as it is. A damaged one is replaced."""
        with FileLock(self._staging / ("lock" if self._local else "upload.lock")):
            if not self._is_sound(plan_id):
                (self._move if self._local else self._upload)(draft, f"{self._root}/{plan_id}")
        return self.open(plan_id)

    def _has(self, plan_id: str) -> bool:
        return self._files.exists(f"{self._root}/{plan_id}/{MANIFEST_FILE}")

    def _is_sound(self, plan_id: str) -> bool:
        self._files.invalidate_cache()
        if self._has(plan_id):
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

    def _upload(self, draft: Path, target: str) -> None:
        """Object stores cannot move a folder, so the manifest goes last, and is what makes it a plan."""
        self._files.makedirs(target, exist_ok=True)
        partial = f"{target}/.{draft.parent.name}.partial"
        with suppress(FileNotFoundError):
            self._files.rm_file(f"{target}/{MANIFEST_FILE}")
        self._files.put_file(str(draft / EVENTS_FILE), f"{target}/{EVENTS_FILE}")
        self._files.put_file(str(draft / MANIFEST_FILE), partial)
        self._files.mv(partial, f"{target}/{MANIFEST_FILE}")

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


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
