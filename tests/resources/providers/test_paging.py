"""The pagers against model servers, whatever their caps and windows."""

from collections import Counter

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from resources.core.errors import ProviderError
from resources.core.intervals import Span
from resources.core.times import HOUR, MILLISECOND, MINUTE
from resources.providers.http.paging import (
    TradeEndpoint,
    bar_pages,
    numbered_pages,
    trade_pages,
    window_pages,
)
from resources.records.columns import TIME


@settings(max_examples=60)
@given(st.sets(st.integers(0, 399), max_size=40), st.integers(1, 50), st.sampled_from([60, 90, 10**6]))
def test_every_bar_is_given_once_whatever_the_cap_and_the_reach(minutes, cap, reach):
    def ask(since, limit):
        found = [at * MINUTE for at in sorted(minutes) if since <= at * MINUTE < since + reach * MINUTE]
        return pa.table({"open_time": pa.array(found[: min(cap, limit)], TIME)})

    pages = bar_pages(ask, Span(0, 400 * MINUTE), MINUTE, 300)
    assert [at.value // MINUTE for page in pages for at in page["open_time"]] == sorted(minutes)


def test_a_server_that_keeps_the_newer_end_of_a_page_loses_no_bar():
    def ask(since, limit):
        return pa.table({"open_time": pa.array(range(since, since + limit * MINUTE, MINUTE)[-100:], TIME)})

    pages = bar_pages(ask, Span(0, 1440 * MINUTE), MINUTE, 300)
    assert [at.value // MINUTE for page in pages for at in page["open_time"]][:1440] == list(range(1440))


@given(st.sets(st.integers(0, 399), max_size=60), st.integers(1, 30), st.booleans(), st.booleans())
@example({0, 1}, 1, True, True)
def test_every_record_is_given_once_whichever_end_of_a_window_is_cut(hours, cap, newest, takes_end):
    def ask(window):
        found = [at * HOUR + at % 7 for at in sorted(hours)]
        found = [at for at in found if window.start <= at and (at <= window.end or not takes_end)]
        return pa.table({"funded_at": pa.array(found[-cap:] if newest and takes_end else found[:cap], TIME)})

    pages = window_pages(ask, Span(0, 400 * HOUR), HOUR, 99 * HOUR)
    assert [at.value // HOUR for page in pages for at in page["funded_at"]] == sorted(hours)


def test_numbered_pages_lose_nothing_to_a_record_that_arrives_meanwhile():
    newest_first = list(range(24, -1, -1))

    def ask(number):
        newest_first.insert(0, newest_first[0] + 1)
        return pa.table({"funded_at": pa.array(sorted(newest_first[10 * number - 10 : 10 * number]), TIME)})

    assert [at.value for page in numbered_pages(ask, Span(0, 25)) for at in page["funded_at"]] == [*range(26)]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=20), st.integers(2, 6), st.booleans()
)
def test_paging_by_time_gives_every_trade_once_or_says_that_it_cannot(moments, cap, has_ids):
    at = sorted(hour * HOUR + milli * MILLISECOND for hour, milli in moments)
    trades = [(moment, f"id-{number:02}" if has_ids else None) for number, moment in enumerate(at)]

    def by_time(window):
        page = [row for row in trades if window.start <= row[0] < window.start + HOUR][:cap]
        columns = pa.array([row[0] for row in page], TIME), pa.array([row[1] for row in page], pa.string())
        return pa.table(columns, ["executed_at", "trade_id"])

    try:
        pages = list(trade_pages(TradeEndpoint(by_time, limit=cap), Span(0, 4 * HOUR)))
    except ProviderError:
        assert max(Counter(at).values()) >= cap
    else:
        found = [(row[0].value, row[1].as_py()) for page in pages for row in zip(*page.columns, strict=True)]
        assert found == trades
