"""From the `provider` setting to a class."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NoReturn

from resources.core.errors import suggestion
from resources.core.home import scratch_folder
from resources.core.intervals import Span
from resources.providers.base import Answer, Provider, ProviderContext
from resources.settings.model import Feed, Settings

if TYPE_CHECKING:
    from resources.postgres.database import Database

# Each is a folder here, with its class in provider.py.
BUILT_IN = ("files", "binance", "ccxt", "alpaca", "yahoo", "tiingo", "massive", "tardis", "simulated")


def provider_class(name: str, folder: Path) -> type[Provider]:
    """A user's class may be installed, or lie in `folder`, beside the settings file."""
    if name in BUILT_IN:
        return _built_in(name)
    if ":" not in name:
        raise ValueError(
            f'{name!r} is not one of {", ".join(BUILT_IN)}, or "package.module:Class".'
            + suggestion(name, BUILT_IN)
        )
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that nothing there shadows a library
    try:
        found = resolve_name(name)
    except Exception as error:
        raise ValueError(f"{name!r} cannot be imported: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise ValueError(f"{name!r} is not a subclass of marketdata_assets.api.Provider.")
    return found


def _built_in(name: str) -> type[Provider]:
    return resolve_name(f"resources.providers.{name}.provider:{name.title()}Provider")


def whose_key(key: str, provider: str) -> str | None:
    """What to say of a key that `provider` lacks, if others have it."""
    owners = " and ".join(name for name in BUILT_IN if key in _built_in(name).feed_model.model_fields)
    way_out = "Remove it." if provider in BUILT_IN else "Settings of your own go in options = { ... }."
    return f"this is a setting of {owners}, not of {provider}. {way_out}" if owners else None


def open_provider(
    settings: Settings,
    database: "Database",
    feed: Feed,
    now: Callable[[], int],
    *,
    shares_limits: bool = True,
) -> Provider:
    """The caller closes it."""
    scratch = scratch_folder(settings.home, feed.name)
    shared = scratch_folder(settings.home, ".shared")  # no feed has such a name
    context = ProviderContext(settings.folder, scratch, database.connect, now, shares_limits, shared)
    try:
        return provider_class(feed.provider, settings.folder)(feed, context)
    except Exception as error:
        return _Unusable(feed, context, error)


class _Unusable(Provider):
    """Stands in for one that could not be made, so that its error reaches the ledger like any other."""

    def __init__(self, feed: Feed, context: ProviderContext, error: Exception) -> None:
        super().__init__(feed, context)
        self._error = error

    def fetch(self, symbol: str, span: Span) -> Iterator[Answer]:
        raise self._error

    def catalog(self) -> NoReturn:
        raise self._error

    def stream(self) -> NoReturn:
        raise self._error
