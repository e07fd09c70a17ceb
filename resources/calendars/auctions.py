"""The exchanges that set the day's close in an auction which ends after their calendar's hours."""

from resources.core.times import MINUTE

_AFTER_THE_BELL = frozenset(
    """XAMS XASX XBKK XBOM XBRU XBSE XBUD XDUB XETR XFRA XHKG XIDX XIST XKRX XLIS XLJU XLON XLUX XMAD XMIL
    XMOS XNZE XOSL XPAR XPHS XPRA XSAU XSES XSWX XTAE XWBO""".split()  # noqa: SIM905
)


def closing_auction_wait(calendar: str) -> int:
    """Auctions end at a random moment and may be extended, so one wait covers them all with time to spare."""
    return 20 * MINUTE if calendar in _AFTER_THE_BELL else 0
