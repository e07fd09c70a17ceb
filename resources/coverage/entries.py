"""What one line of the ledger says about one symbol."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from resources.calendars.grid import Anchor
from resources.core.intervals import Span, Spans
from resources.coverage.flags import Review


class Event(StrEnum):
    LOAD = "load"
    FAILURE = "failure"
    CHANGE = "change"  # the source changed, and `spans` must be loaded again
    ACCEPT = "accept"  # a person says that the holes in `spans` are real
    EXCLUDE = "exclude"  # a person retracts the records in `spans`, and accepts the hole
    REOPEN = "reopen"  # a person undoes either, or a delisting
    DELIST = "delist"  # a person says when the symbol's listing began or ended
    LISTING = "listing"  # the listings file says something new of the symbol
    CATALOG = "catalog"  # a pattern has matched the symbol, or its provider lists it otherwise than before
    REVIEW = "review"  # stored records were judged again; any `spans` must be loaded again
    LOSS = "loss"  # the file that held the rows in `spans` is missing or altered
    FILL = "fill"  # another feed was asked for the bars of a gap
    PRUNE = "prune"  # retention removed the rows in `spans`
    DROP = "drop"  # the symbol's rows are gone, and its history starts again


class IdRun(NamedTuple):
    """Trades whose ids run on by one, both ends included."""

    first_id: int
    last_id: int
    first_ns: int
    last_ns: int


class Unlisted(NamedTuple):
    """Time in which the symbol is said not to have been listed."""

    span: Span
    note: str = ""
    inferred: bool = False  # from where its records begin or stop, so a record in this time refutes it
    unless_held: bool = False  # nothing is owed, but records in this time are of a listing that is not known


class Named(NamedTuple):
    """Time in which the symbol stood for this instrument."""

    span: Span
    instrument: str


@dataclass(frozen=True)
class Entry:
    event: Event
    span: Span  # what was asked for; of a change, all the days that the source has
    at: int  # when it was asked for
    spans: Spans = ()
    note: str = ""  # a failure's cause or a person's reason; of a change, any symbol that took the records
    lasting: bool = False  # a failure that a quick retry cannot mend
    reason: str = ""  # of an acceptance: the reason of the suspect gaps that it is for; empty for holes
    reviews: tuple[Review, ...] = ()  # what the rules for suspect gaps now find
    rules: str = ""  # all of the symbol's records have now been judged by these
    unlisted: tuple[Unlisted, ...] = ()  # of a listing or a delisting
    instruments: tuple[Named, ...] = ()  # of a listing
    first_id_kept: int = 0  # of a prune: the id of the first trade after it

    due: int = 0  # the provider's delay had passed for the time before this
    final: bool = False  # the source answers the same until it changes
    deferred: bool = False  # it had records that were not yet finished, which are left for later
    rechecked: bool = False  # it asked again for the recent days
    held: Spans = ()  # whole: it has its records, or is known to have none
    vouched: Spans = ()  # the provider answered for all of it
    not_listed: Spans = ()
    listing_known: bool = False  # the provider knows when the symbol was listed
    beyond_history: Spans = ()
    id_runs: tuple[IdRun, ...] = ()
    records: Span | None = None  # from its first record to just past its last
    anchor: Anchor | None = None
    streamed: bool = False  # what it holds rests on a connection, or on a chain of ids across two
    jumps: Spans = ()  # in a stream's ids, so that what was taken for quiet there is not held
    unjudged: Span | None = None  # the symbol's from now on; empty once they have all been judged
