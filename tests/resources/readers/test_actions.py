"""Each vendor's way of writing splits and dividends, and the mistakes that people make in them."""

import json
from datetime import date
from decimal import Decimal

import pytest

from resources.calendars.calendar import load_calendar
from resources.core.errors import FileError
from resources.kinds import Kind
from resources.readers.listings import read_listings
from resources.readers.options import ReadRequest
from resources.readers.reader import open_records
from tests.builders import lines
from tests.resources.readers.reading import records

pytestmark = pytest.mark.xdist_group("calendars")

# Apple's of August 2020.
DIVIDEND, SPLIT = ("2020-08-07", "dividend", Decimal("0.82")), ("2020-08-31", "split", 4)
BAR = "1,1,1,1,9"
ALPHA_VANTAGE = ("1. open", "2. high", "3. low", "4. close", "5. adjusted close", "6. volume")


def read(path, kind=Kind.ACTIONS, **request):
    calendar = load_calendar("XNYS", (), date(2019, 12, 1), date(2021, 1, 31))
    with open_records(path, ReadRequest(kind, guess=True, calendar=calendar, **request)) as file:
        rows = [row for table in file.batches() for row in table.to_pylist()]
    found = (
        (f"{r['ex_date']}", r["action"], Decimal(r["ratio"] or r["amount"]), r.get("symbol")) for r in rows
    )
    return sorted(found, key=lambda row: row[:2])


def alpha_vantage_json():
    days = {"2020-08-31": ("0.0000", "4.0"), "2020-08-07": ("0.8200", "1.0")}
    series = {
        day: dict.fromkeys(ALPHA_VANTAGE, "1") | {"7. dividend amount": paid, "8. split coefficient": split}
        for day, (paid, split) in days.items()
    }
    return json.dumps({"Meta Data": {"2. Symbol": "AAPL"}, "Time Series (Daily)": series})


@pytest.mark.parametrize(
    "text",
    [
        lines("date,open,high,low,close,volume,divCash,splitFactor", f"2020-08-07T00:00:00.000Z,{BAR},0.82,1.0", f"2020-08-10T00:00:00.000Z,{BAR},0.0,1.0", f"2020-08-31T00:00:00.000Z,{BAR},0.0,4.0"),
        lines("Date,Open,High,Low,Close,Volume,Ex-Dividend,Split Ratio", f"2020-08-31,{BAR},0.0,4.0", f"2020-08-07,{BAR},0.82,1.0"),
        lines("timestamp,open,high,low,close,volume,dividend_amount,split_coefficient", f"2020-08-31,{BAR},0.0000,4.0", f"2020-08-07,{BAR},0.8200,1.0"),
        alpha_vantage_json(),
        lines("date,open,high,low,close,volume,dividend,split", f"2020-08-07,{BAR},0.82,1", f"2020-08-31,{BAR},0,4"),
        lines("Date,Open,High,Low,Close,Volume,Dividends,Stock Splits", f"2020-08-07 00:00:00-04:00,{BAR},0.82,0.0", f"2020-08-31 00:00:00-04:00,{BAR},0.0,4.0"),
        lines("Datetime,Open,High,Low,Close,Volume,Dividends,Stock Splits", f"2020-08-07 13:30:00+00:00,{BAR},0.82,0", f"2020-08-07 14:30:00+00:00,{BAR},0,0", f"2020-08-31 13:30:00+00:00,{BAR},0,4"),
        lines("Price,Open,High,Low,Close,Volume,Dividends,Stock Splits", "Ticker" + ",AAPL" * 7, "Date,,,,,,,", f"2020-08-07,{BAR},0.82,0.0", f"2020-08-31,{BAR},0.0,4.0"),
    ],
    ids=["tiingo", "quandl", "alpha-vantage", "alpha-vantage-json", "zipline", "yfinance", "hourly", "wide"],
)  # fmt: skip
def test_beside_bars(save, text):
    assert [row[:3] for row in read(save(text))] == [DIVIDEND, SPLIT]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lines("symbol,ex_date,action,ratio,amount", "A,2020-08-07,dividend,,0.82", "A,2020-08-31,split,4,"), [DIVIDEND, SPLIT]),
        (lines("Ticker;Date;Type;Value", "A;07.08.2020;Cash Dividend;0,82", "A;31.08.2020;Stock Split;4-for-1"), [DIVIDEND, SPLIT]),
        (lines("symbol,date,action,amount", "A,2020-08-07,dividend,$0.82", "A,2020-08-31,split,4"), [DIVIDEND, SPLIT]),
        (lines("Date,Stock Splits", "2020-08-31,4:1"), [SPLIT]),
        (lines("date,action,ticker,name,value,contraticker,contraname", "2020-08-31,split,A,Apple,4.0,N/A,N/A", "2020-08-08,tickerchangeto,A,Apple,,B,Apple", "2020-08-07,dividend,A,Apple,0.82,N/A,N/A"), [DIVIDEND, SPLIT]),
        (json.dumps({"results": [{"execution_date": "2020-08-31", "id": "E3", "split_from": 1, "split_to": 4, "ticker": "A"}], "status": "OK"}), [SPLIT]),
        (lines("cash_amount,declaration_date,dividend_type,ex_dividend_date,pay_date,ticker", "0.5,2020-07-30,CD,2020-08-07,2020-08-13,A", "0.32,2020-07-30,SC,2020-08-07,2020-08-13,A"), [DIVIDEND]),
    ],
    ids=["plain", "german", "one-value", "yahoo", "sharadar", "polygon-splits", "polygon-with-a-special"],
)  # fmt: skip
def test_a_list_is_known_for_one(save, text, expected):
    assert [row[:3] for row in read(save(text), kind=None)] == expected


@pytest.mark.parametrize(
    ("second", "amounts"),
    [("usd,SC", ["0.82"]), ("USD,cd", ["0.41", "0.82"])],
    ids=["the same currency", "the same type, and so perhaps a repeat"],
)
def test_letter_case_does_not_tell_a_days_dividends_apart(save, second, amounts):
    header = "id,ticker,ex_dividend_date,cash_amount,currency,dividend_type"
    text = lines(header, "E1,A,2020-08-07,0.41,USD,CD", f"E2,A,2020-08-07,0.41,{second}")
    assert [row[2] for row in read(save(text), kind=None)] == list(map(Decimal, amounts))


@pytest.mark.parametrize(
    ("written", "currency"),
    [
        ("USD.", "USD"),
        ("ＵＳＤ", "USD"),
        ("ｕｓｄ．", "USD"),
        ("GBp.", "GBp"),
        ("ＧＢｐ", "GBp"),
        ("N/A", None),
    ],
)
def test_a_currency_is_the_same_with_a_period_or_in_full_width_letters(save, written, currency):
    rows = f"E1,A,2020-08-07,0.41,{currency or ''},CD", f"E2,A,2020-08-07,0.09,{written},SC"
    path = save(lines("id,ticker,ex_dividend_date,cash_amount,currency,dividend_type", *rows))
    found = [(Decimal(row["amount"]), row["currency"]) for row in records(path, kind="actions")]
    assert found == [(Decimal("0.5"), currency)]


def test_a_turnover_is_no_dividend(save):
    with pytest.raises(FileError, match="it holds candles, not actions"):
        read(save(lines("date,open,high,low,close,volume,amount", f"2020-08-07,{BAR},5")))


def test_leans_factors_are_dated_ahead_rounded_back_and_given_the_ticker_of_the_day(save):
    save(lines("19980102,old,Q", "20200814,old,Q", "20501231,new,Q"), "map_files/new.csv")
    factors = ("19980102,0.9982002,0.25,1", "20200806,0.9982002,0.25,455.61", "20200828,1,0.25,499.23")
    path = save(lines(*factors, "20501231,1,1,0"), "factor_files/new.csv")
    assert read(path, kind=None) == [(*DIVIDEND, "OLD"), (*SPLIT, "NEW")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("AAPL,2020-08-31,split,0,", "line 3, column ratio: '0' is not above zero"),
        ("AAPL,2020-08-31,split,0:1,", "line 3, column ratio: '0:1' is not above zero"),
        ("AAPL,2020-08-31,split,,", "line 3, column ratio: the cell is empty"),
        ("AAPL,2020-08-31,split,four,", "line 3, column ratio: 'four' is not a number"),
        ("AAPL,2020-08-31,dividend,,-1", "line 3, column amount: '-1' is below zero"),
        (
            "AAPL,2020-08-31,merger,,3",
            "line 3, column action: 'merger' is none of split, dividend, spinoff, delisting",
        ),
        (
            "AAPL,2020-09-07,split,4,",
            "line 3, column ex_date: '2020-09-07' is a day on which XNYS was closed",
        ),
        ("APPL,2020-08-31,split,4,", "line 3, column symbol: 'APPL' is not a symbol .* Did you mean 'AAPL'"),
    ],
)
def test_a_bad_row_is_named(save, row, message):
    path = save(lines("symbol,ex_date,action,ratio,amount", "AAPL,2020-08-07,dividend,,0.82", row))
    with pytest.raises(FileError, match=f"data.csv, {message}"):
        read(path, known_symbols=frozenset(["AAPL"]))


def test_only_yfinance_writes_zero_for_no_split(save):
    with pytest.raises(FileError, match=r"line 2, column splitFactor: '0\.0' is not above zero"):
        read(save(lines("date,open,high,low,close,volume,divCash,splitFactor", f"2020-08-07,{BAR},0,0.0")))


@pytest.mark.parametrize(("row", "name"), [("A,2020-06-01,,other", "A"), ("B,2020-06-01,,acme", "acme")])
def test_neither_a_symbol_nor_an_instrument_is_listed_twice_at_once(save, row, name):
    path = save(lines("symbol,from,to,instrument", "A,2020-01-01,2020-06-01,acme", row))
    with pytest.raises(FileError, match=f"line 3: this listing of {name} overlaps the one on line 2"):
        read_listings(path)
