"""A user's project folder, driven through the real command or, where that is enough, through ingest."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from marketdata_assets.freshness.reading import read_feed_state
from marketdata_assets.loader import open_loader
from marketdata_assets.upgrade.settings import load_settings
from resources.core.times import format_time, parse_moment
from resources.coverage.gaps import feed_symbols
from resources.postgres.database import Database
from resources.store.ledger import now_ns, read_coverage

COMMAND = Path(sys.executable).with_name("marketdata")


def clear_environment():
    """So that no test reaches the user's own database, Dagster instance, keys or webhook."""
    for name in list(os.environ):
        if name.startswith(
            (
                "MARKETDATA_",
                "DAGSTER_",
                "DWD_",
                "APCA_",
                "TARDIS_",
                "TIINGO_",
                "MASSIVE_",
                "PG",
                "AWS_",
                "FSSPEC_",
            )
        ):
            del os.environ[name]
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    # With no keys, an S3 client would look in the user's files, and then ask a cloud's metadata address.
    os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def ns(text):
    """Nanoseconds for an ISO time, or for a date's UTC midnight."""
    return parse_moment(text if len(text) > 10 else f"{text}T00:00:00Z")


class Project:
    def __init__(self, folder, url=None):
        """With no URL it has a private server of its own."""
        self.folder = Path(folder)
        self.file = self.folder / "marketdata.toml"
        self.database = Database(self.folder / ".marketdata", url)
        self.variables = {"MARKETDATA_CONFIG": str(self.file)} | (
            {"MARKETDATA_DATABASE_URL": url} if url else {}
        )

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def configure(self, text):
        self.write("marketdata.toml", text)

    @property
    def settings(self):
        return load_settings(self.file, self.database)

    def load(self, name, first=None, last=None, *, symbols=None, now=None):
        """Ask for whole days, the feed's span by default, with no Dagster. `now` is a fixed clock in ns."""
        settings = self.settings
        feed, clock = settings.feed(name), (lambda: now) if now else now_ns
        with open_loader(settings, self.database, feed, now=clock) as loader:
            loader.prepare()
            first_day = parse_moment(first) if first else feed.start
            last_day = parse_moment(last or first) if first else feed.end or loader.calendar.day_of(clock())
            for symbol in symbols or feed_symbols(feed, read_coverage(loader.connection, name)):
                loader.load(symbol, loader.calendar.span_of(first_day, last_day))
            return loader.outcome

    def gaps(self, name, *, now=None):
        """(symbol, from, to, reason, state) of every gap but the quiet minutes, as `gaps --all` has them."""
        settings = self.settings
        with self.database.connect() as connection:
            state = read_feed_state(connection, settings, settings.feed(name), now)
        return [
            (gap.symbol, format_time(gap.span.start), format_time(gap.span.end), gap.reason, gap.state)
            for gap in state.gaps
        ]

    def sql(self, query, *parameters):
        with self.database.connect() as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description is not None else None

    def value(self, query, *parameters):
        [[value]] = self.sql(query, *parameters)
        return value

    def environment(self, **extra):
        return os.environ | self.variables | extra

    def run(self, *arguments, expect=0, stdin="", **environment):
        """The real command. `expect` is its exit status, or None for any."""
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment(**environment),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def python(self, program):
        """What a user's program prints."""
        done = subprocess.run(
            [sys.executable, "-c", program],
            cwd=self.folder,
            env=self.environment(),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def jsonl(self, *arguments, expect=0):
        return [
            json.loads(line) for line in self.run(*arguments, "--jsonl", expect=expect).stdout.splitlines()
        ]
