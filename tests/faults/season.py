"""Some rounds of seeded misfortune for one `marketdata up`, beside a store that is left in peace.

In each round a day's trades arrive, or its bars with a correction to the day before. While they load, other
writers and readers join in and something is killed, cut or filled. Then nobody touches anything until the two
agree.
"""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, date, datetime, timedelta

import psutil
import psycopg

from dwd_assets.instruments import merge_instruments
from dwd_assets.mappings import FACTS
from dwd_assets.merge import merge_fact
from marketdata_assets.api import connect
from marketdata_assets.operations.removal import drop_feed
from resources.core.errors import MarketdataError
from resources.core.times import EPOCH
from resources.store.backlog import Window
from tests.builders import candles_csv, feed, lines, times
from tests.faults.comparison import contents, ledger_state, sequences
from tests.project import ns
from tests.running import UNFINISHED, eventually, family, free_port, kill, private_project, start

FIRST_DAY = date(2024, 1, 30)  # so that a new month's partitions are made under fire
TRADES_A_DAY = 8_000
RECOVERY_SECONDS = 420
FAULTS = (
    "kill_run_worker",
    "kill_daemon",
    "kill_code_server",
    "kill_postgres",
    "kill_backend",
    "cut_connections",
    "fill_disk",
    "power_cut",
)
COMPANY = ("backfill", "load", "merge", "plan", "drop_partitions")


class Season:
    def __init__(self, seed, rounds):
        self.chance, self.days = (
            random.Random(seed),
            [FIRST_DAY + timedelta(n) for n in range((rounds + 1) // 2)],
        )
        self.stack = ExitStack()

    def __enter__(self):
        with self.stack as stack:
            self.calm, self.project = (
                stack.enter_context(private_project()),
                stack.enter_context(private_project()),
            )
            self.home = self.project.folder / ".marketdata"
            self.home.mkdir(mode=0o700)
            mount = ["mount", "-t", "tmpfs", "-o", "size=400m,mode=700", "marketdata-test", self.home]
            self.small_disk = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
            if self.small_disk:
                stack.callback(subprocess.run, ["umount", "--lazy", self.home], check=True)
            span = {"start": f"{self.days[0]}", "end": f"{self.days[-1]}"}
            for project in (self.calm, self.project):
                project.configure(
                    feed("trades", kind="trades", path="trades/*", **span)
                    + feed("bars", path="bars/*", venue="y", **span)
                    + feed(
                        "quotes",
                        kind="quotes",
                        provider="simulated",
                        venue="z",
                        start="2024-01-31",
                        end="2024-02-01",
                    )
                    + '[backfill]\nfirst_wait = "1s"\n[storage]\nmin_free = 0\n'
                )
            self.port = free_port()
            self.up = start(self.project, "up", "--port", self.port)
            stack.callback(lambda: (self.project.run("down"), self.up.wait()))
            eventually(lambda: "http" in (self.project.folder / "up.log").read_text())
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def play(self, number, faults=None):
        """One round. Gives what befell it."""
        chance, project = self.chance, self.project
        newest = project.value(
            "SELECT last_value FROM ods.replay_sequence WHERE is_called UNION SELECT 0 ORDER BY 1 DESC LIMIT 1"
        )
        before = sequences(project, ["trades", "bars"], newest) if number else None
        possible = [fault for fault in FAULTS if fault != "fill_disk" or self.small_disk]
        faults = [
            fault for fault in faults or chance.sample(FAULTS, chance.choice([1, 1, 2])) if fault in possible
        ]
        company, pauses = chance.sample(COMPANY, chance.randint(0, 3)), [chance.random() for _ in range(10)]
        day = self.days[number // 2]
        name, files = ("bars", self._bars(day)) if number % 2 else ("trades", self._trades(day))
        self._deliver(self.calm, files)
        if number:
            self.calm.load(name, f"{max(day - timedelta(1), FIRST_DAY)}", f"{day}")
        for name in () if number else self.calm.settings.feeds:
            self.calm.load(name)
        self.merge(self.calm)
        expected = contents(self.calm)
        self._deliver(project, files)
        with ThreadPoolExecutor() as pool:
            self._wait_for_a_writer(15)
            joined = [pool.submit(self._join_in, name, pauses.pop() * 0.3) for name in company]
            for fault in faults:
                time.sleep(pauses.pop() * 0.4)
                getattr(self, fault)()
            for future in joined:
                future.result(RECOVERY_SECONDS)
        self._await_agreement(expected)
        assert before is None or sequences(project, ["trades", "bars"], newest) == before, (
            "a sequence number changed"
        )
        assert "deadlock detected" not in (project.database.server.data.parent / "server.log").read_text(
            errors="replace"
        )
        return [*faults, *company]

    def _is_up(self):
        """Struck while it starts, `up` exits with the error, and a service manager would start it again."""
        if self.up.poll() == MarketdataError.exit_status:
            print("up could not start, and is started again", flush=True)
            self.up = start(self.project, "up", "--port", self.port)
        return self.up.poll() is None

    def _await_agreement(self, expected):
        project, ledger = self.project, {key: value for key, value in expected.items() if "." not in key}
        try:
            eventually(
                lambda: (
                    self._is_up()
                    and project.value(UNFINISHED) == 0
                    and ledger_state(project) == ledger
                    and contents(project) == expected
                ),
                RECOVERY_SECONDS,
                every=1.5,
            )
        except AssertionError:
            found = contents(project)
            differing = {key: (found[key], value) for key, value in expected.items() if found[key] != value}
            logs = [
                path.read_text(errors="replace")[-3000:]
                for path in (project.folder / "up.log", *self.home.glob("logs/*.log"))
            ]
            raise AssertionError(
                "\n".join([f"{project.value(UNFINISHED)} runs in flight; {differing}", *logs])
            ) from None

    @staticmethod
    def _trades(day):
        first_id, spacing = (day - FIRST_DAY).days * TRADES_A_DAY, 86_400_000 // TRADES_A_DAY
        midnight = ns(f"{FIRST_DAY}") // 10**6
        ids = range(max(first_id - 500, 0), first_id + TRADES_A_DAY)  # it overlaps the day before
        rows = (f"{n},{100 + n % 7}.5,0.{n % 9 + 1},1,{midnight + n * spacing},True,True" for n in ids)
        return {f"trades/{day}.csv": lines(*rows)}

    @staticmethod
    def _bars(day):
        closes = {max(day - timedelta(1), FIRST_DAY): 101, day: 100}
        return {
            f"bars/{d}.csv": candles_csv(times(f"{d}T00:00", f"{d}T23:59"), close=c)
            for d, c in closes.items()
        }

    def assert_the_ledger_counts_the_rows(self):
        report = self.project.run("doctor", expect=None).stdout
        assert report.count("agrees with the rows") == 3, report

    @staticmethod
    def _deliver(project, files):
        for name, text in files.items():
            (project.folder / name).parent.mkdir(exist_ok=True)
            project.write("arriving", text).rename(project.folder / name)

    def _wait_for_a_writer(self, seconds):
        """So that the faults strike while there is something to lose."""
        busy = "SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND query ~ '^(COPY (\"|ods)|WITH|INSERT INTO ods)'"
        deadline = time.monotonic() + seconds
        with suppress(MarketdataError), self.project.database.connect() as connection:
            while time.monotonic() < deadline and not connection.execute(busy).rowcount:
                time.sleep(0.04)

    def _join_in(self, name, pause):
        time.sleep(pause)
        with suppress(MarketdataError, OSError, psycopg.Error):  # it may be struck too, and must say so
            getattr(self, name)(self.project)

    def backfill(self, project):
        project.run("sync", "--refetch", "trades", expect=None)

    def load(self, project):
        project.load("trades")
        project.load("bars")

    def merge(self, project):
        everything = Window(EPOCH, datetime(2200, 1, 1, tzinfo=UTC))
        with project.database.connect() as connection:
            for fact in FACTS.values():
                merge_fact(
                    connection,
                    project.settings,
                    fact,
                    everything,
                    FIRST_DAY,
                    max(self.days[-1], date(2024, 2, 1)),
                )
            merge_instruments(connection)

    def plan(self, project):
        with connect(project.file) as store:
            plan = store.plan(
                ["trades", "bars", "quotes"], start="2024-01-30", end="2024-02-02", allow_gaps=True
            )
        assert sum(len(frame) for frame in plan.frames()) == plan.records

    def drop_partitions(self, project):
        with project.database.connect() as connection:
            drop_feed(connection, project.settings.feed("quotes"), None)

    def _processes(self, text):
        found = []
        for process in family(self.up)[1:]:
            with suppress(psutil.Error):
                if text in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def _postmaster(self):
        return eventually(
            lambda: psutil.Process(
                int((self.project.database.server.data / "postmaster.pid").read_text().split()[0])
            )
        )

    def kill_run_worker(self):
        kill(self._processes("spawn_main"))

    def kill_daemon(self):
        kill(self._processes("dagster._daemon"))

    def kill_code_server(self):
        kill(self._processes("api grpc") + self._processes("spawn_main"))

    def kill_postgres(self):
        kill([self._postmaster()])

    def kill_backend(self):
        with suppress(psutil.Error):
            kill(self._postmaster().children()[-1:])

    def cut_connections(self):
        others = "pid <> pg_backend_pid() AND backend_type = 'client backend'"
        with suppress(MarketdataError):
            self.project.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    def fill_disk(self):
        ballast, until = self.home / "ballast", time.monotonic() + 4
        with ballast.open("wb", buffering=0) as file:
            while time.monotonic() < until:
                try:
                    file.write(bytes(2**20))
                except OSError:
                    time.sleep(0.05)
        ballast.unlink()

    def power_cut(self):
        """Everything dies, and `up` is started again, as a service manager would."""
        postmaster = self._postmaster()
        with suppress(psutil.Error):
            kill([*family(self.up), postmaster, *postmaster.children()])
        kill(family(self.up))
        self.up.wait()
        self.up = start(self.project, "up", "--port", self.port)
