"""The kinds of record. Each module here but `base` and `in_files` declares one, as `SPEC`."""

from enum import StrEnum
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resources.kinds.base import KindSpec


class Kind(StrEnum):
    """A feed's kind, which names its module here and its table in the `ods` schema."""

    CANDLES = "candles"
    TRADES = "trades"
    QUOTES = "quotes"
    FUNDING = "funding"
    OPEN_INTEREST = "open_interest"
    ACTIONS = "actions"
    BOOK = "book"

    # The other modules are members too. Those above are spelled out for type checkers.
    _ignore_ = "module"
    for module in iter_modules(__path__):
        if module.name not in ("base", "in_files") and module.name.upper() not in vars():
            vars()[module.name.upper()] = module.name

    @cached_property
    def spec(self) -> "KindSpec":
        """Imported on first use, so that `--help` needs no NumPy."""
        return import_module(f"{__name__}.{self.value}").SPEC

    @property
    def plural(self) -> str:
        """What a sentence calls its records."""
        return "level changes" if self is Kind.BOOK else self.value

    @property
    def time_field(self) -> str:
        return self.spec.time_field

    @property
    def decimals(self) -> tuple[str, ...]:
        return self.spec.decimals
