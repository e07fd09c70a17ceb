"""What the declaration of a layout can say. `catalog` holds the declarations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from resources.kinds import Kind
from resources.readers.errors import Advice

_DATE = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4}|(19|20)\d{6})"
# A whole number as a spreadsheet shows it, with thousands apart.
GROUPED = "[0-9]{1,3}(?:[,. \u00a0\u202f][0-9]{3}){2,}"
_EPOCH = r"\d{9,19}([.,]\d+)?|\d[.,]\d+[eE]\+?(0?9|1\d)|\d{1,3}([.,\s]\d{3}){3,}"
# What a cell of a file with no header looks like.
SHAPES = {
    "any": r".*",
    "number": r"[-+$]?[\d.,][\d.,\s']*([eE][-+]?\d+)?|null|NaN|",
    "whole": rf"-?\d+([.,]0*)?|\d([.,]\d+)?[eE]\+?\d+|{GROUPED}",
    "count": r"(\d{1,9}|[1-9]\d{0,2}([,.\s]\d{3}){1,2})([.,]0*)?",
    "digits": r"\d+",
    # Whole numbers of some size, also as a spreadsheet saves them.
    "whole_price": r"\d+([.,]0+)?|\d([.,]\d+)?[eE]\+?0?[4-9]|\d{1,3}(\s\d{3})+",
    "thousands": r"\d{1,3}([.,]\d{3})+",
    "commas": r"\d{1,3}(,\d{3})+",
    "millions": GROUPED,
    "zero": r"0([.,]0*)?",
    "flag": r"(?i:true|false)",
    "side": r"(?i:buy|sell|b|s)",
    "pair": r"[A-Z]{3}/?[A-Z]{3}",
    "word": r"[A-Za-z][\w.]*",
    "epoch": _EPOCH,
    "seconds": r"\d{9,10}([.,]\d+)?|\d([.,\s]\d{3}){3}|\d[.,]\d+[eE]\+?0?9",
    "millis": r"\d{13}",
    "millis_of_day": r"\d{1,5}000|0",
    "yyyymmdd": r"(19|20)\d{6}",
    "yyyymmdd_clock": r"(19|20)\d{6} \d\d:\d\d",
    "minute": r"(19|20)\d{10}",
    "share": r"0[.,]\d+|1([.,]0*)?",
    "bit": "[01]",
    "date": _DATE,
    "dated": rf"(?!{GROUPED}$|\d{{4}}[2-9]\d{{3}}$){_DATE}([T ]+\d\d?:\d\d.*)?",
    "clock": r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?",
    "packed": r"(19|20)\d{6} \d{6}( ?\d+)?",
    "moment": rf"-?({_EPOCH})|{_DATE}([T ]+\d\d?:\d\d.*)?",
}


@dataclass(frozen=True, eq=False)
class Form:
    """One sort of file that a vendor writes, and how it is known."""

    holds: Kind | str  # a kind of record, or the words for something that is not read
    # With a header: the names that together identify it. A name of one capital letter is not the small one.
    signature: str = ""
    # With none: each cell as `field:shape`. The shape is `number` unless given, and `-` is not read.
    cells: str = ""
    # For the fields that the usual names would get wrong: the names to try first.
    columns: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # beside those of its layout
    # Where the cells fit other forms too. `path` and `likely_name` are regular expressions.
    path: str | None = None  # a file whose path has this is of this form
    likely_name: str | None = None  # `add` takes a file of this name for one, though it proves nothing
    row_test: Callable[[Sequence[str]], Any] | None = None  # true of its rows, and not of the others'
    fallback: bool = False  # it yields to any other that fits as well
    unless: Kind | None = None  # what is not read is no longer refused where it can be read as this
    counts_contracts: bool = False  # so that its turnover over its volume is no price
    codes: Literal["tape", "polygon"] | None = None  # whose sale conditions it has
    cancelled: Sequence[str] = ()  # the values of that column that mark a trade as no longer valid
    local_counts: bool = False  # its counts from 1970 are by a local clock
    last_finished: str | None = None  # finds, in the notes, the time of the last bar that is whole
    # An earlier release read it by another layout, so a load needs this one named, as `add` does.
    must_be_named: bool = False
    # Only the user can tell it from a plain file with this very header, so the reader asks this.
    question: Advice | None = None
    # Something else has its header too, and `add` asks unless the path has the name of its kind.
    lookalike: str | None = None

    @property
    def kind(self) -> Kind:
        return Kind(self.holds)

    @property
    def is_read(self) -> bool:
        return isinstance(self.holds, Kind)

    @property
    def needs_its_path(self) -> bool:
        """The commonest shapes of a vendor that is known by its paths say nothing by themselves."""
        return bool(self.path) and self.fallback

    @property
    def positions(self) -> list[tuple[str, str]]:
        """The field and the shape of each cell."""
        parts = (cell.partition(":") for cell in self.cells.split())
        return [(name, shape or "number") for name, _, shape in parts]


@dataclass(frozen=True, eq=False)
class Layout:
    """All that is particular to one vendor's files."""

    name: str
    forms: Sequence[Form] = ()
    # As a user would write them in a feed. The feed's own settings, and what a file states, come first.
    settings: Mapping[str, Any] = field(default_factory=dict)
    general: bool = False  # its files mean no more than their column names say, so they may share a feed
    family: str | None = None  # another name that `layout` may give for it

    # Times
    timezone_since: tuple[date, str] | None = None  # the vendor changed its clock then
    likely_zones: Sequence[str] = ()  # where each user's differs, and the file does not say
    date_in_name: tuple[str, str] | None = None  # a regular expression with the group `date`, and its format
    states_step: bool = False  # by its closing times
    true_times: Callable[[Any], Any] | None = None  # from a block's times as written, in nanoseconds

    # Values
    sides: Mapping[str, str | None] = field(default_factory=dict)
    ids: Literal["dense", "skip"] | None = None  # whether trade ids are known to run on by one, or to skip
    # It also exports plain prices, so `price_scale` is for whole numbers. These columns vouch for those.
    scales_whole_prices: str | None = None
    no_price: str | None = None
    unnest: str | None = None  # a JSON object whose keys count as the record's own

    # Symbols. The regular expressions have the group `symbol`.
    symbol_in_name: Sequence[str] = ()  # of any file so named, where it is not the first telling word
    states_symbol: str | None = None  # in its name, or that of the file in a zip
    main_series: Sequence[str] = ()  # of several symbol columns, these later values add nothing to the first

    # What `add` writes, and passes over
    venue: str | None = None
    venue_column: str | None = None
    calendars: Sequence[str] = ()
    tickers_of: str | None = None  # the calendar of its symbols that are a few letters
    prices: str | None = None  # what it has done to them, where its files come with actions
    sparse: bool = False  # it writes no bar for a time without trades
    companions: Sequence[str] = ()  # files beside the data, by their names less the extension
