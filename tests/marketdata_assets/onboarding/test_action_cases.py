"""Actions as vendors give them, from `add` alone to a total return or an alarm."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from marketdata_assets.api import Delisting, Spinoff, UsageError, connect
from tests import equities
from tests.marketdata_assets.onboarding.test_more_samples import more
from tests.pipeline import feed_state
from tests.small_files import put

__all__ = ["more"]
pytestmark = [
    pytest.mark.xdist_group("calendars"),
    pytest.mark.filterwarnings("ignore::marketdata_assets.api.IncompleteDataWarning"),
]
DAYS = [f"{at:%F}" for at in pd.bdate_range("2024-01-02", "2024-02-16") if f"{at:%F}" != "2024-01-15"]
EX_DATE, POLYGON = "2024-02-01", "id,ticker,cash_amount,currency,dividend_type,ex_dividend_date,pay_date"


def steps(project, name="bars.csv", days=DAYS, **closes):
    """Each symbol's close before the ex-date, and from it on."""
    rows = ((s, at, pair[at >= EX_DATE]) for s, pair in closes.items() for at in days)
    lines = (f"{s},{at},{c},{c},{c},{c},7" for s, at, c in rows if c is not None)
    put(project, name, "symbol,date,open,high,low,close,volume", *lines)


@pytest.fixture
def added(project, run, monkeypatch):
    """`add` and a load. Gives the store."""
    monkeypatch.chdir(project.folder)

    def both(arguments):
        both.printed = run(f"add {arguments} --name f --calendar XNYS").out
        assert [project.load(name).failures for name in ("f_actions", "f")] == [[], []]
        return connect(project.file)

    return both


def alarms(project):
    owed = (gap for name in ("f", "f_actions") for gap in feed_state(project, name).owed)
    return sorted({(gap.symbol, f"{gap.span.start_time:%F}") for gap in owed})


def total_return(source, at, **options):
    return source.frame("f", wide="close", adjust="total_return", **options).loc[at].round(6).to_dict()


def test_a_split_that_is_upside_down_or_of_another_size_is_suspect(project, added):
    wrong = {
        "INVF": (100, 50, 0.5),
        "INVR": (2, 20, 10),
        "WRNG": (0.5, 10, 0.083333),
        "INVS": (125, 100, 0.8),
    }
    right = {"GOOD": (100, 50, 2), "THRD": (3, 9, "1:3"), "STOCK": (105, 100, 1.05)}
    steps(project, **wrong | right)
    rows = (f"{symbol},{EX_DATE},split,{ratio}" for symbol, (*_, ratio) in (wrong | right).items())
    put(project, "actions.csv", "symbol,ex_date,action,ratio", *rows)
    added("bars.csv actions.csv --set prices=raw")
    assert alarms(project) == [(symbol, EX_DATE) for symbol in sorted(wrong)]


def test_a_dividend_in_another_currency_is_never_taken_for_dollars(project, added):
    steps(project, CADA=(40, 39.63), YENB=(1200, 1199), USDC=(40, 39.63))
    rows = [("CADA", "0.50", "CAD"), ("CADA", "0.37", "USD"), ("YENB", "30", "JPY"), ("USDC", "0.37", "usd")]
    lines = (f"E{n},{s},{cash},{unit},CD,{EX_DATE},2024-02-20" for n, (s, cash, unit) in enumerate(rows))
    put(project, "dividends.csv", POLYGON, *lines)
    stored = added("bars.csv dividends.csv --set prices=raw").frame("f_actions").set_index("symbol")
    assert alarms(project) == [("CADA", EX_DATE), ("YENB", EX_DATE)]
    assert stored.loc["CADA", "amount"] == 0.37
    assert (stored.loc["YENB", "currency"], f"{stored.loc['YENB', 'pay_date']:%F}") == ("JPY", "2024-02-20")
    project.configure(project.file.read_text().replace('prices = "raw"', 'prices = "raw"\ncurrency = "JPY"'))
    project.load("f")
    assert alarms(project) == [("CADA", EX_DATE), ("USDC", EX_DATE)]


def test_equal_dividends_of_one_day_and_type_may_be_a_repeat(project, added, run):
    steps(project, TWICE=(40, 39.5), BOTH=(40, 39))
    rows = [("TWICE", "CD"), ("TWICE", "CD"), ("BOTH", "CD"), ("BOTH", "SC")]
    lines = (f"E{n},{symbol},0.5,USD,{kind},{EX_DATE}," for n, (symbol, kind) in enumerate(rows))
    put(project, "dividends.csv", POLYGON, *lines)
    store = added("bars.csv dividends.csv --set prices=raw")
    assert alarms(project) == [("TWICE", EX_DATE)]
    run("gaps accept f_actions --reason disputed --note 'both were paid'")
    assert (alarms(project), list(store.frame("f_actions")["amount"])) == ([], [1, 1])


def test_adjusted_prices_end_with_what_a_delisting_paid(project, added):
    steps(project, DEAD=(8, None), PAYS=(40, 40))
    rows = [f"PAYS,{EX_DATE},dividend,0.5", f"DEAD,{EX_DATE},delisting,2"]
    put(project, "actions.csv", "symbol,ex_date,action,amount", rows[0])
    store = added("bars.csv actions.csv --set prices=adjusted")
    for count, feeds, last in ((1, ["f"], 8), (2, ["f", "f_actions"], 2)):
        put(project, "actions.csv", "symbol,ex_date,action,amount", *rows[:count])
        project.load("f_actions")
        plan = store.plan("f", DAYS[0], DAYS[-1], allow_gaps=True)
        assert list(plan.manifest["feeds"]) == feeds
        for source in (store, plan):
            closes = source.frame("f", wide="close", adjust="total_return")
            assert (closes["DEAD"].dropna().iloc[-1], set(closes["PAYS"])) == (last, {40})


def test_dividends_as_paid_are_put_on_the_basis_of_split_adjusted_prices(project, added):
    steps(project, BASE=(100, 99.8))
    put(project, "dividends.csv", POLYGON, f"E1,BASE,0.80,USD,CD,{EX_DATE},")
    put(project, "splits.csv", "id,ticker,execution_date,split_from,split_to", "S1,BASE,2024-02-14,1,4")
    store = added("bars.csv dividends.csv splits.csv --set prices=split_adjusted")
    before_the_split = store.plan("f", "2024-01-02", "2024-02-05")
    assert [total_return(each, "2024-01-31") for each in (store, before_the_split)] == [{"BASE": 99.8}] * 2
    assert [each.amount for each in before_the_split.events() if each.kind == "action"] == [Decimal("0.2")]
    assert alarms(project) == []


@pytest.mark.parametrize(
    ("first", "later", "basis"), [(0.8, 0.21, "raw"), (0.2, 0.21, "split_adjusted"), (0.8, 0, "")]
)
def test_a_plain_lists_basis_shows_in_its_dividends_around_a_split_or_is_asked_for(
    project, run, monkeypatch, first, later, basis
):
    monkeypatch.chdir(project.folder)
    steps(project, A=(100, 99.8))
    rows = [f"A,{EX_DATE},dividend,,{first}", "A,2024-02-07,split,4,", f"A,2024-02-14,dividend,,{later}"]
    put(project, "actions.csv", "symbol,ex_date,action,ratio,amount", *rows)
    done = run("add bars.csv actions.csv --calendar XNYS --set prices=split_adjusted", 0 if basis else 2)
    assert f'dividends = "{basis}"' in done.out or "--set dividends=raw" in done.err


def test_a_spin_off_loses_nothing_and_the_other_rows_are_named(project, added):
    days = ((s, at, c) for at in DAYS for s, c in (("PRNT", 70 if at >= EX_DATE else 100), ("KIDD", 60)))
    lines = (f"{s},{at},{c},{c},{c},{c},7,{min(c, 70)},{c}" for s, at, c in days)
    put(project, "SEP.csv", "ticker,date,open,high,low,close,volume,closeadj,closeunadj", *lines)
    rows = ["spinoff,PRNT,P,0.5,KIDD", "spinoffdividend,PRNT,P,30,KIDD", "spunofffrom,KIDD,K,0.5,PRNT"]
    lines = (f"{EX_DATE},{row}" for row in [*rows, "listed,KIDD,K,,"])
    put(project, "ACTIONS.csv", "date,action,ticker,name,value,contraticker", *lines)
    store = added("SEP.csv ACTIONS.csv")
    assert "but listed, spinoff, spunofffrom" in added.printed
    assert (total_return(store, "2024-01-31"), alarms(project)) == ({"KIDD": 60, "PRNT": 70}, [])
    [event] = (each for each in store.plan("f", EX_DATE, "2024-02-02").events() if each.kind == "action")
    assert (type(event), event.amount) == (Spinoff, 30)


def test_a_share_that_is_held_to_its_end_pays_what_the_delisting_says(project, added):
    steps(project, BUST=(20, None), BOUGHT=(40, None), LEFT=(30, None), LIVE=(10, 10))
    rows = [
        "BUST,2024-02-06,delisting,0",
        "BOUGHT,2024-01-31,cash merger,42.5",
        "LEFT,2024-02-01,delisting,1",
    ]
    put(project, "actions.csv", "symbol,ex_date,action,amount", *rows)
    members = ["BUST,,2024-01-31", "BOUGHT,,2024-01-31", "LEFT,,2024-01-10", "LIVE,,"]
    put(project, "members.csv", "symbol,from,to", *members)
    project.configure('[universes.u]\npath = "members.csv"\n')
    store = added("bars.csv actions.csv --set prices=raw --set listed=data")
    assert alarms(project) == []
    for universe, paid in ((None, {"LEFT": ("02-01", 1)}), ("u", {"LEFT": ("01-10", 30)})):
        plan = store.plan("f", DAYS[0], DAYS[-1], universe=universe)
        for source in (store, plan):
            wide = source.frame(
                "f", DAYS[0], DAYS[-1], wide="close", adjust="total_return", universe=universe
            )
            lasts = {
                name: (f"{(at := wide[name].last_valid_index()):%m-%d}", wide[name][at]) for name in wide
            }
            assert lasts == {"BUST": ("02-06", 0), "BOUGHT": ("02-01", 42.5), "LIVE": ("02-15", 10)} | paid
        ends = {each.symbol for each in plan.events() if isinstance(each, Delisting)}
        assert ends == {"BUST", "BOUGHT"} | ({"LEFT"} if universe is None else set())
    assert store.frame("f", symbols="BUST", adjust="splits")["close"].min() == 20
    assert (
        store.frame("f", symbols="BUST", timeframe="1d", adjust="total_return", exact=True)["low"].min() == 0
    )


def test_a_split_at_midday_takes_effect_then(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    hours = pd.date_range("2024-03-02", "2024-03-05 23:00", freq="h").strftime("%FT%TZ")
    closes = (300 + at % 3 if hour < "2024-03-04T16" else 3 + at % 3 / 100 for at, hour in enumerate(hours))
    lines = (f"REDUSDT,{hour},{c},{c},{c},{c},7" for hour, c in zip(hours, closes, strict=True))
    put(project, "a/bars.csv", "symbol,time,open,high,low,close,volume", *lines)
    put(project, "a/actions.csv", "symbol,ex_date,action,ratio", "REDUSDT,2024-03-04T16:00:00Z,split,100")
    run("add a --name f --set prices=raw")
    assert [project.load(name).failures for name in ("f_actions", "f")] == [[], []]
    store = connect(project.file)
    plan = store.plan("f", "2024-03-02", "2024-03-06")
    assert [f"{e.replay_at:%dT%H}" for e in plan.events() if e.kind == "action"] == ["04T16"]
    for source in (store, plan):
        for timeframe in (None, "1d"):
            prices = source.frame("f", adjust="splits", timeframe=timeframe)[["open", "high", "low", "close"]]
            assert (prices.min().min(), prices.max().max()) == (3, 3.02)


def test_actions_are_derived_from_an_adjusted_close_and_marked(project, added):
    """It pays 1 on the 10th, splits three for two on the ex-date, and pays 0.5 on 8 February."""
    closes = [round((150 if at < EX_DATE else 100) + 3 * np.sin(n), 2) for n, at in enumerate(DAYS)]
    first, second = DAYS.index("2024-01-10"), DAYS.index("2024-02-08")
    factors = np.ones(len(DAYS))
    factors[:second] *= 1 - 0.5 / closes[second - 1]
    factors[: DAYS.index(EX_DATE)] /= 1.5
    factors[:first] *= 1 - 1 / closes[first - 1]
    lines = (f"{at},{c},{c},{c},{c},7,{c * f:.4f}" for at, c, f in zip(DAYS, closes, factors, strict=True))
    put(project, "A.csv", "Date,Open,High,Low,Close,Volume,Adj Close", *lines)
    store = added("A.csv")
    found = [
        (f"{r.ex_date:%F}", r.ratio or r.amount, r.derived)
        for r in store.frame("f_actions", exact=True).itertuples()
    ]
    assert found == [
        ("2024-01-10", 1, True),
        (EX_DATE, Decimal("1.5"), True),
        ("2024-02-08", Decimal("0.5"), True),
    ]
    for reinvest in ("close", "previous_close"):
        ours = store.frame("f", adjust="total_return", reinvest=reinvest)["close"]
        assert list(ours) == pytest.approx(closes * factors)
    assert alarms(project) == []


def test_an_adjusted_close_that_never_steps_or_always_does_gives_no_actions(project, add):
    for name, adjusted in (("A", lambda n: 100), ("B", lambda n: 100 - n % 7)):
        lines = (f"{at},100,100,100,100.00,7,{adjusted(n):.2f}" for n, at in enumerate(DAYS))
        put(project, f"{name}.csv", "Date,Open,High,Low,Close,Volume,Adj Close", *lines)
        assert {table["kind"] for table in add(f"{name}.csv").values()} == {"candles"}
    assert "No splits or dividends were derived" in add.printed
    with pytest.raises(UsageError, match="does not say how its prices are adjusted"):
        connect(project.file).frame("b_1d", adjust="splits")


def test_real_adjusted_closes_are_met_within_their_rounding(project, added, more):
    files = [more / "us-daily" / f"{name}.csv.gz" for name in ("KO", "AIG", "AAPL", "BEN", "DHR")]
    store = added(" ".join(map(str, files)) + " --set listed=data")
    ours = store.frame("f", wide="close", adjust="total_return")
    for file in files:
        theirs = pd.read_csv(file, index_col="Date", parse_dates=True)["Adj Close"].sort_index()
        own = ours[file.name.partition(".")[0]].dropna()
        scale = theirs.iloc[-1] / own.iloc[-1]
        # Both closes are in cents, and the rounding of the plain one is scaled with it.
        scaled = np.maximum(1, theirs / pd.read_csv(file, index_col="Date")["Close"].sort_index().to_numpy())
        assert (np.abs(own.to_numpy() * scale - theirs) / scaled).max() <= 0.01
    splits = store.frame("f_actions").query("action == 'split'").set_index(["symbol", "ex_date"])["ratio"]
    assert (splits["KO", "2012-08-13"], splits["AIG", "2009-07-01"], splits["AAPL", "2005-02-28"]) == (
        2,
        0.05,
        2,
    )


@pytest.mark.parametrize(("dividend", "gain"), [(1.5, 6.5), (8, 6.5), (0, 8)])
def test_a_funds_payment_of_eight_is_in_its_total_return(project, added, dividend, gain):
    def line(at):
        close, paid = 92 if at >= EX_DATE else 100, f"{dividend},0,{gain}" if at == EX_DATE else "0,0,0"
        return f"{at},{close},{close},{close},{close},92.0000,7,{paid}"

    header = "Date,Open,High,Low,Close,Adj Close,Volume,Dividends,Stock Splits,Capital Gains"
    put(project, "FUND.csv", header, *map(line, DAYS))
    assert (total_return(added("FUND.csv"), "2024-01-31"), alarms(project)) == ({"FUND": 92}, [])


def test_a_delisting_is_held_against_the_last_close_and_ends_the_trading(project, added):
    steps(project, CENTS=(98, None), PAID=(98, None), BUST=(98, None), ALIVE=(98, 98))
    amounts = {"CENTS": 9500, "PAID": 120, "BUST": 0, "ALIVE": 0}
    rows = (f"{symbol},{EX_DATE},delisting,,{amount}" for symbol, amount in amounts.items())
    put(project, "acts.csv", "symbol,ex_date,action,ratio,amount", *rows)
    added("bars.csv acts.csv --set listed=data --set prices=raw")
    doubted = [gap for gap in feed_state(project).owed if gap.reason == "action_mismatch"]
    assert [(gap.symbol, f"{gap.span.start_time:%F}", gap.symptom) for gap in doubted] == [
        ("ALIVE", "2024-02-02", "trades_on"),
        ("CENTS", "2024-01-31", "proceeds_too_high"),
    ]


@pytest.mark.parametrize("order", [("acts", "f"), ("f", "acts")])
def test_a_split_that_comes_with_a_new_ticker_is_held_against_the_old_ones_close(project, order):
    equities.configure(project, listings="listings.csv")
    rows = []
    for name, after in (("TRUE", 1000), ("FALSE", 100)):
        equities.bars(project, f"OLD{name}", [100] * 5)
        equities.bars(project, name, [None] * 5 + [after] * 5)
        rows += (f"OLD{name},,2024-01-05,{name}", f"{name},2024-01-06,,{name}")
    put(project, "listings.csv", "symbol,from,to,instrument", *rows)
    equities.actions(project, equities.split("TRUE", 6, 0.1), equities.split("FALSE", 6, 0.1))
    equities.load(project, *order)
    assert [(gap.symbol, gap.span.start_time.day, gap.symptom) for gap in feed_state(project).owed] == [
        ("FALSE", 6, "split_unseen")
    ]
    equities.actions(project, equities.split("TRUE", 6, 0.1), equities.dividend("FALSE", 6, 0.1))
    equities.load(project, "acts")
    assert not feed_state(project).owed
