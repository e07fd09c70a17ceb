import re
import subprocess
import sys
from contextlib import closing

import pyarrow as pa
import pytest

from resources.core.errors import SettingsError
from resources.core.intervals import Span
from resources.core.times import HOUR
from resources.project.settings_file import parse_settings
from resources.providers.base import Answer, Instrument, Provider
from resources.providers.conformance import ConformanceError, check_conformance, check_rules
from resources.providers.registry import open_provider
from resources.store.ledger import now_ns
from tests.manual import blocks, page
from tests.project import ns
from tests.resources.providers.fake_binance import bars, trade
from tests.resources.providers.fake_vendors import stock_bar
from tests.resources.providers.server import FakeVendor, Number, Reply, ms
from tests.resources.providers.stored import count, gaps, load


def examples(text, language):
    return [block.code for block in blocks(text, language)]


def assert_conforms(project):
    feed = project.settings.feed("f")
    with closing(open_provider(project.settings, project.database, feed, now_ns)) as provider:
        found = list(check_rules(provider, feed.symbols[0]))
    assert (len(found), [result for result in found if result.problem]) == (11, [])


@pytest.mark.parametrize("kind", ["candles", "trades"])
@pytest.mark.parametrize("provider", ["binance", "ccxt_binance"])
def test_binance_conforms_directly_and_through_ccxt(project, request, provider, kind):
    fake = request.getfixturevalue(provider)
    fake.feed(kind=kind)
    fake.bars, fake.page_cap = bars("2023-12-31", "2024-01-03"), 300
    fake.trades = [trade(number, ms("2023-12-31T23:00") + number // 3 * 600_000) for number in range(500)]
    assert_conforms(project)


def test_alpaca_conforms(project, alpaca):
    alpaca.feed()
    alpaca.rows["1Min"]["AAA"], alpaca.page_cap = [stock_bar(f"2024-01-02T15:0{n}:00Z") for n in range(9)], 2
    assert_conforms(project)


def test_tardis_conforms(project, tardis):
    tardis.feed()
    tardis.publish_trades(
        "2024-01-01", *((n, f"2024-01-01T12:0{n}", f"2024-01-01T12:0{n}") for n in range(9))
    )
    assert_conforms(project)


class Sound(Provider):
    def rows(self, symbol, span):
        hours = range(-(-span.start // HOUR) * HOUR, span.end, HOUR)
        return [{"executed_at": at, "price": "1.5", "size": "2", "trade_id": at // HOUR} for at in hours]

    def fetch(self, symbol, span):
        yield Answer(span, [pa.Table.from_pylist(self.rows(symbol, span))], complete=True, dense_ids=True)


def with_rows(change):
    return {"rows": lambda self, symbol, span: change(Sound.rows(self, symbol, span), symbol)}


@pytest.mark.parametrize(
    ("flaw", "rule"),
    [
        (with_rows(lambda rows, _: [row | {"price": 1.5} for row in rows]), "no price or size is a float"),
        (with_rows(lambda rows, _: [row | {"prize": "1"} for row in rows]), "the right columns"),
        (with_rows(lambda rows, _: rows[1:]), "two halves make the whole"),
        (with_rows(lambda rows, _: [row | {"size": len(rows)} for row in rows]), "asking again"),
        (with_rows(lambda rows, _: rows[:3] + rows[5:]), "dense ids are dense"),
        (with_rows(lambda rows, symbol: rows * (symbol == "AAA")), "an unknown symbol"),
        (with_rows(lambda rows, _: []), "there is data"),
        ({"fetch": lambda self, symbol, span: [*Sound.fetch(self, symbol, span), Answer(span)]}, "in order"),
        ({"instrument": lambda self, symbol: Instrument({"tick_size": 0.1})}, "attributes are text"),
        ({"instrument": lambda self, symbol: Instrument(listed_from=ns("2024-06-01"))}, "within the listing"),
    ],
)
def test_each_flaw_breaks_its_rule(flaw, rule):
    settings = {"kind": "trades", "symbols": ["AAA"], "start": "2024-01-01", "end": "2024-01-01"}
    check_conformance(Sound, **settings)
    with pytest.raises(ConformanceError, match=rule):
        check_conformance(type("Flawed", (Sound,), flaw), **settings)


class FakeDesk(FakeVendor):
    def reply(self, request):
        if request.path != "/bars":
            return Reply({"tick": Number("0.01")}) if request.path == "/symbols/AAA" else Reply(b"", 404)
        asked = Span(int(request.query["start"]), int(request.query["end"]))
        values = dict.fromkeys(("open", "high", "low", "close", "volume"), Number("1.10"))
        hours = range(ns("2024-01-01"), ns("2024-01-03"), HOUR)
        return Reply([{"open_time": at} | values for at in hours if asked.start <= at < asked.end])


def test_the_provider_in_the_docs_conforms_and_loads(project):
    with closing(FakeDesk()) as desk:
        text = page("own-provider").partition("## A stream")[0].replace("http://127.0.0.1:8080", desk.url)
        (provider, check), [settings] = examples(text, "python"), examples(text, "toml")
        project.write("desk.py", provider)
        project.configure(settings.replace("desk_1m", "f"))
        load(project)
        assert (count(project), gaps(project)) == (48, [])
        exec(check, {})
        assert project.run("check-provider", "f", "--day", "2024-01-02").stdout.count("ok    ") == 11
        desk.fail("/bars", Reply([]))
        assert "FAIL  there is data" in project.run("check-provider", "f", expect=1).stdout


def test_the_feeds_in_the_docs_are_read_without_the_heavy_libraries(tmp_path):
    feeds = "\n".join(examples(page("providers"), "toml"))
    (tmp_path / "marketdata.toml").write_text(re.sub("calendar = .*", "", feeds))
    program = (
        "import sys, pathlib; from resources.project.settings_file import load_settings;"
        "print(len(load_settings(pathlib.Path('marketdata.toml')).feeds),"
        "sorted({'ccxt', 'httpx', 'pandas', 'pyarrow', 'yfinance'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "7 []\n"


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ('provider = "binance"', "market: binance needs it"),
        ('provider = "binance"\nmarket = "usdm"\ntimeframe = "1s"', "not 1s"),
        ('provider = "binance"\nsymbols = ["btc/usdt"]', "as 'BTCUSDT'"),
        ('provider = "binance"\nkind = "quotes"', "only as a stream. Add live = true"),
        ('provider = "ccxt"\nvenue = "krakn"', "Did you mean 'kraken'"),
        ('provider = "alpaca"\ntimeframe = "90m"', "not 90m"),
        ('provider = "alpaca"\nsymbols = ["AAPL,MSFT"]', "not one US stock"),
        ('provider = "tardis"', "its id at Tardis"),
        ('provider = "tardis"\nbase_url = "localhost:8080"', "its scheme and host"),
        ('provider = "tardis"\nbase_url = "http://me:hunter2@localhost"', "no user, password or query"),
    ],
)
def test_wrong_settings_are_named(tmp_path, lines, problem):
    kind = "" if "kind" in lines else 'kind = "candles"'
    with pytest.raises(SettingsError, match=problem) as refusal:
        parse_settings(f"[feeds.f]\nstart = 2024-01-01\n{kind}\n{lines}", tmp_path / "marketdata.toml")
    assert "hunter2" not in str(refusal.value)
