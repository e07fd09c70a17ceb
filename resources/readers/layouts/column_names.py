"""The names that the kinds declare for their columns, in the form in which headers are compared."""

import re
import unicodedata
from collections.abc import Container, Sequence
from functools import lru_cache

from resources.kinds import Kind
from resources.kinds.actions import VAGUE_NAMES
from resources.kinds.in_files import DATE_NAMES, SYMBOL_NAMES, TIME_NAMES

# As in "1. open", "AAPL.Open", "Close USD" and "price/价格".
_AFFIXES = re.compile(
    r"^\d\. |^(?!adj|pre)[\w^.]+\.(?=(open|high|low|close|volume|adjusted)$)|(?<=[a-z])/[^\x00-\x7f].*"
    r"|(?<!volume)[ _](usdt?|eur)$"
)


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A header without its case, spaces, punctuation or unit: `Close (USD)` and `<CLOSE>` are `close`."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold()
    # What is in brackets is dropped, unless it makes the column another one.
    name = re.sub(r"(?<=.)[(\[](?![^)\]]*(adj|prev|%|复权|수정)|currency\))[^)\]]*[)\]]", "", name)
    return re.sub(r"[\W_]", "", _AFFIXES.sub("", name.strip()).replace("%", "percent"))


def _usual_names(kind: Kind) -> dict[str, tuple[str, ...]]:
    spec = kind.spec
    names = {"date": DATE_NAMES, "symbol": SYMBOL_NAMES, "time": f"{spec.time_field} {TIME_NAMES}"}
    names |= spec.files.names
    names |= {field: f"{names[field]} {more}" for field, more in spec.files.stand_ins.items()}
    for field in spec.fields:
        if field.stored and field.name != spec.day_field:
            names.setdefault(field.name, field.name)
    return {field: tuple(map(folded, each.split())) for field, each in names.items()}


NAMES = {kind: _usual_names(kind) for kind in Kind}
FIELDS = tuple(dict.fromkeys(field for fields in NAMES.values() for field in fields))
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_ALL_NAMES = " ".join(name for fields in NAMES.values() for names in fields.values() for name in names)
_VOCABULARY = {"€", "£", "¥", "руб", *_BEYOND_ASCII.findall(_ALL_NAMES)}


def required(kind: Kind) -> list[str]:
    """The columns that every file must have. None must where any of several will do."""
    return [field.name for field in kind.spec.fields if field.required and not kind.spec.files.any_of]


def sufficient(kind: Kind) -> Sequence[Sequence[str]]:
    """The sets of columns that will do beside a time, the most usual first."""
    return kind.spec.files.any_of or [required(kind)]


def action_columns(header: Sequence[str], given: Container[str] = ()) -> list[int]:
    """Those of a file of prices that a feed of actions reads by their names, less the fields `given`."""
    names, found = list(map(folded, header)), []
    for field in ("ratio", "amount", "capital_gain"):
        usual = [name for name in NAMES[Kind.ACTIONS][field] if name in names and name not in VAGUE_NAMES]
        if usual and field not in given and (found or field != "capital_gain"):
            found.append(names.index(usual[0]))
    return found


def known_words(text: str) -> int:
    """How many of its runs of characters beyond ASCII are from a column's name or a currency."""
    return len(_VOCABULARY.intersection(_BEYOND_ASCII.findall(text.casefold())))
