"""Prices and sizes are numbers in every Parquet file and Arrow stream, and lose no digit."""

from decimal import Context, Decimal, localcontext

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marketdata_assets.api import TooManyDigitsError, UsageError, connect
from marketdata_assets.cli.history import history
from resources.records.decimals import Scales, distinct_texts, in_schema, joined, plain_text
from resources.records.tables import floats
from resources.records.units import nearest_floats
from tests.builders import feed
from tests.replay.market import bar, trade

NUMBERS = st.lists(
    st.none() | st.from_regex(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,19}0{0,30})?", fullmatch=True),
    min_size=1,
    max_size=6,
)


@given(NUMBERS)
def test_any_number_comes_back_from_the_least_scale_that_holds_it(texts):
    table, scales = pa.table({"price": pa.array(["0", *texts], pa.string())}), Scales("")
    scales.add(table)
    column = in_schema(table, scales.schema(table.schema))["price"].combine_chunks()[1:]
    with localcontext(prec=100):
        values = [text and Decimal(text).normalize() + 0 for text in texts]
    assert column.to_pylist() == values
    assert column.type.scale == max(0, *(-value.as_tuple().exponent if value else 0 for value in values))
    spelled = [None if value is None else f"{value:f}" for value in values]
    assert plain_text(column).to_pylist() == distinct_texts(column).to_pylist() == spelled
    assert [None if x != x else x for x in nearest_floats(column)] == [text and float(text) for text in texts]


@given(NUMBERS, NUMBERS, st.sampled_from([pa.string(), pa.decimal128(38, 19)]))
def test_numbers_as_text_or_as_decimals_join_without_loss_and_get_the_same_scale(first, second, given_as):
    def scanned(texts, type):
        values = [
            text and (text if type == pa.string() else Decimal(text).normalize(Context(100)))
            for text in texts
        ]
        return pa.table({"price": pa.array(values, type)})

    tables, scales, of_text = (
        [scanned(first, pa.decimal128(38, 19)), scanned(second, given_as)],
        Scales(""),
        Scales(""),
    )
    for table in tables:
        scales.add(table)
    of_text.add(text := scanned(first + second, pa.string()))
    assert (schema := scales.schema(text.schema)) == of_text.schema(text.schema)
    assert in_schema(joined(tables), schema)["price"].to_pylist() == [
        x and Decimal(x) for x in first + second
    ]


@pytest.mark.parametrize("type", [pa.string(), pa.decimal128(19, 2), pa.decimal256(76, 30)])
@pytest.mark.parametrize("texts", [[], [None], ["0.07", None, "-1187.15"]])
def test_decimals_in_any_form_give_the_same_floats(type, texts):
    numbers = pa.array(texts, pa.string()).cast(type)
    chunks = pa.chunked_array([numbers[at : at + 1] for at in range(len(texts))], type)
    for column in (numbers, chunks, numbers.dictionary_encode()):
        assert [None if x != x else x for x in floats(column)] == [text and float(text) for text in texts]


@given(st.integers(-(2**53), 2**53), st.integers(0, 22))
def test_a_decimal_becomes_the_nearest_float(units, scale):
    number = Decimal(units).scaleb(-scale)
    assert nearest_floats(pa.array([number], pa.decimal128(38, scale))).tolist() == [float(number)]


@pytest.mark.filterwarnings("ignore:f has 1 gap")  # the file ends early in its day
def test_duckdb_polars_and_pandas_give_the_true_figures_of_real_trades(project, samples, tmp_path):
    file = samples / "tardis-trades" / "trades.csv"
    project.configure(feed(kind="trades", path=str(file), symbols=None, start="2020-02-22", end="2020-02-22"))
    project.load("f")
    given = pd.read_csv(file, dtype=str)
    prices, sizes = (given[name].map(Decimal) for name in ("price", "amount"))
    true = max(sizes), sum(sizes), sum(prices * sizes)
    history("f", out=tmp_path / "out.parquet")
    plan = connect().plan("f", "2020-02-22", "2020-02-23", allow_gaps=True)
    assert plan.manifest["events"]["scales"] == {"price": 2, "size": 3}
    query = "SELECT max(size), sum(size), sum(price * size) FROM "
    for path in (f"{plan.path}/events.parquet", str(tmp_path / "out.parquet")):
        assert duckdb.execute(query + "read_parquet(?)", [path]).fetchall() == [true]
        rows = pd.read_parquet(path)
        assert (rows["size"].max(), rows["size"].sum(), (rows["price"] * rows["size"]).sum()) == true
        rows = pl.read_parquet(path)
        assert (rows["size"].max(), rows["size"].sum()) == true[:2]
        # Polars itself rounds each product to the larger of the two scales.
        assert (rows["price"] * rows["size"]).sum() == sum(
            value.quantize(Decimal("0.001")) for value in prices * sizes
        )
    assert duckdb.from_arrow(connect().arrow("f")).query("trades", query + "trades").fetchall() == [true]
    assert pl.DataFrame(connect().arrow("f"))["size"].sum() == true[1]
    assert pl.DataFrame(connect().arrow("f", floats=True))["size"].max() == float(true[0])


def test_a_column_has_one_scale_though_its_finest_number_comes_last(market, small_blocks, tmp_path):
    prices = [*["100.500"] * 20, "100.5625"]
    market.add("trades", "trades", [trade(f"10:00:{n:02}", n, price) for n, price in enumerate(prices)])
    history("trades", out=tmp_path / "exact.parquet")
    history("trades", out=tmp_path / "floats.parquet", floats=True)
    for path in (tmp_path / "exact.parquet", f"{market.plan().path}/events.parquet"):
        table = pyarrow.parquet.read_table(path)
        assert (table["price"].type, table["size"].type) == (pa.decimal128(19, 4), pa.decimal128(19, 0))
        assert table["price"].to_pylist() == list(map(Decimal, prices))
    assert pyarrow.parquet.read_table(tmp_path / "floats.parquet")["price"].to_pylist() == list(
        map(float, prices)
    )
    # DuckDB has room for both scales where two files, or two columns, meet.
    history("trades", end="2024-01-02T10:00:01Z", out=tmp_path / "coarse.parquet")
    query = "SELECT max(price), max(greatest(size, price)) FROM read_parquet(?, union_by_name = true)"
    files = [str(tmp_path / name) for name in ("coarse.parquet", "exact.parquet")]
    assert duckdb.execute(query, [files]).fetchall() == [(Decimal("100.5625"),) * 2]
    with pytest.raises(UsageError, match="--floats is for"):
        history("trades", floats=True)


def test_a_number_that_decimal_cannot_hold_is_refused_and_never_rounded(market, tmp_path):
    fine = "0." + "0" * 30 + "1"
    market.add(
        "trades", "trades", [trade("10:00:00", 1, size=10**7), trade("10:00:01", 2, size=fine, symbol="B")]
    )
    out = tmp_path / "out" / "trades.parquet"
    out.parent.mkdir()
    for write in (market.plan, lambda: history("trades", out=out), lambda: market.store.arrow("trades")):
        with pytest.raises(
            TooManyDigitsError,
            match=f"size of B on 2024-01-02 is {fine}.* 8 digits before the point and 31 after",
        ):
            write()
    assert (market.plan_files(), list(out.parent.iterdir())) == ([], [])
    assert [event.size for event in market.plan(symbols="B").events()] == [Decimal(fine)]
    assert market.store.frame("trades", timeframe="1d", exact=True)["volume"].tolist() == [
        10**7,
        Decimal(fine),
    ]


def test_the_manifest_has_each_instrument_as_its_provider_described_it(market):
    market.add("bars", "candles", [bar("10:00:00")])
    market.add("sim", "trades", [], provider='"simulated"', path="", symbols='["SIM-BTC"]')
    unknown = dict.fromkeys(("tick_size", "lot_size", "base_currency", "quote_currency"))
    assert market.plan().manifest["instruments"] == [
        {"feed": "bars", "venue": "bars", "symbol": "A", **unknown},
        {
            "feed": "sim",
            "venue": "test",
            "symbol": "SIM-BTC",
            "tick_size": "0.01",
            "lot_size": "0.001",
            "base_currency": "BTC",
            "quote_currency": "USD",
        },
    ]
