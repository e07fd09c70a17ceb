"""The settings files that `init` and `up --demo` write."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from string import Template
from typing import NamedTuple

import tomlkit

from marketdata_assets.operations.instance import TEMPLATES
from resources.calendars.names import calendar_name
from resources.core.errors import UsageError, suggestion
from resources.core.wording import listing
from resources.project.settings_file import parse_settings
from resources.settings.model import Prices


class _Vendor(NamedTuple):
    prices: Prices
    days: int  # of history to begin with
    note: str


_VENDORS = {
    "yahoo": _Vendor(
        Prices.SPLIT_ADJUSTED,
        5 * 365,
        "Yahoo's data is for personal use only, under its terms: "
        "https://legal.yahoo.com/us/en/yahoo/terms/otos/index.html",
    ),
    "tiingo": _Vendor(Prices.RAW, 5 * 365, "Put your Tiingo key in TIINGO_API_KEY."),
    "massive": _Vendor(
        Prices.RAW, 700, "Put your Massive key in MASSIVE_API_KEY. Its free plan has two years."
    ),
    "alpaca": _Vendor(
        Prices.RAW, 5 * 365, "Put your Alpaca keys in APCA_API_KEY_ID and APCA_API_SECRET_KEY."
    ),
}
# By how Yahoo's symbols end. Venues that keep the same days share a calendar.
_YAHOO_ENDINGS = {
    **{"XLON": ".L .IL ^FTSE", "XETR": ".DE ^GDAXI", "XFRA": ".F", "XPAR": ".PA", "XAMS": ".AS"},
    **{"XBRU": ".BR", "XLIS": ".LS", "XDUB": ".IR", "XMIL": ".MI", "XMAD": ".MC", "XSWX": ".SW"},
    **{"XWBO": ".VI", "XSTO": ".ST", "XOSL": ".OL", "XCSE": ".CO", "XHEL": ".HE", "XICE": ".IC"},
    **{"XWAR": ".WA", "XPRA": ".PR", "XBUD": ".BD", "ASEX": ".AT", "XIST": ".IS", "XTAE": ".TA"},
    **{"XJSE": ".JO", "XSAU": ".SR", "XTKS": ".T ^N225", "XHKG": ".HK ^HSI", "XSHG": ".SS .SZ"},
    **{"XKRX": ".KS .KQ", "XTAI": ".TW .TWO", "XSES": ".SI", "XBOM": ".NS .BO", "XIDX": ".JK"},
    **{"XKLS": ".KL", "XBKK": ".BK", "XASX": ".AX", "XNZE": ".NZ", "XTSE": ".TO .V", "BVMF": ".SA"},
    **{"XMEX": ".MX", "XBUE": ".BA", "XSGO": ".SN", "24/5": "=X", "24/7": "-USD -EUR -GBP -USDT -BTC"},
    **{"XNYS": "^GSPC ^DJI ^IXIC ^NDX ^RUT ^VIX"},
}


def write_starter(file: Path) -> None:
    _write(file, _filled("starter.toml", start=_days_ago(30)))


def write_shares(file: Path, provider: str, symbols: Sequence[str], calendar: str | None) -> str:
    """A feed of daily bars and one of actions for each calendar. Gives a note on the vendor."""
    if not (vendor := _VENDORS.get(provider := provider.lower())):
        raise UsageError(
            f"--provider takes {listing(list(_VENDORS))}, not {provider!r}.{suggestion(provider, _VENDORS)}"
        )
    markets: dict[str, list[str]] = defaultdict(list)
    for symbol in dict.fromkeys(
        s.upper() if s.islower() else s for s in " ".join(symbols).replace(",", " ").split()
    ):
        markets[_named(calendar) if calendar else _calendar_of(provider, symbol)].append(symbol)
    if not markets:
        raise UsageError(f"Name the symbols too, like `marketdata init --provider {provider} AAPL MSFT`.")
    text = f"# Settings for marketdata. `marketdata sync` acts on them.\n# {vendor.note}\n"
    for market, its in markets.items():
        name = "stocks" if len(markets) == 1 else re.sub(r"\W", "_", f"stocks_{market.lower()}")
        values = {"provider": provider, "prices": vendor.prices, "start": _days_ago(vendor.days)}
        text += "\n" + _filled(
            "shares.toml", name=name, symbols=tomlkit.item(its).as_string(), calendar=market, **values
        )
    parse_settings(text, file)  # so that no file is left behind that cannot work
    _write(file, text)
    return vendor.note


def _named(calendar: str) -> str:
    try:
        return calendar_name(calendar)
    except ValueError as error:
        raise UsageError(f"--calendar: {error}") from None


def _calendar_of(provider: str, symbol: str) -> str:
    if provider != "yahoo":
        return "XNYS"
    for calendar, endings in _YAHOO_ENDINGS.items():
        if symbol.upper().endswith(tuple(endings.split())):
            return calendar
    if re.search(r"[.=^]", symbol):
        raise UsageError(
            f"The market of {symbol} is not known. Name it, like --calendar XLON. "
            "Yahoo writes a class of US shares with a dash, as in BRK-B."
        )
    return "XNYS"


def demo_file(usual: Path) -> Path:
    """The usual settings file, so that every command finds the demo, unless the user has one of their own."""
    heading = (TEMPLATES / "demo.toml").read_bytes().splitlines()[0]
    if usual.exists() and not usual.read_bytes().startswith(heading):
        usual = usual.parent / "marketdata-demo" / usual.name
    if not usual.exists():
        start = _days_ago(7)
        _write(usual, _filled("demo.toml", start=start))
        write_demo_universe(usual.parent, start)
    return usual


def write_demo_universe(folder: Path, start: date) -> None:
    """SIM-D takes the place of SIM-E, which is delisted."""
    rows = ["symbol,from,to", *(f"SIM-{letter},{start}," for letter in "ABC")]
    rows += [f"SIM-D,{start + timedelta(days=4)},", f"SIM-E,{start},{start + timedelta(days=3)}", ""]
    (folder / "sim_index.csv").write_text("\n".join(rows), "utf-8")


def _days_ago(days: int) -> date:
    return datetime.now(UTC).date() - timedelta(days=days)


def _filled(template: str, **values: object) -> str:
    return Template((TEMPLATES / template).read_text("utf-8")).safe_substitute(values)


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as settings:
            settings.write(text)
    except FileExistsError:
        raise UsageError(f"{file} exists already. Edit it, or run this in another folder.") from None
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from None
