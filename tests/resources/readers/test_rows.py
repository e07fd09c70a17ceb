"""No record is passed over, rows of different things are not mixed, and other files are named for what they are."""

import csv
import gzip
import io
import json
import random
import struct
import tomllib

import pyarrow as pa
import pyarrow.feather
import pytest

from resources.core.errors import FileError
from resources.readers.formats import delimited
from resources.readers.options import FileOptions
from resources.readers.reader import ReadRequest, open_records
from tests.resources.readers.reading import brief, records, refusal
from tests.resources.readers.test_containers import parquet, workbook
from tests.seeds import seeds

T = "2024-01-02T10:00:00Z"
AWKWARD = [
    *("Total", "TOTAL", "Total SE", "Sum", "sum.us", "Average", "合计", "#1", "#Apple", "# 2", "#AAPL", "#"),
    *("Source", "Notes", "End of", "*A", "©", "NA", "null", "NaN", "symbol", "time", "Date", "0", "-"),
]


def test_last_rows_whose_symbol_is_like_a_footers_label(save):
    trades = "".join(f"Total SE,{1704189600 + n},12.5,3\n" for n in range(200))
    assert len(records(save(f"symbol,time,price,size\n{trades}"))) == 200
    bars = "".join(f"sum.us,2024-02-{day:02},2,4,1,3\n" for day in range(1, 29))
    assert len(records(save(f"ticker,date,open,high,low,close\n{bars}"))) == 28


@pytest.mark.parametrize("date", ["2024-01-02", "2 Jan 2024", "2. Mär 2024", '"January 2, 2024"'])
@pytest.mark.parametrize("symbol", ["AAPL", "Date"])
def test_a_first_row_is_a_record_however_its_date_is_spelt(save, symbol, date):
    columns = {"symbol": 1, "ask": 3, "bid": 4, "time": 5}
    found = records(save(f"{symbol},{symbol},102,101,{date}\n"), columns=columns, stamp="close")
    assert [(each["symbol"], each["bid"]) for each in found] == [(symbol, "101")]


def test_a_total_whose_times_were_added_up_too_is_a_footer(save):
    rows = "A,1704189600,1,1\nA,1704189601,2,1\nTotal,3408379201,3,2\n"
    assert len(records(save(f"symbol,time,price,size\n{rows}"))) == 2


@seeds(300)
def test_every_row_comes_back_or_the_file_is_refused(save, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", rng.choice([100, 100_000]))
    values = rng.choice([["price", "size"], ["bid", "ask"], ["open", "high", "low", "close"]])
    names = rng.sample(["symbol", "note"], 2) + rng.sample(["time", *values], len(values) + 1)
    names = names if rng.random() < 0.8 else rng.sample(names, len(names))
    words = rng.sample(AWKWARD, rng.randrange(1, 4))
    stamp = rng.choice(
        ["2024-01-{:02}T10:00:00Z".format, "{} Jan 2024".format, lambda n: 1704067200 + n * 86400]
    )
    rows = [
        {
            "symbol": rng.choice(words),
            "note": rng.choice(words),
            "time": stamp(n),
            **dict.fromkeys(values, 100 + n),
        }
        for n in range(1, rng.randrange(2, 30))
    ]
    table = [names, *([row[name] for name in names] for row in rows)]
    text, options = io.StringIO(), {}
    if form := rng.choice(["", "", "no header", "JSON", "Parquet"]):
        options = {"columns": {name: at for at, name in enumerate(names, 1) if name != "note"}}
    if "open" not in values and "Jan" in str(stamp(1)):
        options["stamp"] = "close"
    csv.writer(text, delimiter=rng.choice(",;\t")).writerows(table[form == "no header" :])
    content = text.getvalue()
    if form == "JSON":
        content = json.dumps([dict(zip(names, row, strict=True)) for row in table[1:]])
    elif form == "Parquet":
        content = parquet(**{name: [row[name] for row in rows] for name in names})
    try:
        found = records(save(content), guess=rng.random() < 0.5, **options)
    except FileError:
        assert "# 2" in words or form == "no header"  # which could be a comment, and a title
    else:
        assert [(r["symbol"], r[values[0]]) for r in found] == [
            (r["symbol"], str(r[values[0]])) for r in rows
        ]


def test_records_after_two_million_empty_lines(save):
    path = save("time,price,size\n" + "\n" * 2_000_000 + f"{T},12.5,3\n" * 5)
    with open_records(path, ReadRequest()) as file:
        assert sum(map(len, file.batches())) == 5
    assert file.skipped == {"empty rows": (2_000_000, None)}


@pytest.mark.parametrize("comment", ["# checked, twice", "#checked"])
def test_hundreds_of_comments_are_left_aside(save, comment):
    comments = f"{comment}\n" * 300
    for text in f"time;price;size\n{comments}{T};12.5;3\n", f"{comments}time;price;size\n{T};12.5;3\n":
        assert brief(save(text)) == [f"{T} 12.5 3"]


def test_a_record_above_the_header_is_no_title(save):
    assert refusal(save(f"A,{T},1,1,x,y,z\nsymbol,time,price,size,a,b,c\nA,{T},2,1,x,y,z\n")).line == 1


def test_every_line_that_is_skipped_is_counted(save):
    lines = [
        *("My bars", "", "date,open,high,low,close,series,complete", "day,USD,USD,USD,USD,,"),
        *("2024-01-02,2,4,1,3,EQ,true", "", ",,,,,,", "# checked", "2024-01-03,,,,,EQ,true"),
        *(
            "date,open,high,low,close,series,complete",
            "2024-01-04,2,4,1,3,N1,true",
            "2024-01-05,2,4,1,3,EQ,false",
        ),
        "Total,6,12,3,9,,",
    ]
    options = {"where": {"series": "eq"}}
    with open_records(save("\n".join([*lines, ""])), ReadRequest(options=FileOptions(**options))) as file:
        assert sum(map(len, file.batches())) == 1
    assert file.skipped == {
        **{"titles and units": (2, 1), "empty rows": (3, 6), "comments": (1, 8), "repeated headers": (1, 10)},
        **{"totals and notes at the end": (1, 13), "rows whose series is not eq": (1, 11)},
        **{"unfinished bars": (1, 12), "bars with no prices": (1, 9)},
    }
    assert 1 + 1 + sum(count for count, _ in file.skipped.values()) == len(lines)


def one_rival_among(count, column, usual, other):
    rows = [f"A,{1704067200 + 60 * n},{usual},10,13,9,12" for n in range(count)]
    return "\n".join(
        [f"symbol,time,{column},open,high,low,close", *rows, f"A,1704067200,{other},20,23,19,22", ""]
    )


@pytest.mark.parametrize(
    ("column", "usual", "other"),
    [
        ("board", "EQ", "N6"),
        ("expiry", "2024-03-15", "2024-06-21"),
        ("strike", "102.5", "105"),
        ("publisher", "1", "2"),
        ("path", "a\\b", "c"),
    ],
)
@pytest.mark.parametrize("chunk", [3000, 100_000])
def test_a_column_that_tells_one_bar_in_hundreds_apart(save, monkeypatch, chunk, column, usual, other):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk)
    path = save(one_rival_among(500, column, usual, other))
    error = refusal(path)
    assert (error.line, error.column) == (502, column)
    assert "columns = { symbol = [1, 3] }" in str(error)
    assert tomllib.loads(str(error).rpartition(", set ")[2].rstrip(".")) == {"where": {column: usual}}
    assert {bar["symbol"] for bar in records(path, columns={"symbol": [1, 3]})} == {
        f"A-{usual}",
        f"A-{other}",
    }
    assert {bar["close"] for bar in records(path, where={column: usual})} == {"12"}


def test_a_row_number_or_a_time_of_writing_tells_nothing_apart(save):
    rows = [
        f"{n},{1704067200 + 60 * (n % 50)},10,13,9,{12 + n // 50},{n * 7.5},2024-02-0{1 + n // 50}"
        for n in range(51)
    ]
    assert len(records(save("\n".join(["row,time,open,high,low,close,turnover,updated", *rows, ""])))) == 51


def test_ticks_of_two_instruments_under_an_unknown_name(save):
    def ticks(*labelled):
        rows = (f"{1704067200 + n},{label},{price},1\n" for n, (label, price) in enumerate(labelled))
        return save("time,share,price,size\n" + "".join(rows))

    assert refusal(ticks(*[("A", 10), ("A", 10.1), ("B", 250)] * 3)).column == "share"
    assert len(records(ticks(*[("lit", 10), ("dark", 10.1)] * 5))) == 10  # two venues of one
    assert len(records(ticks(*[("ok", 10)] * 5, ("late", 15), ("ok", 10)))) == 7  # one bad print


@pytest.mark.parametrize("column", ["Expiry", "strike_price", "contract_month", "ISIN"])
def test_ticks_of_two_contracts_at_near_prices(save, column):
    def ticks(*labelled):
        rows = (f"ES,{1704067200 + n},{label},{4750 + label},1\n" for n, label in labelled)
        return save(f"symbol,time,{column},price,size\n" + "".join(rows))

    assert refusal(ticks((0, 3), (1, 3), (2, 6), (3, 3))).column == column
    assert refusal(ticks((0, 3), (1, 3), (1, 6))).column == column
    assert len(records(ticks((0, 3), (1, 3), (2, 6), (3, 6)))) == 4  # a roll from one to the next
    assert len(records(ticks((0, 3), (1, 6), (2, 3)), where={column: ["3", "6"]})) == 3


TARDIS = "exchange,symbol,timestamp,local_timestamp"
AT = "x,A,1704189600000000,1704189600000001"


@pytest.mark.parametrize(
    ("name", "text", "holds"),
    [
        ("x_liquidations_2024-01-02_A.csv", f"{TARDIS},id,side,price,amount\n{AT},,buy,1,1", "liquidations"),
        ("liquidations/2024/01/02/A.csv", f"{TARDIS},id,side,price,amount\n{AT},,buy,1,1", "liquidations"),
        (
            "A.csv",
            f"{TARDIS},funding_rate,open_interest,last_price\n{AT},0.1,5,1",
            "a ticker with estimates of funding",
        ),
        ("A.csv", f"time,level,bid,ask\n{T},1,9,10\n{T},2,8,11", "an order book"),
        ("A.csv", f"time,level,side,price,size\n{T},1,buy,9,1", "an order book"),
        (
            "A.csv",
            f"time,price,origQty,averagePrice,status,timeInForce\n{T},9,1,9,FILLED,IOC",
            "liquidations",
        ),
        ("a.csv", "19980102,a,Q\n20501231,a,Q", "the tickers of a security"),
    ],
)
def test_a_file_of_something_else_is_named_for_what_it_is(save, name, text, holds):
    for kind in (None, "trades", "candles"):
        assert f"it holds {holds}, not" in str(refusal(save(f"{text}\n", name), kind=kind))


def test_no_setting_makes_trades_of_an_order_book(save):
    path = save(f"{TARDIS},is_snapshot,side,price,amount\n{AT},true,ask,1,1\n")
    assert "an order book" in str(refusal(path, kind="trades", layout="plain", columns={"side": ""}))
    error = str(refusal(save(f"time,side,price,size\n{T},bid,1,1\n")))
    assert "order book" in error
    assert "columns" not in error


def test_trades_in_a_folder_about_liquidations_are_trades(save):
    assert (
        len(records(save(f"{TARDIS},id,side,price,amount\n{AT},,buy,1,1\n", "liquidations/trades/A.csv")))
        == 1
    )


def shared_text(count=3000):
    return pa.DictionaryArray.from_arrays([0] * count, ["x" * 1_000_000])


def feather(**columns):
    buffer = io.BytesIO()
    pyarrow.feather.write_feather(pa.table(columns), buffer, compression="zstd")
    return buffer.getvalue()


TICKS = {"time": [1704189600] * 3000, "price": [1] * 3000, "size": [1] * 3000}


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (lambda: parquet(**TICKS, symbol=shared_text()), "limit of 250 times"),
        (lambda: feather(**TICKS, symbol=shared_text()), "limit of 250 times"),
        (lambda: feather(note=["x" * 40_000_000]), "limit of 250 times"),
        (lambda: workbook(A=[["x" * 30_000]] * 3000), "limit of 250 times"),
        (
            lambda: gzip.compress(b"time,price,size\n") + gzip.compress(b"\n" * 10_000_000) * 20,
            "limit of 250 times",
        ),
        (lambda: "A title\n" * 101 + f"time,price,size\n{T},1,1\n", "limit of 100 rows above its header"),
        (lambda: "time,price,size\n" + "# note\n" * 10_001, "10,000 comments, the limit"),
    ],
)
def test_a_small_file_that_would_take_much_is_refused_with_the_limit(save, content, says):
    assert says in str(refusal(save(content())))


def test_a_feather_file_whose_offsets_are_damaged(save):
    buffer = io.BytesIO()
    table = pa.table({"time": [T] * 3, "price": [1] * 3, "size": [1] * 3})
    pyarrow.feather.write_feather(table, buffer, compression="uncompressed")
    sound, damaged = (struct.pack("<4i", 0, end, 40, 60) for end in (20, 2**30))
    assert "damaged" in str(refusal(save(buffer.getvalue().replace(sound, damaged))))


def test_a_hundred_titles_are_within_the_limit(save):
    assert len(records(save("A title\n" * 100 + f"time,price,size\n{T},1,1\n"))) == 1
