"""Whether anything grows faster than its input: a whole `sync` at one size, and at ten times that."""

from collections.abc import Callable, Iterator

from benchmarks import changes
from benchmarks.lake import daily_feed, daily_lines
from benchmarks.measure import Bench, Results, Sample, Store
from resources.calendars.calendar import feed_calendar
from resources.core.times import HOUR
from resources.coverage.entries import Entry, Event
from resources.postgres.database import Database
from resources.project.settings_file import load_settings
from resources.store import ledger


def symbols(store: Store, count: int) -> Sample:
    changes.write_market(store, count, 60, 60)
    return changes.sync(store, 60 * count)


def files(store: Store, count: int) -> Sample:
    changes.write_market(store, 10, count, 1)
    return changes.sync(store, 10 * count)


def feeds(store: Store, count: int) -> Sample:
    for number in range(count):
        lines = (f"S{number},{line}" for line in daily_lines(number, 29))
        (store.folder / f"{number}.csv").write_text(changes.BARS + "".join(lines))
    store.configure("".join(daily_feed(f"{n}.csv").replace("daily", f"f{n}") for n in range(count)))
    return changes.sync(store, 30 * count)


def corrections(store: Store, count: int) -> Sample:
    """Of every other trade in a day, each with another size."""
    changes.write_ticks(store, 1, 2 * count + 100)
    changes.sync(store, 2 * count + 100)
    lines = (file := store.folder / "ticks.csv").read_text().splitlines(keepends=True)
    lines[1 : 2 * count : 2] = (line.replace("\n", "1\n") for line in lines[1 : 2 * count : 2])
    file.write_text("".join(lines))
    return changes.sync(store, 3 * count + 100)


def refreshes(store: Store, hours: int) -> Sample:
    """One more day of ten symbols, each of which has a ledger entry for every hour."""
    changes.write_market(store, 10, 30, 30)
    changes.sync(store, 300)
    feed = load_settings(store.folder / "marketdata.toml").feed("daily")
    span, now = feed_calendar(feed).span_of(feed.start), ledger.now_ns()
    with Database(store.folder, store.url).connect() as connection:
        connection.execute("SET synchronous_commit = off")
        names = ledger.stored_symbols(connection, feed.name)
        for at in range(now - hours * HOUR, now, HOUR):
            posting = ledger.Posting(Entry(Event.LOAD, span, at, final=True))
            ledger.append_all(connection, feed, dict.fromkeys(names, posting))
    changes.write_market(store, 10, 31, 31)
    return changes.sync(store, 310)


# What grows, how it is measured, and the larger size.
GROWING: list[tuple[str, Callable[[Store, int], Sample], int]] = [
    ("symbols, with 60 days each", symbols, 5000),
    ("files, with a day of 10 symbols each", files, 2500),
    ("feeds, with 30 days each", feeds, 200),
    ("corrected trades", corrections, 500_000),
    ("hourly refreshes in the ledger, and then one more day", refreshes, 8760),
]


def measure(bench: Bench) -> None:
    for _, work, larger in GROWING:
        for size in (larger // 10, larger):
            with bench.store() as store:
                bench.results.add(f"{work.__name__} {size}", work(store, size))


def report(results: Results) -> Iterator[str]:
    if "symbols 5000" not in results.samples:
        return
    yield "\n| A whole `sync` of | A tenth of them | All | Time | CPU | Memory |\n|---|---|---|---|---|---|"
    for what, work, larger in GROWING:
        less, more = (f"{work.__name__} {size}" for size in (larger // 10, larger))
        ratios = (of(more) / of(less) for of in (results.seconds, results.cpu, results.megabytes))
        growth = (f"{ratio:.1f}×{', **too fast**' * (ratio > 11)}" for ratio in ratios)
        cells = f"{larger:,} {what}", results.figures(less), results.figures(more), *growth
        yield f"| {' | '.join(cells)} |"
