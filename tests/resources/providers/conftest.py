import pytest
import tomlkit

from resources.providers.http import client
from tests.resources.providers.fake_binance import FakeBinance
from tests.resources.providers.fake_futures import FakeFutures, FakePerpetuals
from tests.resources.providers.fake_shares import MASSIVE_KEY, TIINGO_KEY, FakeMassive, FakeTiingo, FakeYahoo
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
        feeds = {"f": table}
        if name := table.get("actions"):
            feeds[name] = {"kind": "actions", "provider": table["provider"], "base_url": vendor.url}
        project.configure(tomlkit.dumps({"feeds": feeds, "storage": {"min_free": "1MB"}}))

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


SHARES = {"calendar": "XNYS", "symbols": ["AAA"], "start": "2024-01-02", "end": "2024-01-31"}


@pytest.fixture
def yahoo(project, yfinance_on_loopback):
    yield from serving(FakeYahoo(), project, bars="1d", provider="yahoo", **SHARES)


@pytest.fixture
def tiingo(project, monkeypatch):
    monkeypatch.setenv("TIINGO_API_KEY", TIINGO_KEY)
    yield from serving(FakeTiingo(), project, bars="1d", provider="tiingo", **SHARES)


@pytest.fixture
def massive(project, monkeypatch):
    monkeypatch.setenv("MASSIVE_API_KEY", MASSIVE_KEY)
    monkeypatch.setattr("resources.providers.massive.rest._FREE_PLAN_PAUSE", 0.01)
    yield from serving(FakeMassive(), project, bars="1d", provider="massive", **SHARES)


@pytest.fixture
def replies(samples):
    """Reads a vendor's real reply."""
    if not (folder := samples.with_name("more-samples") / "replies").exists():
        pytest.skip(f"the vendors' real replies are not in {folder}")
    return lambda name: (folder / name).read_bytes()
