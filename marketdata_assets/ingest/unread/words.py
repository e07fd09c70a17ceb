"""What the names and the cells of columns that are not read may say."""

import re

from resources.kinds import Kind
from resources.readers.layouts.column_names import NAMES, folded

NOTHING = re.compile(r"(?i:|-+|0+([.,]0*)?|null|none|nan|#?n/?a|false)")
CURRENCIES = """
    USD EUR GBP JPY CHF CAD AUD NZD CNY CNH HKD SGD KRW INR TWD THB MYR IDR PHP VND SEK NOK DKK PLN CZK HUF
    RON RUB TRY ILS ZAR BRL MXN ARS CLP COP AED SAR GBX ZAC ILA USDT USDC
""".split()  # noqa: SIM905
CURRENCY = re.compile(rf"(?i){'|'.join(CURRENCIES)}|\w{{0,2}}[$€£¥₩₹₽]")
SIDE = re.compile(r"(?i)b|s|buy\w*|sell\w*|bought|sold|[-+]?1|0|true|false|unknown|n|[买卖]\w?|매[수도]|")
CANCELLED = re.compile(
    r"(?i)(?<![a-z])(cancel\w*|canc|cxl|bust(ed)?|void(ed)?|deleted?|reversed|annul\w*|storn\w*|withdrawn"
    r"|invalid|erroneous|incorrect|corrected|broken)(?![a-z])|撤|取消|취소|отмен"
)
OPTION = re.compile(r"(O:|\.)?[A-Z]\w{0,5} *\d{6}[CP][\d.]+|\w+-\w{6,7}-\w+-[CP]")
ACTION = re.compile(r"(?i)\d+ ?(:|-?for-?) ?\d|.*\b(dividend|split)\b.*")
ZONE = re.compile(r"(Africa|America|Asia|Australia|Europe|Pacific|US|Etc)/[\w/+-]+")
CALL_OR_PUT = re.compile(r"(?i)[cp]e?|calls?|puts?|xx")
TICKER = re.compile(
    r"(?=.*[A-Z].*$)[A-Z\d^][A-Z\d./:=_!-]{0,24}|[a-z]+[-_/]?usd[tc]?|[a-z]{2}\.?\d{6}|\d{4,6}\.[a-z]{1,4}"
)
# Written like tickers, and nearly always something else.
NO_TICKER = re.compile(
    r"(?i)[a-z]|\d+ ?[a-z]{1,3}|[MHD]\d\d?|\d{4}-?Q\d|mon|tue|wed|thu|fri|sat|sun|[ap]m|utc|gmt|[ec]e?s?t|edt"
    r"|ok|yes|no|true|up|down|buy|sell|hold|long|short|flat|bid|ask|limit|market|open|closed?|normal|regular|final"
    r"|trades?|quotes?|rth|eod|daily|raw|adj|spot|swap|perp|fut|stk|cs|eq|etf|stock|equity|index|us|usa|sip|iex"
    r"|nyse|nasdaq|amex|arca|bats|smart|otc|cme|cbot|nymex|comex|lse|nse|bse|sse|szse|krx|x[a-z]{3}(?<!usd)"
)

# The patterns below are looked for in `words_of` a name.
NAMES_A_SYMBOL = re.compile(
    r"^(?!quote|fee|underl).*(coin|asset|security|stock|scrip|symbol|ticker|pair|instrument|contract)"
    r" ?(name|code|id)?$"
)
NAMES_A_CANCELLATION = re.compile(r"cancel|\bbust|void|delet|correct|\b(in)?valid\b|revers(ed|al)|storn")
NAMES_A_STATUS = re.compile("^(trade )?(status|state|flag)$")
NAMES_A_PAYMENT = re.compile(r"^(?!.*(adj|yield|date|type)).*(\bdiv|distrib|gain|payout|coupon|split|bonus)")
# Other things that files come with. Such a name spares only a question about what its column resembles.
_NAMES_SOMETHING_ELSE = re.compile(
    r"^$|^\d+$|unnamed|\b(index|idx|row)\b|time|date|\bts\b|\bat\b|day\b|week|month|year|expir|period"
    r"|interval|freq|exch|venue|source|provider|feed|publisher|channel|countr|region|sector|industr|curren"
    r"|ccy|name|descr|note|comment|type|class|series|group|categ|status|state|session|flag|cond|action"
    r"|event|signal|label|isin|cusip|figi|sedol|underl.* (price|last)|dte|multipl|strike|\bseq|order|match"
    r"|trf|depth|level|liquid|block|rpi|repair|prev|\bpre|change|chg|return|pct|percent|ratio|adj|\braw"
    r"|avg|average|wap\b|\bvw\b|mid|mark\b|settle|spread|turn|notional|value|cost|fee|\bquote|cap\b"
    r"|outstanding|interest|openint|\befp|deliv|count|\b(num|ct|px|sz|bid|ask|buy|sell)"
    r"|\b([se]?ma|rsi|atr|macd|obv|iv|plot|p[ebs]r?)\d*\b|implied|volatil|delta|gamma|theta|vega|rho\b"
    r"|premium|额|涨跌|换手|持仓|대금|등락"
)
_OF_OTHER_FIELDS = {
    name for kind in Kind if not kind.spec.adjusts_prices for names in NAMES[kind].values() for name in names
}


def words_of(name: str) -> str:
    """`numEvents` and `<NUM_EVENTS>` are both `num events`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]))).lower()


def is_understood(name: str) -> bool:
    """Whether a column's name says what it is."""
    return folded(name) in _OF_OTHER_FIELDS or bool(_NAMES_SOMETHING_ELSE.search(words_of(name)))
