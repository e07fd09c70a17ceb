"""What any market has: each feed's records by day, the files that hold them, and what people do to files.

No expected value comes from the product. A record is a tuple of its symbol, its time in ns, and its values.
"""

from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

from tests.builders import feed

MINUTE, HOUR, DAY = 60 * 10**9, 3_600 * 10**9, 86_400 * 10**9
FIRST = int(datetime(2024, 1, 29, tzinfo=UTC).timestamp()) * 10**9  # so that a month begins under fire
_CANDLES = "candles", "open_time", ("open", "high", "low", "close", "volume")
_FEEDS = {
    "trades": ("trades", "executed_at", ("price", "size", "trade_id")),
    "quotes": ("quotes", "received_at", ("bid", "ask")),
    "book": ("book", "updated_at", ("side", "price", "size")),
    **dict.fromkeys(["bars", "shares", "futures"], _CANDLES),
}
KINDS, TIMES, COLUMNS = ({name: its[at] for name, its in _FEEDS.items()} for at in range(3))


def day_of(record):
    return (record[1] - FIRST) // DAY


def iso(time):
    return f"{datetime.fromtimestamp(time // 10**9, UTC):%Y-%m-%dT%H:%M:%SZ}"


def date(day):
    return iso(FIRST + day * DAY)[:10]


def same(what, found, expected):
    if found != expected:
        extra, lacking = sorted(set(found) - set(expected)), sorted(set(expected) - set(found))
        raise AssertionError(
            f"{what}: {len(found)} rows for {len(expected)}; {len(extra)} extra, as {extra[:2]}; "
            f"{len(lacking)} lacking, as {lacking[:2]}"
        )


def csv(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


class Market:
    struck = ()  # the feeds that rounds strike
    first_days = 2
    bar = DAY
    today = None  # the start of a day that the store is to take as unfinished

    def __init__(self, project, chance):
        self.project, self.chance, self.numbers = project, chance, count()
        self.days = defaultdict(list)  # by feed: each day's records
        self.files = defaultdict(dict)  # by feed: each file's days
        self.withheld = {}  # by feed: a bar that its file lacks for now
        self.altered = []  # each record that was corrected or withheld, as it was

    def open(self):
        for name in [*self.struck] * self.first_days:
            self.add_day(name)

    def settings(self):
        raise NotImplementedError

    def make_day(self, name, day):
        raise NotImplementedError

    def ways(self, name):
        """In which its records can change."""
        raise NotImplementedError

    def assert_read_rightly(self, store):
        """What is made from its records."""

    def synced_with(self, name):
        return (name,)

    def company(self, name):
        """Commands that may run beside any other."""
        return [("sync", name), ("sync", "--refetch", name)]

    def table(self, name, **settings):
        usual = {"symbols": None, "start": date(0), "end": "data", "path": f"{name}/*", "venue": name}
        return feed(name, kind=KINDS[name], **usual, **settings)

    def any_store(self):
        return self.chance.choice(["parquet", "postgres"])

    def records(self, name):
        return sorted(record for day in self.days[name] for record in day)

    def gaps(self, name):
        """Each one's symbol, start and end."""
        hole = self.withheld.get(name)
        return [(hole[0], hole[1], hole[1] + self.bar)] if hole else []

    def price(self, decimals=2):
        return 100 + Decimal(self.chance.randrange(1, 10**decimals)).scaleb(-decimals)

    def change(self, name):
        """Some records change, often after a file was moved about. Gives words for what it did."""
        shuffles = self.chance.sample([self.rename, self.shorten, self.delete], self.chance.choice([0, 1]))
        ways = self.ways(name)
        chosen = [way for way in ways if self.chance.random() < 0.5] or [self.chance.choice(ways)]
        return [way(name) for way in [*shuffles, *chosen]]

    def add_day(self, name):
        day, files = len(self.days[name]), self.files[name]
        self.days[name].append(self.make_day(name, day))
        appended = day and self.chance.random() < 1 - 1 / self.first_days
        files.setdefault(self._file_of(name, day - 1) if appended else self._new_file(), []).append(day)
        self._write(name, self._file_of(name, day))
        return "a day appended" if appended else "a day in a new file"

    def replace_record(self, name, record, new):
        records = self.days[name][day_of(record)]
        records[records.index(record)] = new
        self.altered.append(record)
        return self.deliver(name, day_of(record))

    def withhold_or_give(self, name):
        if bar := self.withheld.pop(name, None):
            self.days[name][day_of(bar)].append(bar)
            return "a hole mended" + self.deliver(name, day_of(bar))
        bar = self.withheld[name] = self.inner_record(name)
        self.days[name][day_of(bar)].remove(bar)
        self.altered.append(bar)
        return "a hole" + self.deliver(name, day_of(bar))

    def inner_record(self, name):
        """Away from the ends of its file, where files overlap, and where a record that goes is kept."""
        inner = []
        for days in self.files[name].values():
            start, end = FIRST + days[0] * DAY + 3 * HOUR, FIRST + (days[-1] + 1) * DAY - 3 * HOUR
            inner += [r for day in days for r in self.days[name][day] if start <= r[1] < end - self.bar]
        return self.chance.choice(sorted(inner))

    def deliver(self, name, day):
        """The day's file is written again, or another takes its place. Gives words for the latter."""
        file = self._file_of(name, day)
        if self.chance.random() < 0.7:
            self._write(name, file)
            return ""
        self._path(name, file).unlink(missing_ok=True)
        self.files[name][new := self._new_file()] = self.files[name].pop(file)
        self._write(name, new)
        return " in a replaced file"

    def rename(self, name):
        file = self.chance.choice(self._present(name))
        self.files[name][new := self._new_file()] = self.files[name].pop(file)
        self._path(name, file).rename(self._path(name, new))
        return "a file renamed"

    def shorten(self, name):
        """It loses its start, as a rolling download does. The records stay."""
        file = self.chance.choice(self._present(name))
        times = sorted({record[1] for day in self.files[name][file] for record in self.days[name][day]})
        self._write(name, file, since=times[self.chance.randint(0, len(times) // 3)])
        return "a file shortened"

    def delete(self, name):
        """As an archive is. The records stay."""
        if len(present := self._present(name)) < 2:
            return self.rename(name)
        self._path(name, self.chance.choice(present)).unlink()
        return "a file deleted"

    def text(self, name, days, since):
        records = [record for day in days for record in self.days[name][day]]
        records = sorted([*self.repeated_before(name, days[0]), *records], key=lambda r: (r[1], r[0]))
        rows = ((symbol, iso(at), *values) for symbol, at, *values in records if at >= since)
        return csv(("symbol", "time", *COLUMNS[name]), *rows)

    def repeated_before(self, name, day):
        """The earlier records with which a file of that day begins."""
        return []

    def save(self, path, text):
        """A file that only grows is appended to. Any other arrives whole."""
        content = text.encode()
        if path.exists() and content.startswith(old := path.read_bytes()):
            with path.open("ab") as file:
                file.write(content[len(old) :])
        else:
            path.parent.mkdir(exist_ok=True)
            self.project.write("arriving", text).rename(path)

    def _write(self, name, file, since=0):
        self.save(self._path(name, file), self.text(name, self.files[name][file], since))

    def _new_file(self):
        return f"{self.chance.choice('abc')}{next(self.numbers)}.csv"

    def _file_of(self, name, day):
        return next(file for file, days in self.files[name].items() if day in days)

    def _present(self, name):
        return [file for file in self.files[name] if self._path(name, file).exists()]

    def _path(self, name, file):
        return self.project.folder / name / file
