"""What a user does with a release before it is frozen. Each release does all that the earlier ones did."""

import shutil
import time
from contextlib import closing
from datetime import UTC, date, datetime
from functools import partial

from resources.core.times import MINUTE, format_time
from tests.books import market, numbered_csv
from tests.builders import candles_csv, feed, lines, times
from tests.project import ns
from tests.resources.providers.fake_streams import FakeStreams, now_ms, until, wrapped
from tests.resources.readers.recordings import messages
from tests.running import running

DAY = {"start": "2024-01-02", "end": "2024-01-02"}
DAYS = {"start": "2024-01-01", "end": "2024-01-03"}
SHARES = {"timeframe": "1d", "calendar": "XNYS", "symbols": None, "start": "2024-01-08", "end": "2024-01-19"}
SESSIONS = [f"2024-01-{day:02d}" for day in (8, 9, 10, 11, 12, 16, 17, 18, 19)]


def trades_csv(corrected=None):
    """One every ten minutes, with nanoseconds, and ids that run on."""
    rows = (
        f"{time[:-1]}.000000{n % 1000:03d}Z,{'99.5' if n == corrected else f'100.{n % 7}0'},0.{n + 1},buy,{n}"
        for n, time in enumerate(times("2024-01-01T00:00", "2024-01-03T23:50", 10))
    )
    return lines("time,price,size,side,trade_id", *rows)


def use_the_first_features(release):
    """Files and simulated feeds of each kind, revised bars, an accepted hole, an exhausted one and a prune."""
    write, run = release.project.write, release.run
    holes = [("2024-01-01T04:00", "2024-01-01T05:00"), ("2024-01-03T07:00", "2024-01-03T09:00")]
    write("data/bars.csv", bars := candles_csv(times("2024-01-01T00:00", "2024-01-03T23:00", 60, holes)))
    write("data/trades.csv", trades_csv())
    quotes = (f"{time},99.90,100.10,1,2" for time in times("2024-01-02T00:00", "2024-01-02T23:50", 10))
    write("data/quotes.csv", lines("time,bid,ask,bid_size,ask_size", *quotes))
    write("data/shares/OLD.csv", candles_csv(SESSIONS))
    write("data/shares/NEW.csv", candles_csv(SESSIONS[3:], close="20.25"))
    simulated = {"provider": "simulated", "venue": None, "symbols": ["SIM"]}
    faults = {"faults": ["dropped_stretch", "revised_bar", "missing_day", "transient_error", "outage"]}
    retention = (datetime.now(UTC).date() - date(2024, 1, 2)).days
    release.add(
        '[backfill]\nmax_attempts = 2\n\n[storage]\nmin_free = "10MB"\n',
        feed("bars", path="data/bars.csv", timeframe="1h", **DAYS),
        feed("trades", kind="trades", path="data/trades.csv", retention=f"{retention}d", **DAYS),
        feed("quotes", kind="quotes", path="data/quotes.csv", **DAY),
        feed("shares", path="data/shares/{symbol}.csv", listed="data", **SHARES),
        feed("sim_bars", timeframe="1h", start="2024-01-01", end="2024-01-05", options=faults, **simulated),
        feed("sim_trades", kind="trades", dwd=["fact_bar"], **DAY, **simulated),
    )
    run("sync")
    run("replay plan bars --from 2024-01-02 --to 2024-01-03")
    write("data/bars.csv", bars.replace("02T10:00:00Z,100,100,100,100", "02T10:00:00Z,100,101,100,101"))
    run("sync bars")
    run("gaps accept bars --from 2024-01-01 --to 2024-01-02 --note maintenance")
    run("gaps accept sim_bars --from 2024-01-05 --to 2024-01-06 --note outage")
    run("prune --yes")
    run("replay plan bars trades quotes --from 2024-01-01 --to 2024-01-04 --allow-gaps")
    run("replay plan sim_bars --from 2024-01-01 --to 2024-01-06 --timeline observed")
    release.add(feed("sim_quotes", kind="quotes", dwd=[], **DAY, **simulated))  # for the sensors to load


def use_the_features_of_0_2(release):
    """A lake with a retracted trade, a suspect, an exclusion, a fill, actions, a universe and funding."""
    write, run = release.project.write, release.run
    write("data/lake.csv", trades_csv())
    write("data/us/A.csv", candles_csv(SESSIONS[:4]) + candles_csv(SESSIONS[4:], close=10).partition("\n")[2])
    write("data/us/B.csv", candles_csv(SESSIONS).replace("01-11,100,100,100,100", "01-11,900,900,900,900"))
    write("data/us/C.csv", candles_csv(SESSIONS[:5]))
    actions = "A,2024-01-12,split,10,", "A,2024-01-17,dividend,,0.25"
    write("data/actions.csv", lines("symbol,ex_date,action,ratio,amount", *actions))
    write("data/listings.csv", lines("symbol,from,to,instrument", "C,,2024-01-12,Gone"))
    write("data/members.csv", lines("symbol,from,to", "A,2024-01-10,"))
    write("data/backup.csv", candles_csv(times("2024-01-01T00:00", "2024-01-03T23:00", 60)))
    thrice_a_day = list(times("2024-01-01T00:00", "2024-01-03T16:00", 480))
    write("data/funding.csv", lines("time,funding_rate", *(f"{time},0.0001" for time in thrice_a_day)))
    write("data/interest.csv", lines("time,open_interest", *(f"{time},5.5" for time in thrice_a_day)))
    linked = {"prices": "raw", "actions": "us_actions", "listings": "data/listings.csv"}
    release.add(
        feed("lake", kind="trades", path="data/lake.csv", venue="y", store="parquet", **DAYS),
        feed("us", path="data/us/{symbol}.csv", venue="us", **SHARES, **linked),
        feed("us_actions", kind="actions", path="data/actions.csv", venue=None, symbols=None),
        feed("second", path="data/backup.csv", venue="z", timeframe="1h", **DAYS),
        feed("filled", path="data/bars.csv", venue="z", timeframe="1h", fill_from=["second"], **DAYS),
        feed("funding", kind="funding", path="data/funding.csv", **DAYS),
        feed("interest", kind="open_interest", path="data/interest.csv", **DAYS),
        '[universes.index]\npath = "data/members.csv"\n',
    )
    run("sync lake us second filled funding interest")
    write("data/lake.csv", trades_csv(corrected=200))
    run("sync lake")
    run("gaps exclude lake --from 2024-01-03T06:00 --to 2024-01-03T07:00 --note 'bad prints'")
    run("replay plan lake funding interest --from 2024-01-01 --to 2024-01-04 --name perpetual")
    run("replay plan us --from 2024-01-08 --to 2024-01-20 --universe index")


def use_the_features_of_0_3(release):
    """Books, a recording, futures, more actions and doubts, and plans of them. `record_live` has the rest."""
    write, run = release.project.write, release.run
    # One message is lost, so the book is not known until the next snapshot. Each hour has a checkpoint.
    book = market(count=36, start=ns("2024-01-02T10:00:00Z"), step=5 * MINUTE, snapshots=(0, 30))
    write("data/book.csv", numbered_csv(book[:26] + book[27:]))
    sent = {number: ns("2024-01-02T12:00:00Z") // 10**6 + 1000 * number for number in (1, 2, 3, 7, 8)}
    write("data/tape.txt", lines(*(f"{(at + 5) * 10**6} {messages.trade(n, at)}" for n, at in sent.items())))
    header, *trades = (row.rpartition(",")[0] for row in trades_csv().splitlines())
    write("data/short.csv", lines(header, *trades[144:180]))
    write("data/rivals/a.csv", candles_csv(times("2024-01-02T00:00", "2024-01-02T23:00", 60)))
    write("data/rivals/b.csv", candles_csv(["2024-01-02T05:00:00Z"], close=110))
    write_shares(write)
    write_futures(write)
    own = {"venue": "w", "dwd": []}
    firms = SHARES | {"venue": "firms", "prices": "raw"}
    derived = {"kind": "actions", "venue": None, "symbols": None, "columns": {"derived_from": "Adj Close"}}
    futures = {"venue": "nymex", "columns": {"open_interest": "open_interest"}}
    release.add(
        feed("book", kind="book", path="data/book.csv", venue="w", **DAY),
        feed("tape", kind="trades", path="data/tape.txt", symbols=["BTCUSDT"], **DAY, **own),
        feed("short", kind="trades", path="data/short.csv", **DAY, **own),
        feed("rivals", path="data/rivals/*.csv", timeframe="1h", **DAY, **own | {"venue": "v"}),
        feed("firms", path="data/firms/{symbol}.csv", actions="firms_actions", **firms),
        feed("firms_actions", kind="actions", path="data/firms.csv", venue=None, symbols=None),
        feed("paid", path="data/paid/{symbol}.csv", actions="paid_actions", **firms),
        feed("paid_actions", path="data/paid/{symbol}.csv", **derived),
        feed("oil", path="data/oil.csv", contracts="data/contracts.csv", **SHARES | futures),
        '[continuous.CL]\nfeed = "oil"\nroll = "open_interest"\n',
    )
    run("sync book tape short rivals firms paid oil")
    write("data/short.csv", lines(header, *trades[144:216]))  # it grows, and still stops at noon
    run("sync short")
    run("gaps accept firms --listings")
    run("gaps accept tape --reason not_recorded --note 'a short recording'")
    run("gaps exclude firms --symbol LATE --from 2024-01-17 --to 2024-01-18 --field high --note 'bad print'")
    run("replay plan book --from 2024-01-02T11:10 --to 2024-01-02T12:50 --allow-gaps --name book")
    run("replay plan CL --from 2024-01-08 --to 2024-01-20 --name rolls")
    run("replay plan firms paid --from 2024-01-08 --to 2024-01-20 --listing-events --allow-gaps --name firms")
    run("replay plan us --from 2024-01-08 --to 2024-01-20 --universe index --no-members-only")
    run("replay plan second --from 2024-01-02 --to 2024-01-03 --warmup 1d --name warm")
    run("replay plan lake --from 2024-01-01 --to 2024-01-04 --timeline observed --name observed")
    for line in ("book --at 2024-01-02T12:05", "book --every 1h --depth 2", "CL --adjust difference"):
        release.ask(f"history {line} --jsonl")
    release.ask("history paid --adjust total_return --jsonl")


def write_shares(write):
    """PARENT spins off 2 a share, ENDS is bought for 101, LATE is listed late, and PAYS pays 1."""
    fallen = candles_csv(SESSIONS[4:], close=98).partition("\n")[2]
    write("data/firms/PARENT.csv", candles_csv(SESSIONS[:4]) + fallen)
    write("data/firms/ENDS.csv", candles_csv(SESSIONS[:5]))
    write("data/firms/LATE.csv", candles_csv(SESSIONS[3:]).replace("01-17,100,100", "01-17,100,900"))
    actions = "PARENT,2024-01-12,spinoff,2,USD,2024-01-18", "ENDS,2024-01-16,delisting,101,USD,"
    write("data/firms.csv", lines("symbol,ex_date,action,amount,currency,pay_date", *actions))
    closes = ["100.00"] * 4 + ["99.00"] * 5
    bars = (f"{day},{c},{c},{c},{c},99.0000,1" for day, c in zip(SESSIONS, closes, strict=True))
    write("data/paid/PAYS.csv", lines("Date,Open,High,Low,Close,Adj Close,Volume", *bars))


def write_futures(write):
    """March has the most open interest from the fifth session on, and February's last two days are missing."""
    february = (f"CLG4,{day},72,73,71,72.5,10,{900 - 100 * n}" for n, day in enumerate(SESSIONS[:7]))
    march = (f"CLH4,{day},73,74,72,73.25,10,{200 + 100 * n}" for n, day in enumerate(SESSIONS))
    write("data/oil.csv", lines("symbol,date,open,high,low,settle,volume,open_interest", *february, *march))
    terms = "CLG4,CL,2024-02,2024-01-22,2024-01-24,1000", "CLH4,CL,2024-03,2024-02-20,2024-02-22,1000"
    write("data/contracts.csv", lines("symbol,root,month,last_trade,first_notice,multiplier", *terms))


def record_live(release):
    """Today's trades, quotes and book, with a cut. It comes last, so that no daemon has put the day away."""
    streams = [f"btcusdt@{name}" for name in ("aggTrade", "bookTicker", "depth@100ms")]
    names = [f"live_{kind}" for kind in ("trades", "quotes", "book")]
    stored = "SELECT count(DISTINCT feed) FROM marketdata.ledger WHERE feed ~ '^live_' AND inserted > 0 AND id > {}"
    with closing(FakeStreams("BTCUSDT")) as venue:
        live = {"provider": "binance", "market": "spot", "venue": None, "symbols": ["BTCUSDT"], "live": True}
        live |= {"store": "parquet", "keep_raw": "1d", "base_url": venue.url, "stream_url": venue.stream_url}
        release.add(*(feed(name, kind=name.removeprefix("live_"), **live) for name in names))
        number, began = 0, now_ms() * 10**6
        # Its top is not that of the quotes, which makes the book suspect.
        venue.book = lambda _: {"lastUpdateId": number, "bids": [["99", "1"]], "asks": [["101", "1"]]}

        def is_stored_after(entry):
            nonlocal number
            number += 1
            delta = {"e": "depthUpdate", "E": now_ms(), "s": "BTCUSDT", "U": number, "u": number}
            venue.send(*venue.trade("BTCUSDT"))
            venue.send(*venue.quote("BTCUSDT", number))
            venue.send(streams[2], wrapped(streams[2], delta | {"b": [["98", f"{number}"]], "a": []}))
            time.sleep(0.5)
            return release.sql(stored.format(entry)) == [(3,)]

        with running(release.project, "record", command=release.command):
            for cut in (False, False, True, False, False):
                if cut:
                    venue.cut()
                venue.wait_for(*streams)
                recorded = now_ms() * 10**6  # what follows the last round is a gap that grows
                [(entry,)] = release.sql("SELECT coalesce(max(id), 0) FROM marketdata.ledger")
                until(partial(is_stored_after, entry))
    unfinished = release.sql("SELECT DISTINCT feed FROM marketdata.lake_files WHERE content IS NOT NULL")
    assert {name for (name,) in unfinished} == {*names}
    span = f"--from {format_time(began)} --to {format_time(recorded)}"
    release.run(f"replay plan {' '.join(names)} {span} --allow-gaps --name live")
    release.ask(f"gaps live_quotes live_book {span} --all --jsonl")
    # The recorder's own file, which `add` reads.
    first, *_ = sorted((release.project.folder / ".marketdata/recordings/live_quotes").rglob("[0-9]*.gz"))
    shutil.copy(first, release.project.folder / "data/segment.gz")
    release.ask("inspect data/segment.gz --jsonl")
