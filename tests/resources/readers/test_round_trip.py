"""Random records, written in random layouts and dialects, are read back the same."""

import csv
import gzip
import io
import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet

from resources.core.errors import FileError
from resources.readers.formats import delimited
from tests.resources.readers.reading import records
from tests.seeds import seeds

HEADERS = {
    "candle": {
        "open": ["open", "Open Price", "<OPEN>", "시가"],
        "high": ["high", "High (USD)", "最高"],
        "low": ["low", "low_price", "Мин."],
        "close": ["close", "Close/Last", "종가"],
        "volume": ["volume", "Vol.", "成交量"],
    },
    "trade": {"price": ["price", "px", "Цена"], "size": ["size", "qty", "Amount"]},
    "quote": {
        "bid": ["bid", "Bid Price"],
        "ask": ["ask", "best_ask_price"],
        "bid_size": ["BidVolume", "bid_qty"],
    },
}
BERLIN = ZoneInfo("Europe/Berlin")
# How a time is written, and the zone that must then be given.
STAMPS = [
    *((lambda moment, zeros=zeros: f"{moment.timestamp():.0f}{'0' * zeros}", None) for zeros in (0, 3, 6, 9)),
    (lambda moment: moment.isoformat(), None),
    (lambda moment: str(moment.astimezone(BERLIN)), None),
    (lambda moment: f"{moment.astimezone(timezone(timedelta(hours=-3.5))):%d %b %Y %H:%M:%S %z}", None),
    (lambda moment: f"{moment:%m/%d/%Y %I:%M:%S %p}", None),
    (lambda moment: f"{moment.astimezone(BERLIN):%d.%m.%Y %H:%M:%S}", "Europe/Berlin"),
    (lambda moment: f"{moment.astimezone(BERLIN):%Y%m%d %H%M%S}", "Europe/Berlin"),
]


def spelled(rng, marks):
    """A way to write numbers: plain, with an exponent, or with thousands and a currency."""
    spec, currency = rng.choice([("f", ""), ("E", ""), (",f", ""), (",f", "$")])
    return lambda value: currency + format(value, spec).translate(str.maketrans(".,", marks))


def as_text(rng, header, rows, separator):
    text = io.StringIO()
    quoting, ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerows([["Price history"], []] * rng.randrange(2) + [header])
    for row in rows:
        writer.writerows([row] + [[]] * (rng.random() < 0.1))
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def as_parquet(header, rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=header), buffer)
    return buffer.getvalue()


@seeds(200)
def test_round_trip(save, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", rng.choice([700, 100_000]))
    kind = rng.choice(list(HEADERS))
    # The span may cross the start of summer time, and has days past the twelfth.
    start = datetime(rng.randrange(1990, 2030), 3, rng.randrange(24, 29), tzinfo=UTC)
    moments = [start + timedelta(hours=4 * n, seconds=1) for n in range(rng.randrange(2, 30))]
    truth = [
        {
            name: Decimal(rng.randrange(-(10**5), 10**19)).scaleb(-rng.choice([2, 4, 9, 22]))
            for name in HEADERS[kind]
        }
        for _ in moments
    ]
    (stamp, zone), separator = rng.choice(STAMPS), rng.choice(",;\t|")
    number = spelled(rng, marks := rng.choice([".,", ",.", ",\xa0"]))
    columns = {
        rng.choice(names): [number(row[name]) for row in truth] for name, names in HEADERS[kind].items()
    }
    stamps = [stamp(moment) for moment in moments]
    if stamps[0].count(" ") == 1 and rng.random() < 0.5:
        columns["Date"], columns["Time"] = zip(*(text.split() for text in stamps), strict=True)
    else:
        columns[rng.choice(["time", "Timestamp", "date"])] = stamps
    # No two are equal, or by chance they might tell such wild prices apart, as instruments' names would.
    columns["note"] = [rng.choice(["", 'say "x"', "a,b;c"]) + "z" * at for at in range(len(moments))]
    names = rng.sample(list(columns), len(columns))
    rows = list(zip(*(columns[name] for name in names), strict=True))[:: rng.choice([1, -1])]
    header = list(map(rng.choice([str, str.upper, " {} ".format]), names))
    content = rng.choice(
        [
            *[lambda: as_text(rng, header, rows, separator)] * 4,
            lambda: json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=1).encode(),
            lambda: "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows).encode(),
            lambda: as_parquet(header, rows),
        ]
    )()

    file = save(rng.choice([bytes, gzip.compress])(content))
    try:
        found = records(file, timezone=zone)
    except FileError as error:  # for one file in thousands, whose decimal commas part every row alike
        assert marks[0] == "," and f'set separator = "{separator}"' in f"{error}"
        found = records(file, timezone=zone, separator=separator)

    assert {record["kind"] for record in found} == {kind}
    assert len(found) == len(truth)
    assert {
        datetime.fromisoformat(list(record.values())[2]): {
            name: Decimal(record[name]) for name in HEADERS[kind]
        }
        for record in found
    } == dict(zip(moments, truth, strict=True))
