"""The currency in which an exchange's shares are priced."""

_EXCHANGES = {
    "EUR": "XAMS XBRU XDUB XDUS XETR XFRA XHAM XHEL XLIS XLJU XMAD XMIL XPAR XWBO ASEX",
    **{"USD": "XNYS", "CAD": "XTSE", "MXN": "XMEX", "BRL": "BVMF", "GBP": "XLON", "CHF": "XSWX"},
    **{"SEK": "XSTO", "NOK": "XOSL", "DKK": "XCSE", "PLN": "XWAR", "TRY": "XIST", "RUB": "XMOS"},
    **{"ILS": "XTAE", "ZAR": "XJSE", "INR": "XBOM", "CNY": "XSHG", "HKD": "XHKG", "TWD": "XTAI"},
    **{"JPY": "XTKS", "KRW": "XKRX", "SGD": "XSES", "AUD": "XASX", "NZD": "XNZE"},
}
_HUNDREDTHS = {"GBX": "GBP", "ZAC": "ZAR", "ILA": "ILS"}


def currency_of(calendar: str) -> str | None:
    return next((currency for currency, names in _EXCHANGES.items() if calendar in names.split()), None)


def whole_unit(currency: str) -> str:
    return _HUNDREDTHS.get(currency.upper(), currency.upper())


def is_hundredth(currency: str) -> bool:
    return currency.upper() in _HUNDREDTHS or currency == "GBp"


def may_be_in_hundredths(calendar: str) -> bool:
    """Sources differ on whether they price London's shares in pence."""
    return currency_of(calendar) in _HUNDREDTHS.values()
