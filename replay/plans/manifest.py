"""A plan's manifest, and the id that is derived from it. Plans outlive releases: see docs/replay.md.

New keys may be added within a format. Any change to a key's meaning, or to what the id hashes, is a new one.
"""

import hashlib
import json
from typing import Any, TypedDict

from replay.errors import DamagedPlanError, NewerPlanError

FORMAT = 1
MANIFEST_FILE, EVENTS_FILE = "manifest.json", "events.parquet"
PRUNED = "pruned"

Stretch = TypedDict("Stretch", {"symbol": str, "from": str, "to": str})
Range = TypedDict("Range", {"from": str, "to": str})


class GapNote(Stretch):
    feed: str
    reason: str
    state: str
    attempts: int
    note: str


class ConflictNote(Stretch):
    """Records that were retracted or, under `conflicts`, that were kept though their source changed."""

    feed: str
    finding: str
    count: int
    example: str


class QueryNote(Range):
    feeds: list[str]
    symbols: list[str] | None
    timeline: str


class FeedNote(Range):
    kind: str
    venue: str
    timeframe: str | None
    calendar: str
    symbols: list[str]
    records: int
    proof: dict[str, int]  # symbol-days of ticks, by what shows them to be whole
    lacking: list[Stretch]  # the gaps that make the plan incomplete, joined whatever their reasons


class EventsNote(TypedDict):
    digest: str  # of the values, whatever file holds them
    file_sha256: str


class Manifest(TypedDict):
    format: int
    id: str
    records: int
    complete: bool
    query: QueryNote
    as_of: str
    revised_bars: int
    gaps: list[GapNote]
    conflicts: list[ConflictNote]
    retractions: list[ConflictNote]
    findings: dict[str, int]  # how many records are odd in each way
    feeds: dict[str, FeedNote]
    events: EventsNote


def is_lacking(gap: GapNote) -> bool:
    return gap["state"] in ("open", "exhausted", "suspect") or gap["reason"] == PRUNED


def plan_id(manifest: Manifest) -> str:
    """How the asking for a gap has gone is left out. Whether it is explained is not, nor are conflicts:
    a plan is never rewritten, so an earlier one with the same id would be given out, silent about them.
    """

    def only(note: Any, *keys: str) -> list[Any]:
        return [note[key] for key in keys]

    where = ("feed", "symbol", "from", "to")
    identity = {
        "format": manifest["format"],
        "timeline": manifest["query"]["timeline"],
        "feeds": {
            name: only(feed, "kind", "venue", "timeframe", "calendar", "from", "to", "symbols", "lacking")
            for name, feed in manifest["feeds"].items()
        },
        "events": manifest["events"]["digest"],
        "explained": [only(gap, *where, "reason", "note") for gap in manifest["gaps"] if not is_lacking(gap)],
        "conflicts": [only(conflict, *where, "finding", "count") for conflict in manifest["conflicts"]],
    }
    if retractions := manifest.get("retractions"):
        identity["retractions"] = [only(note, *where, "finding", "count") for note in retractions]
    return _sha256(identity)[:32]


def dump_manifest(manifest: Any) -> bytes:
    """With a checksum of the rest as its last key, so that the one file vouches for the whole plan."""
    return (json.dumps({**manifest, "checksum": _sha256(manifest)}, indent=2) + "\n").encode()


def load_manifest(text: bytes, where: str) -> Manifest:
    try:
        manifest = json.loads(text)
        if manifest["format"] > FORMAT:
            raise NewerPlanError(
                f"The plan at {where} has format {manifest['format']}, and this release knows only up to "
                f"{FORMAT}. Nothing was changed. Upgrade marketdata-assets."
            )
        del manifest["checksum"]
        if dump_manifest(manifest) == text and plan_id(manifest) == manifest["id"]:
            return manifest
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise damaged(where, f"{MANIFEST_FILE} has changed")


def damaged(where: str, problem: str) -> DamagedPlanError:
    return DamagedPlanError(
        f"The plan at {where} is damaged: {problem}. Copy it again, or make it again with its as_of."
    )


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
