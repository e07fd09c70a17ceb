"""Which columns hold splits and dividends: in a list of them, or beside prices."""

import re
from collections.abc import Collection, Mapping, Sequence

from resources.kinds import Kind
from resources.readers.layouts.column_names import NAMES, folded

# Beside prices these are other things, as an amount is the turnover and DIV a yield.
_VAGUE = ("amount", "div", "ratio", "value", "type", "event", "action", "id")


def action_named(word: str) -> str | None:
    """`split` or `dividend`, or an empty text for an empty cell."""
    word = word.casefold()
    if "split" in word:
        return "split"
    cash = re.search("div|cash|distribution|special|regular", word) and not re.search("stock|merger", word)
    return "dividend" if cash else None if word else ""


def has_action_columns(header: Sequence[str]) -> bool:
    """Of a file of prices."""
    names = NAMES[Kind.ACTIONS]
    return bool({*names["ratio"], *names["amount"]}.intersection(map(folded, header)).difference(_VAGUE))


def has_action_values(fields: Mapping[str, int]) -> bool:
    enough = ({"ratio"}, {"amount"}, {"action", "value"}, {"split_from", "split_to"}, {"price_factor"})
    return any(each <= fields.keys() for each in enough)


def action_fields(
    fields: dict[str, int],
    names: Sequence[str],
    data: Sequence[Sequence[str]],
    given: Collection[str],
    asked: bool,
) -> dict[str, int]:
    """Unless actions were `asked` for, a file is taken for them only if it is plainly a list of them."""
    if "close" in fields:
        return {f: at for f, at in fields.items() if asked and (f in given or names[at] not in _VAGUE)}
    telling = any(re.search("split|div|^exdate$", names[at]) for at in fields.values())
    worded = "action" in fields and any(action_named(cells[fields["action"]]) for cells in data)
    return fields if asked or telling or worded else {}
