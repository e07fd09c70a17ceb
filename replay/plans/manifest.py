"""A plan's manifest, and the id that is derived from it. Plans outlive releases: see docs/replay.md.

New keys may be added within a format. Any change to a key's meaning, or to what the id hashes, is a new one.
The classes describe the present format. The first lacks the keys that are marked 2.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from replay.errors import DamagedPlanError, NewerPlanError
from replay.notes import OWED, GapNote, Range, Stretch

FORMAT = 2
MANIFEST_FILE, EVENTS_FILE = "manifest.json", "events.parquet"
CONFLICTS = ("conflict", "withdrawn")  # findings that only release 0.1 wrote, and that ids hash
_OPTIONAL = ("prices", "actions", "renamed", "members", "universe", "steps", "continuous", "unknown")


class FindingNote(Stretch):
    feed: str
    finding: str
    count: int
    example: str


class NamedStretch(Stretch):
    instrument: str


class StepNote(TypedDict):
    """A day's actions and the closes that adjust for them, where a universe leaves any of those out."""

    instrument: str
    ex_date: str
    ratio: float
    amount: float
    close: float | None
    previous: float | None


class QueryNote(Range):
    feeds: list[str]
    symbols: list[str] | None
    timeline: str
    clock: str  # 2
    universe: NotRequired[str]
    members_only: NotRequired[bool]
    listing_events: NotRequired[bool]
    warmup: NotRequired[str]


class FeedNote(Range):
    kind: str
    venue: str
    timeframe: str | None
    calendar: str
    closed: list[str]  # 2
    calendar_definition: dict[str, Any] | None  # 2: its [calendars.NAME] table
    symbols: list[str]
    records: int
    proof: dict[str, int]  # symbol-days of ticks, by what shows them to be whole
    lacking: list[Stretch]  # the gaps that make the plan incomplete, joined whatever their reasons
    # These are there only where they say something.
    fill_from: NotRequired[list[str]]
    series: NotRequired[str]  # of bars. 0.2.0 left it out, whatever they were of
    prices: NotRequired[str]
    actions: NotRequired[str]
    renamed: NotRequired[list[NamedStretch]]  # where the instrument is not the symbol
    members: NotRequired[list[Stretch]]  # it has only these symbols' records, and only then
    universe: NotRequired[list[Stretch]]  # when each was a member, where that is not the same
    steps: NotRequired[list[StepNote]]
    continuous: NotRequired[dict[str, list[Stretch]]]  # by series, the contracts that it holds
    unknown: NotRequired[list[Stretch]]  # when a book cannot be rebuilt, in closed hours too


class InstrumentNote(TypedDict):
    """What the provider had said of a symbol. A size is decimal text."""

    feed: str
    venue: str
    symbol: str
    tick_size: str | None
    lot_size: str | None
    base_currency: str | None
    quote_currency: str | None
    contract: NotRequired[dict[str, str | None]]  # a future's root, month, two dates and multiplier


class EventsNote(TypedDict):
    first_replay_at: str | None  # 2
    scales: dict[str, int]  # 2: of each DECIMAL column
    digest: str  # of the values, whatever file holds them
    file_sha256: str


class Manifest(TypedDict):
    format: int
    id: str
    fingerprint: str | None  # 2
    records: int
    complete: bool
    query: QueryNote
    as_of: str
    revised_bars: int
    gaps: list[GapNote]
    conflicts: list[FindingNote]
    retractions: list[FindingNote]
    findings: dict[str, int]  # how many records are odd in each way
    feeds: dict[str, FeedNote]
    instruments: list[InstrumentNote]  # 2
    events: EventsNote
    warm_until: NotRequired[str]  # where the range that was asked for begins, after its warm-up


def plan_id(manifest: Manifest) -> str:
    """How the asking for a gap has gone is left out. Whether it is explained is not, nor are retractions:
    a plan is never rewritten, so an earlier one with the same id would be given out, silent about them.
    """

    def only(note: Any, *keys: str) -> list[Any]:
        return [note[key] for key in keys]

    where = ("feed", "symbol", "from", "to")
    explained = filter(_is_explained, manifest["gaps"])
    identity = {
        "format": manifest["format"],
        "timeline": manifest["query"]["timeline"],
        "feeds": {
            name: only(feed, "kind", "venue", "timeframe", "calendar", "from", "to", "symbols", "lacking")
            for name, feed in manifest["feeds"].items()
        },
        "events": manifest["events"]["digest"],
        "explained": [only(gap, *where, "reason", "note") for gap in explained],
        "conflicts": [only(conflict, *where, "finding", "count") for conflict in manifest["conflicts"]],
    }
    if retractions := manifest.get("retractions"):
        identity["retractions"] = [only(note, *where, "finding", "count") for note in retractions]
    equities = {
        name: said
        for name, feed in manifest["feeds"].items()
        if (said := {key: value for key, value in feed.items() if key in _OPTIONAL})
    }
    if equities:
        identity["equities"] = [equities, manifest["query"].get("universe")]
    if warm_until := manifest.get("warm_until"):
        identity["warm_until"] = warm_until
    if manifest["format"] > 1:
        identity["clock"] = manifest["query"]["clock"]
        identity["hours"] = {
            n: only(feed, "closed", "calendar_definition") for n, feed in manifest["feeds"].items()
        }
        identity |= {"fingerprint": manifest["fingerprint"], "instruments": manifest["instruments"]}
    return _sha256(identity)[:32]


def _is_explained(gap: GapNote) -> bool:
    """Stored plans are checked against their ids, so this cannot follow what now counts as lacking."""
    return gap["state"] not in OWED and gap["reason"] != "pruned"


def fingerprint(content: str, feeds: Iterable[tuple[FeedNote, list[Stretch]]]) -> str:
    """From the digest of the events' content, and each feed's gaps, joined whatever their reasons."""
    holes = (
        [feed["kind"], feed["venue"], feed["timeframe"] or "", gap["symbol"], gap["from"], gap["to"]]
        for feed, gaps in feeds
        for gap in gaps
    )
    return _sha256([content, sorted(holes)])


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
