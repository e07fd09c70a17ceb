"""What must hold of a project, whatever befell it, against the market that it was given."""

from collections import Counter, defaultdict
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from marketdata_assets.api import ReplaySessionFactory, connect
from resources.core.locations import locate
from resources.store.ledger import latest_commit
from tests.project import ns
from tests.soak.forks import as_records
from tests.soak.markets.base import COLUMNS, DAY, FIRST, KINDS, TIMES, date, day_of, same


def stored(project, name, **options):
    return as_records(name, connect(project.file).frame(name, exact=True, **options))


def read_directly(project, name):
    """As another tool would, from the feed's folder alone."""
    files, root = locate(project.settings.lake, "the lake")
    records, schemas = [], set()
    for path in files.find(f"{root}/{name}"):
        table, symbol = pq.read_table(pa.BufferReader(files.cat_file(path))), path.split("/")[-2]
        columns = [table[TIMES[name]].cast("int64"), *(table[column] for column in COLUMNS[name])]
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        records += [(unquote(symbol.removeprefix("symbol=")), *row) for row in rows]
        schemas.add(tuple(table.schema.types))
    assert len(schemas) < 2, f"the files of {name} have different scales"
    return sorted(records)


def assert_old_or_new(what, found, old, new):
    """Each of a symbol's days is wholly as it was, or wholly as it now is."""
    days = [defaultdict(list) for _ in range(3)]
    for by_day, records in zip(days, (found, old, new), strict=True):
        for record in records:
            by_day[record[0], day_of(record)].append(record)
    for key in {*days[0], *days[1]}:
        if days[0][key] != days[1][key]:
            same(f"{what}, day {key}", days[0][key], days[2][key])


def assert_nothing_is_torn(project, name, old, new):
    """Straight after a fault, before anything has put it right."""
    assert_old_or_new(f"{name} after the fault", stored(project, name), old, new)
    direct = read_directly(project, name)
    assert set(direct) <= {*old, *new}, f"the files of {name} show a record that never was"
    if name == "book":  # a message has several records, and may repeat one
        twice = Counter(direct) - (Counter(old) | Counter(new))
    else:
        twice = len(direct) - len({record[:2] for record in direct})
    assert not twice, f"the files of {name} show a record twice"


def assert_whole(project, market):
    for name in market.days:
        expected, filed = market.records(name), project.settings.feed(name).store == "parquet"
        gaps = [(symbol, ns(start), ns(end)) for symbol, start, end, *_ in project.gaps(name)]
        same(f"the gaps of {name}", gaps, market.gaps(name))
        same(name, stored(project, name), expected)
        _assert_filed(project, name, expected if filed else [], market.today)
        if name != "book":
            table = f"dwd.fact_{KINDS[name].removesuffix('s')}"
            facts = project.sql(f"SELECT symbol, time_ns, {', '.join(COLUMNS[name])} FROM {table}")
            same(table, sorted(facts), [] if filed else expected)
    market.assert_read_rightly(connect(project.file))


def _assert_filed(project, name, expected, today):
    """The files may lack the records of a day that is not over."""
    direct = read_directly(project, name)
    waiting = {record for record in expected if today and record[1] >= today} - {*direct}
    same(f"the files of {name}", direct, [record for record in expected if record not in waiting])


def assert_dagster_agrees(shown, market):
    for name, days in market.days.items():
        red = {(at - FIRST) // DAY for _, start, end in market.gaps(name) for at in (start, end - 1)}
        expected = [(date(day), day not in red, len(records)) for day, records in enumerate(days)]
        same(f"Dagster's days of {name}", shown[name], expected)


def assert_plan_is_right(plan, name, records):
    """One whose warm-up is the first day."""
    plan.verify()
    seen = []
    ReplaySessionFactory(lambda clock: lambda e: seen.append((e.kind, clock.warming_up))).create(plan).run()
    # An action of the second day is past the warm-up, though it replays before the first day's last bar.
    warm = [is_warm for kind, is_warm in seen if kind != "action"]
    assert warm == sorted(warm, reverse=True) and warm[0] and not warm[-1], "the warm-up is not at the start"
    if name != "book":  # whose plan has messages, and none from a gap
        same("the plan", as_records(name, plan.frame(name, exact=True)), records)
        assert sum(warm) == sum(day_of(record) == 0 for record in records), "the warm-up is not its day"


def assert_export_is_right(folder, name, records):
    """One for freqtrade, by each record's time and first price."""
    time, price = ("timestamp", "price") if name == "trades" else ("date", "open")
    found = []
    for table in map(feather.read_table, folder.rglob("*.feather")):
        times = table[time].cast(pa.timestamp("ms", "UTC")).cast("int64")
        found += zip(times.to_pylist(), table[price].to_pylist(), strict=True)
    same("the export", sorted(found), sorted((at // 10**6, float(first)) for _, at, first, *_ in records))


def assert_no_rubbish(project):
    files, root = locate(project.settings.lake, "the lake")
    left = [path for path in files.find(f"{root}/.private") if not path.endswith(".owner")]
    assert not left, f"never swept: {left}"


class Past:
    """What a feed was before a round, which no later event may change."""

    def __init__(self, project, market, name):
        self.project, self.name, self.records = project, name, market.records(name)
        with project.database.connect() as connection:
            self.as_of = latest_commit(connection)
        self.sequences, self.alterations = self._sequences(), len(market.altered)

    def _sequences(self):
        if self.name == "book":  # it has no pages
            return defaultdict(int)
        store, cursor, found = connect(self.project.file), None, {}
        while True:
            page = store.page(self.name, revisions=False, cursor=cursor, limit=5000)
            for event in page.items:
                time = event.executed_ns if self.name == "trades" else event.open_ns
                found[event.symbol, time] = event.replay_sequence
            if not (cursor := page.next_cursor):
                return found

    def assert_kept(self, market):
        same(f"{self.name} as of before", stored(self.project, self.name, as_of=self.as_of), self.records)
        now, kept = self._sequences(), sorted({*self.records} - {*market.altered[self.alterations :]})
        same("sequence numbers", *([(r[:2], its[r[:2]]) for r in kept] for its in (now, self.sequences)))
