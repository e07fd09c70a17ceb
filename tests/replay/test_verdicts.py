"""One verdict on a range, whoever is asked: a plan, a frame, its bars, or `dwd.coverage`."""

import re
import warnings

import pytest

from marketdata_assets.api import IncompletePlanError, connect, open_plan
from marketdata_assets.freshness.publishing import publish_coverage
from replay import notes
from resources.core.intervals import Span
from resources.providers.base import Answer
from tests import scripted
from tests.builders import CANDLE_HEADER, feed
from tests.pipeline import feed_state
from tests.project import ns
from tests.small_files import daily, daily_feed, day, is_fresh, load, minute, owed, put


class ShortHistory(scripted.Scripted):
    def fetch(self, symbol, span):
        begins = max(span.start, ns("2024-01-03"))
        yield Answer(Span(span.start, begins), absent="beyond_history")
        yield from super().fetch(symbol, Span(begins, span.end))


def verdicts(project, first, end):
    """Whether the days from `first` up to `end` are complete, by each that can be asked."""
    settings, store, span = project.settings, connect(project.file), (f"{day(first)}", f"{day(end)}")
    with project.database.connect() as connection:
        publish_coverage(connection, settings, settings.feed("f"))
    plan = store.plan("f", *span, allow_gaps=True)
    query = "SELECT bool_and(complete) FROM dwd.coverage WHERE trading_day >= %s AND trading_day < %s"
    found = [plan.complete, project.value(query, *span)]
    for source in (store, plan):
        with warnings.catch_warnings(record=True, action="always") as warned:
            bars = source.frame("f", *span, timeframe="1d")
        found += [not warned, len(bars) == end - first and bars["complete"].all()]
    assert len(set(found)) == 1, found
    return found[0]


def printed(text):
    return re.findall(r"^ *(marketdata .*)$", text, re.MULTILINE)


def test_time_beyond_a_vendors_history_leaves_the_feed_fresh_and_a_plan_incomplete(project, monkeypatch):
    days = {"start": "2024-01-01", "end": "2024-01-04", "timeframe": "1h", "dwd": []}
    project.configure(feed(provider=f"{__name__}:ShortHistory", **days))
    load(project)
    assert (is_fresh(project), verdicts(project, 1, 5), verdicts(project, 3, 5)) == (True, False, True)
    with pytest.raises(IncompletePlanError, match=r"(?s)beyond_history, settled.*Begin the range where"):
        connect().plan("f", "2024-01-01", "2024-01-05")

    with monkeypatch.context() as release_0_2:
        release_0_2.setattr(notes, "_GONE", ("pruned",))
        old = connect().plan("f", "2024-01-01", "2024-01-05")
    open_plan(old.path).verify()
    assert connect().plan("f", "2024-01-01", "2024-01-05", allow_gaps=True).id != old.id


def test_three_wrong_closes_are_all_flagged_though_one_is_below_zero(project):
    closes = [{11: 13000, 40: 1.2, 41: -1}.get(n, 125 + n % 5 / 2) for n in range(1, 61)]
    daily_feed(project, 60)
    daily(project, closes)
    load(project)
    assert [(gap[1][5:10], gap[2][5:10], gap[3]) for gap in project.gaps("f")] == [
        ("01-11", "01-12", "price_jump"),
        ("02-09", "02-11", "price_jump"),
        ("02-10", "02-11", "bad_price"),
    ]


@pytest.mark.parametrize(
    ("values", "evidence"),
    [("100,50,200,100,-5", "a high below its low"), ("100,101,99,100,-5", "a volume below zero")],
)
@pytest.mark.parametrize("timeframe", ["1h", "30s"])  # the shorter are judged from their stored minutes
def test_a_bar_that_contradicts_itself_is_a_bad_price(project, run, values, evidence, timeframe):
    project.configure(feed(timeframe=timeframe, start="2024-01-01", end="2024-01-01"))
    seconds = range(0, 86_400, 3600 if timeframe == "1h" else 30)
    odd = {3600: values, 7200: "100,100,100.01,100,5", 10_800: "100,101,99,104,5"}
    rows = (f"{minute(n // 60, f'{n % 60:02d}')},{odd.get(n, '100,101,99,100,5')}" for n in seconds)
    put(project, "data/a.csv", CANDLE_HEADER, *rows)
    load(project)
    assert owed(project) == [("01T01:00", "01T02:00" if timeframe == "1h" else "01T01:01", "bad_price")]
    said = run("gaps", 1).err
    assert (evidence in said, printed(said)[0]) == (True, "marketdata sync f")


@pytest.mark.parametrize("values", ["10,9,11,10,5", "10,11,9,,5"], ids=["high and low", "no close"])
def test_where_most_bars_have_one_flaw_the_first_way_out_is_to_mend_columns(project, run, values):
    daily_feed(project, 5)
    put(project, "data/a.csv", CANDLE_HEADER, *(f"{day(n)},{values}" for n in range(1, 6)))
    load(project)
    with pytest.raises(IncompletePlanError) as refusal:
        connect().plan("f", "2024-01-02", "2024-01-03")
    for said in (run("gaps", 1).err, str(refusal.value)):
        assert re.search(r"as in most of its records.\n.*mend columns.*\n *marketdata drop f\n", said)


def test_all_that_follows_a_lasting_jump_is_in_doubt_until_its_one_gap_is_accepted(project, run):
    closes = [10, 11, 10, 11, 100, 110, None, 100, 110, 100]
    daily_feed(project, 10, dwd=[])
    daily(project, closes)
    load(project)
    run("gaps accept f --from 2024-01-07 --to 2024-01-08 --note closed")
    assert owed(project) == [("05T00:00", "06T00:00", "price_jump")]
    assert (verdicts(project, 1, 5), verdicts(project, 8, 11)) == (True, False)
    spanning = connect().plan("f", "2024-01-01", "2024-01-07", allow_gaps=True)
    assert [(gap["from"][:10], gap["to"][:10]) for gap in spanning.gaps] == [("2024-01-05", "2024-01-07")]

    with pytest.raises(IncompletePlanError, match="from 11 to 100, and not back") as refusal:
        connect().plan("f", "2024-01-09", "2024-01-11")
    mend, accept = printed(str(refusal.value))
    assert mend == "marketdata sync f"
    run(accept)
    daily_feed(project, 12, dwd=[])
    daily(project, [*closes, 110, 100])
    load(project)
    assert (is_fresh(project), verdicts(project, 8, 13)) == (True, True)


def test_a_split_on_record_or_another_company_ends_the_doubt_after_a_jump(project):
    days = {"start": "2024-01-01", "end": "2024-01-08"}
    daily(project, [100, 101, 10, 11, 10, 11, 10, 11])
    project.write("listings.csv", "symbol,from,to,instrument\nA,,2024-01-05,OLD\nA,2024-01-06,,NEW\n")
    daily_feed(project, 8, dwd=[], listings="listings.csv")
    load(project)
    assert (verdicts(project, 4, 6), verdicts(project, 6, 9)) == (False, True)

    put(project, "splits.csv", "symbol,ex_date,action,ratio", "A,2024-01-03,split,10")
    project.configure(
        feed(timeframe="1d", dwd=[], listings="listings.csv", actions="splits", prices="raw", **days)
        + feed("splits", kind="actions", path="splits.csv", **days)
    )
    load(project, "splits", "f")
    assert (feed_state(project).owed, connect().plan("f", "2024-01-04", "2024-01-06").complete) == ([], True)
