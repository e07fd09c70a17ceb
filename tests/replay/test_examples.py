"""Each example, against the same figures from SQL over the stored rows."""

import csv
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from marketdata_assets.api import connect
from tests.project import Project
from tests.replay.market import DAY, simulate

EXAMPLES = Path(__file__).parents[2] / "examples"
# It pins an older pandas, so `make test` installs it apart, and the other tests keep the one that users get.
NAUTILUS = Path(sys.prefix, "nautilus")


@pytest.fixture(scope="module")
def demo(tmp_path_factory, new_database):
    project = Project(tmp_path_factory.mktemp("examples"), new_database())
    simulate(project, DAY["start"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARKETDATA_DATABASE_URL", project.database.url())
        project.plan = connect(project.file).plan(project.settings.feeds, **DAY).path
        project.ticks = connect(project.file).plan(["sim_btc_trades", "sim_btc_quotes"], **DAY).path
    return project


def run(demo, example, *arguments, **environment):
    command = [sys.executable, EXAMPLES / example, *arguments]
    done = subprocess.run(command, env=demo.environment(**environment), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def fields(printed):
    return dict(pair.split("=") for pair in printed.split())


def test_nautilus_takes_its_instrument_from_the_export_and_trades_at_the_plans_prices(demo):
    if not NAUTILUS.exists():
        pytest.skip(f"NautilusTrader is not in {NAUTILUS}, where `make test` installs it")
    result = fields(run(demo, "nautilus_backtest.py", demo.ticks, PYTHONPATH=str(NAUTILUS)))
    quotes = demo.sql("SELECT bid, ask FROM ods.quotes ORDER BY time_ns")
    assert [result[name] for name in ("instrument", "tick", "lot")] == ["SIM-BTC.SIMULATED", "0.01", "0.001"]
    assert (int(result["trades"]), int(result["quotes"])) == (
        demo.value("SELECT count(*) FROM ods.trades"),
        len(quotes),
    )
    last = demo.value(
        "SELECT price FROM ods.trades ORDER BY time_ns DESC LIMIT 1"
    )  # it follows the last quote
    assert (Decimal(result["bought"]), Decimal(result["sold"])) == (quotes[0][1], last)


def test_the_vectorised_backtest(demo):
    result = fields(run(demo, "pandas_backtest.py", demo.plan, "sim_btc_1m"))
    closes = [
        close
        for (close,) in demo.sql(
            "SELECT close FROM ods.candles WHERE mod(time_ns / 60000000000, 5) = 4 ORDER BY time_ns"
        )
    ]
    held = [n for n in range(12, len(closes)) if sum(closes[n - 3 : n]) * 4 > sum(closes[n - 12 : n])]
    assert (int(result["bars_held"]), Decimal(result["profit"])) == (
        len(held),
        sum(closes[n] - closes[n - 1] for n in held),
    )
    assert 0 < len(held) < len(closes)


def test_polars(demo):
    _, *rows = csv.reader(run(demo, "polars_flow.py", "sim_btc_trades").splitlines())
    assert [tuple(map(Decimal, row[2:])) for row in rows] == demo.sql(
        """SELECT sum(size) FILTER (WHERE side = 'buy'), sum(size) FILTER (WHERE side = 'sell')
        FROM ods.trades GROUP BY date_trunc('hour', executed_at) ORDER BY min(executed_at)"""
    )


def test_duckdb(demo):
    result = fields(run(demo, "duckdb_slippage.py", demo.plan))
    assert [(Decimal(result["turnover"]), Decimal(result["cost"]))] == demo.sql(
        """SELECT sum(price * size), sum(abs(price - (bid + ask) / 2) * size) FROM ods.trades, LATERAL (
            SELECT bid, ask FROM ods.quotes WHERE quotes.time_ns < trades.time_ns ORDER BY time_ns DESC LIMIT 1) AS quote"""
    )
