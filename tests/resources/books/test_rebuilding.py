"""The rules on rows alone, against a book kept in dictionaries."""

import random
from decimal import Decimal, localcontext

import pyarrow as pa
import pytest

from resources.books.rebuilding import NO_BOOK, Rebuild
from resources.books.sampling import samples
from resources.core.intervals import Span
from resources.records.columns import TIME
from tests.books import sampled_levels
from tests.seeds import seeds


def rows_of(changes):
    times, snapshots, sides, prices, sizes = zip(*changes, strict=True)
    clocks = dict.fromkeys(("updated_at", "received_at"), pa.array(times, TIME))
    texts = {"side": sides, "price": prices, "size": sizes}
    columns = {
        name: pa.array([each and str(each) for each in its], pa.string()) for name, its in texts.items()
    }
    return pa.table(
        {**clocks, "update_id": pa.nulls(len(times), pa.int64()), "snapshot": snapshots, **columns}
    )


@seeds(4)
def test_samples_do_not_depend_on_the_pieces_or_on_how_numbers_are_written(seed):
    """Prices may be negative or too long for 64 bits, and have more decimals in a later piece."""
    chance, book, expected, pieces = random.Random(seed), {"bid": {}, "ask": {}}, [], [[]]
    for time in range(300):
        snapshot = time == 0 or chance.random() < 0.02
        book = {"bid": {}, "ask": {}} if snapshot else book
        for _ in range(chance.choice([1, 3, 200] if snapshot else [1, 3])):
            side, size = chance.choice(["bid", "ask"]), chance.choice(["0", "0.000", "1.50", "2e-9", "7"])
            fraction = chance.choice(["", ".0", ".5", *[f".{'0' * 19}1"] * (seed % 2 and time > 150)])
            price = f"{chance.randint(-200, 200)}{fraction}"
            book[side][Decimal(price)] = Decimal(size)
            pieces[-1].append((time, snapshot, side, price, size))
        expected.append(
            tuple(sorted((e for e in book[s].items() if e[1]), reverse=s == "bid")[:3] for s in book)
        )
        pieces += [[]] * (chance.random() < 0.1)
    with localcontext(prec=50):
        tables = samples(map(rows_of, filter(None, pieces)), Span(0, 300), 1, 3, (), by_venue=False)
        assert [sampled_levels(row, 3) for table in tables for row in table.to_pylist()] == expected


@pytest.mark.parametrize(
    ("snapshot", "known"),
    [([("bid", "9", "1"), ("ask", "11", "1")], 1), ([("bid", "7", "1")], 2), ([(None, None, None)], 2)],
)
def test_a_side_that_a_snapshot_does_not_have_is_whole(snapshot, known):
    changes = [(0, True, *level) for level in snapshot]
    changes += [(1, False, "bid", "8", "1"), (1, False, "ask", "12", "1"), (1, False, "ask", "13", "1")]
    checkpoint = Rebuild(NO_BOOK, rows_of(changes)).book()
    clocks = rows_of([(1, False, None, None, None)] * len(checkpoint)).drop_columns(checkpoint.column_names)
    again = pa.table([*clocks.columns, *checkpoint.columns], clocks.column_names + checkpoint.column_names)
    for rows in (rows_of(changes), again):
        [sampled] = samples([rows], Span(1, 2), 1, 5, (), by_venue=False)
        assert sampled["known_depth"].to_pylist() == [known]
