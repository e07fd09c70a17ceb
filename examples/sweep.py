"""What it costs to buy or sell a size at once, over a plan of a book: `python sweep.py PLAN SIZE`."""

import sys
from collections import defaultdict
from decimal import Decimal
from statistics import median

from marketdata_assets.api import Book, BookUpdate, open_plan


def average_price(levels: list[tuple[Decimal, Decimal]], size: Decimal) -> Decimal | None:
    """None where the levels do not hold that size."""
    paid, left = Decimal(0), size
    for price, offered in levels:
        taken = min(left, offered)
        paid, left = paid + taken * price, left - taken
        if not left:
            return paid / size
    return None


plan, size = open_plan(sys.argv[1]), Decimal(sys.argv[2])
books: dict[str, Book] = defaultdict(Book)
costs: dict[tuple[str, str], list[Decimal | None]] = defaultdict(list)
for event in plan.events():
    if not isinstance(event, BookUpdate):
        continue
    book = books[event.symbol]
    book.apply(event)
    # Below `known_depth` a level may be missing, which would make the sweep look dearer than it was.
    bids, asks = book.bids[: book.known_depth], book.asks[: book.known_depth]
    for side, levels in (("buy", asks), ("sell", bids)):
        price = average_price(levels, size) if bids and asks else None
        middle = price and (bids[0][0] + asks[0][0]) / 2
        costs[event.symbol, side].append(price and middle and abs(price / middle - 1) * 10_000)

for (symbol, side), each in costs.items():
    known = [cost for cost in each if cost is not None]
    figures = f" median_bps={median(known):.2f} worst_bps={max(known):.2f}" if known else ""
    print(f"symbol={symbol} side={side} books={len(each)} too_thin={len(each) - len(known)}{figures}")
