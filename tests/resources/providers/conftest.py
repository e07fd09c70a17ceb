import pytest
import tomlkit

from resources.providers.http import client
from tests.resources.providers.fake_binance import FakeBinance
from tests.resources.providers.fake_futures import FakeFutures, FakePerpetuals
from tests.resources.providers.fake_vendors import (
    ALPACA_KEYS,
    TARDIS_KEY,
    FakeAlpaca,
    FakeBlofin,
    FakeCoinbase,
    FakeCoinbaseTrades,
    FakeKraken,
    FakeMercado,
    FakeTardis,
)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    monkeypatch.setattr("resources.providers.ccxt.client._BURST", 600)  # some allow one request a second


def serving(vendor, project, bars="1m", **usual):
    """Gives the fake a `feed(**settings)`, which writes the feed `f` with the fake as its base_url."""

    def feed(**settings):
        table = {"kind": "candles", "start": "2024-01-01", "end": "2024-01-01", **usual, **settings}
        if table["kind"] == "candles":
            table.setdefault("timeframe", bars)
        table = {key: value for key, value in table.items() if value is not None} | {"base_url": vendor.url}
        project.configure(tomlkit.dumps({"feeds": {"f": table}, "storage": {"min_free": "1MB"}}))

    vendor.feed = feed
    yield vendor
    vendor.close()


@pytest.fixture
def binance(project):
    yield from serving(FakeBinance(), project, provider="binance", market="spot", symbols=["BTCUSDT"])


@pytest.fixture
def futures(project):
    usual = {"provider": "binance", "market": "usdm", "symbols": ["AUSDT"]}
    yield from serving(FakeFutures(), project, bars="1h", **usual)


@pytest.fixture
def ccxt_binance(project):
    yield from serving(FakeBinance(), project, provider="ccxt", venue="binance", symbols=["BTC/USDT"])


@pytest.fixture
def perpetuals(project):
    yield from serving(FakePerpetuals(), project, provider="ccxt", symbols=["A/USDT:USDT"])


@pytest.fixture
def kraken(project):
    yield from serving(FakeKraken(), project, provider="ccxt", venue="kraken", symbols=["BTC/USD"])


@pytest.fixture
def coinbase(project):
    yield from serving(
        FakeCoinbase(), project, provider="ccxt", venue="coinbaseexchange", symbols=["BTC/USD"]
    )


@pytest.fixture
def coinbase_trades(project):
    usual = {"provider": "ccxt", "venue": "coinbase", "kind": "trades", "symbols": ["BTC/USD"]}
    yield from serving(FakeCoinbaseTrades(), project, **usual)


@pytest.fixture
def blofin(project):
    yield from serving(FakeBlofin(), project, provider="ccxt", venue="blofin", symbols=["BTC/USDT:USDT"])


@pytest.fixture
def mercado(project):
    usual = {"provider": "ccxt", "venue": "mercado", "kind": "trades", "symbols": ["BTC/BRL"]}
    yield from serving(FakeMercado(), project, **usual)


@pytest.fixture
def alpaca(project, monkeypatch):
    for name, value in ALPACA_KEYS.items():
        monkeypatch.setenv(name, value)
    days = {"start": "2024-01-02", "end": "2024-01-02"}
    yield from serving(FakeAlpaca(), project, provider="alpaca", calendar="XNYS", symbols=["AAA"], **days)


@pytest.fixture
def tardis(project, monkeypatch):
    monkeypatch.setenv("TARDIS_API_KEY", TARDIS_KEY)
    usual = {"provider": "tardis", "venue": "binance-futures", "kind": "trades", "symbols": ["BTCUSDT"]}
    yield from serving(FakeTardis(), project, **usual)
