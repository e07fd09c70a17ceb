import gzip

import pytest

from resources.core.errors import FileError
from resources.kinds import Kind
from resources.readers.options import FileOptions, ReadRequest
from resources.readers.reader import open_records
from resources.readers.recordings.recording import UNREADABLE
from tests.resources.readers.recordings.messages import MS, aggregate, bare, depth, kline, quote, trade

START = MS * 10**6
MESSAGES = [depth(1, 5), trade(1), quote(3), aggregate(1), trade(2), kline(), kline(MS - 255_000, i="5m")]
LINES = [f"{START + at} {message}" for at, message in enumerate(MESSAGES)]
CLEAN = "\n".join([*LINES, ""])


def read(path, kind=None, **options):
    with open_records(path, ReadRequest(kind, FileOptions(**options), guess=True)) as file:
        return [row for table in file.batches() for row in table.to_pylist()], file


def test_a_recording_is_read_once_for_each_kind_and_length_of_bar(save):
    rows, file = read(save(CLEAN))
    assert [row["trade_id"] for row in rows] == ["1", "2"]
    assert [(each.kind, each.step) for each in file.recording.others] == [
        (Kind.CANDLES, 60 * 10**9),
        (Kind.CANDLES, 300 * 10**9),
        (Kind.QUOTES, None),
        (Kind.BOOK, None),
    ]
    assert file.skipped == {
        "depthUpdate messages": (1, 1),
        "bookTicker messages": (1, 3),
        "aggTrade messages": (1, 4),
        "kline messages": (2, 6),
    }
    assert [row["size"] for row in read(save(CLEAN), layout="binance-recording-aggtrades")[0]] == ["297"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(" {", "\t{").rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        f'# a note\n{START} {{"recorder":"connected","streams":["btcusdt@trade"]}}\n{CLEAN}',
        "".join(f"{START + at} {bare(message)}\n" for at, message in enumerate(MESSAGES)),
        "wss://a/b <-> 1723161254.5\n"
        + "".join(f"1723161255.00000000{at}: {message}\n" for at, message in enumerate(MESSAGES)),
    ],
    ids=["crlf", "tabs", "bom", "utf-16", "gz", "notes", "bare", "cryptofeed"],
)
def test_other_spellings_give_the_same_records(save, content):
    rows, file = read(save(content, "other"))
    assert rows == read(save(CLEAN))[0]
    assert UNREADABLE not in file.skipped


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (CLEAN + LINES[0][:-30], 8),
        (CLEAN + LINES[0][:7], 8),
        (LINES[0][40:] + "\n" + CLEAN, 1),
        (CLEAN + f"{START + 9} {trade(3, p='x')}\n", 8),
        (CLEAN + "\0" * 3 + "\n", 8),
    ],
    ids=["cut", "cut stamp", "cut start", "bad price", "nuls"],
)
def test_a_bad_line_is_named_and_the_others_are_read(save, content, line):
    rows, file = read(save(content))
    assert (len(rows), file.skipped[UNREADABLE]) == (2, (1, line))


def test_a_compressed_recording_that_was_left_open_is_read_as_far_as_it_goes(save):
    packed = gzip.compress("".join(f"{START + at} {trade(at)}\n" for at in range(2000)).encode())
    rows, file = read(save(packed[:-200]))
    assert 1700 < len(rows) < 2000
    assert file.skipped[UNREADABLE] == (1, len(rows) + 1)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f'{START} {{"topic":"publicTrade.BTCUSDT","data":[]}}\n', {}, "a venue other than Binance"),
        (f"{MS} {trade()}\n", {}, "do not begin with nanoseconds"),
        (f"2024-08-08T23:54:15.1Z {trade()}\n", {}, "do not begin with nanoseconds"),
        (CLEAN, {"kind": Kind.FUNDING}, "no funding"),
        (CLEAN, {"layout": "tardis"}, 'layout = "binance-recording"'),
        (CLEAN, {"price_scale": "0.1"}, "price_scale does not apply"),
        (CLEAN + "x\n" * 1001, {}, "line 8: this and over 1,000 other lines"),
        (CLEAN + "x" * 1_000_001, {}, "line 8: it is longer than the limit"),
    ],
    ids=["venue", "milliseconds", "iso", "kind", "layout", "scale", "many bad lines", "long line"],
)
def test_refusals(save, content, options, message):
    with pytest.raises(FileError, match=message):
        read(save(content), **options)
