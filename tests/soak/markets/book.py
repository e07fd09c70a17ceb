"""An order book, of which `tests.books` keeps every state in plain dictionaries. Messages are lost, and found."""

from marketdata_assets.api import Book, UnknownBookError
from tests import books
from tests.soak.markets.base import DAY, FIRST, Market, date

A_DAY = 96  # messages
STEP = DAY // A_DAY
MOST_DAYS = 90
# The first, and one each noon. So each day begins from the checkpoint of the day before.
SNAPSHOTS = [0, *range(A_DAY // 2, MOST_DAYS * A_DAY, A_DAY)]


class OrderBook(Market):
    struck = ("book",)

    def open(self):
        self.messages = books.market(self.chance.random(), MOST_DAYS * A_DAY, FIRST, STEP, {*SNAPSHOTS})
        self.lost = None  # the place of a message that its file lacks for now
        super().open()

    def settings(self):
        return self.table("book")

    def ways(self, name):
        return [self.add_day, self.lose_or_find]

    def make_day(self, name, day):
        return [("A", message.time, *row) for message in self._sent([day]) for row in message.rows]

    def _sent(self, days):
        places = (at for day in days for at in range(day * A_DAY, (day + 1) * A_DAY))
        return [self.messages[at] for at in places if at != self.lost]

    def text(self, name, days, since):
        return books.numbered_csv(message for message in self._sent(days) if message.time >= since)

    def lose_or_find(self, name):
        """Inside a day and before the last snapshot. One of an afternoon leaves a gap across midnight."""
        places = range(len(self.days[name]) * A_DAY - A_DAY // 2)
        at = self.lost or self.chance.choice([at for at in places if 2 < at % (A_DAY // 2) < A_DAY // 2 - 2])
        self.lost, day = None if self.lost else at, at // A_DAY
        self.altered += self.days[name][day]
        self.days[name][day] = self.make_day(name, day)
        return ("a message lost" if self.lost else "a message found") + self.deliver(name, day)

    def _unknown(self):
        return range(self.lost, min(at for at in SNAPSHOTS if at > self.lost)) if self.lost else range(0)

    def gaps(self, name):
        unknown = self._unknown()
        return [("A", FIRST + (unknown.start - 1) * STEP + 1, FIRST + unknown.stop * STEP)] if unknown else []

    def assert_read_rightly(self, store):
        """From the checkpoints at some instants, and by a plan's replay at every one."""
        days, unknown = len(self.days["book"]), self._unknown()
        places = range(days * A_DAY)
        for at in [*self.chance.sample(places, 6), *unknown[:1], *unknown[-1:], unknown.stop, places[-1]]:
            message = self.messages[at]
            try:
                found = books.levels(store.book("book", message.time))
            except UnknownBookError:
                found = None
            assert found == (None if at in unknown else books.levels(message)), f"the book at message {at}"
        book, found = Book(), {}
        for event in store.plan("book", date(1), date(days), warmup="1d", allow_gaps=True).events():
            book.apply(event)
            found[event.updated_ns] = books.levels(book)
        expected = {
            self.messages[at].time: books.levels(self.messages[at]) for at in places if at not in unknown
        }
        assert found == expected, "the book in a plan"
