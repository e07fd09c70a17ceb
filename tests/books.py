"""An invented order book, kept in plain dictionaries, and the files that sources would write of it."""

import random
from decimal import Decimal
from typing import NamedTuple

from resources.core.times import SECOND, format_time
from tests.project import ns

TARDIS_HEADER = "exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount"
OWN_HEADER = "symbol,updated_at,side,price,size,snapshot,update_id,previous_id,sent_at,received_at"
MIDNIGHT = ns("2024-01-02")


class Message(NamedTuple):
    time: int
    number: int
    snapshot: bool
    rows: list  # of side, price and size
    bids: list  # the whole book after it
    asks: list


def market(seed=0, count=200, start=MIDNIGHT - 100 * SECOND, step=SECOND, snapshots=(0,)):
    """A snapshot repeats the book as it stands, under the id of the message before it."""
    chance, book, messages, number = random.Random(seed), {"bid": {}, "ask": {}}, [], 100

    def change():
        side = chance.choice(["bid", "ask"])
        price = 100 + (1 if side == "ask" else -1) * Decimal(chance.randint(1, 30)) / chance.choice([1, 4])
        book[side][price] = size = Decimal(chance.choice([0, chance.randint(1, 999)])) / 100
        return side, price, size

    for _ in range(40):
        change()
    for at in range(count):
        rows = [] if at in snapshots else [change() for _ in range(chance.randint(1, 5))]
        number += bool(rows)
        bids, asks = (
            sorted(((p, s) for p, s in book[side].items() if s), reverse=side == "bid") for side in book
        )
        rows = rows or [*(("bid", *level) for level in bids), *(("ask", *level) for level in asks)]
        messages.append(Message(start + at * step, number, at in snapshots, rows, bids, asks))
    return messages


def numbered_csv(messages, symbol="A"):
    """As `history` writes it. Each message arrives a third of a second after it was sent."""
    lines = [OWN_HEADER]
    for time, number, snapshot, rows, *_ in messages:
        at, sent, previous = (
            format_time(time),
            format_time(time - SECOND // 3),
            "" if snapshot else number - 1,
        )
        lines += [f"{symbol},{at},{s},{p},{q},{snapshot},{number},{previous},{sent},{at}" for s, p, q in rows]
    return "\n".join([*lines, ""])


def tardis_csv(messages, symbol="A"):
    lines = [TARDIS_HEADER]
    for time, _, snapshot, rows, *_ in messages:
        times = f"{time // 1000 - 7},{time // 1000}"
        lines += [f"deribit,{symbol},{times},{str(snapshot).lower()},{s},{p},{q}" for s, p, q in rows]
    return "\n".join([*lines, ""])


def book_feed(name="b", path="b*.csv", kind="book", more=""):
    span = 'start = 2024-01-01\nend = "data"'
    return f'[feeds.{name}]\nkind = "{kind}"\nprovider = "files"\npath = "{path}"\n{span}\n{more}\n'


def levels(book):
    return book.bids, book.asks


def sampled_levels(row, depth):
    """Of a row of an exact frame."""
    sides = (
        [(row[f"{side}_price_{n}"], row[f"{side}_size_{n}"]) for n in range(1, depth + 1)]
        for side in ("bid", "ask")
    )
    return tuple([level for level in side if level[0] is not None] for side in sides)
