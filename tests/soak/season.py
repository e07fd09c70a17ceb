"""One project through some rounds of seeded misfortune: its setting up, and the faults that any round has."""

import os
import random
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

import psutil

from marketdata_assets.operations.services import stop_services
from resources.core.errors import MarketdataError
from resources.core.locations import locate
from tests.running import eventually, kill, private_project
from tests.s3.server import TROUBLES
from tests.soak import audit
from tests.soak.forks import LIMIT_SECONDS, Fork, command, shown, tidy

DATABASE_FAULTS = ("kill_postgres", "kill_backend", "cut_connections", "fill_disk")
BUCKET_FAULTS = tuple(f"bucket_{trouble}" for trouble in TROUBLES)


class Season:
    def __init__(self, seed, market_type, s3=None):
        """With an S3 server, the lake is there."""
        self.chance, self.s3, self.bucket = random.Random(seed), s3, uuid.uuid4().hex
        self.market_type = market_type
        self.stack, self.forks, self.events = ExitStack(), [], []

    def __enter__(self):
        return self

    def set_up(self):
        self.project = self.stack.enter_context(private_project())
        self.home = self.project.folder / ".marketdata"
        self.home.mkdir(mode=0o700)
        mount = ["mount", "-t", "tmpfs", "-o", "size=400m,mode=700", "marketdata-test", self.home]
        self.small_disk = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
        if self.small_disk:
            self.stack.callback(subprocess.run, ["umount", "--lazy", self.home], check=True)
        self.stack.callback(stop_services, self.home)
        self.stack.callback(self._close_forks)
        self.market = self.market_type(self.project, self.chance)
        self._configure()
        self.market.open()
        self.succeed("sync")

    def __exit__(self, *_):
        self.stack.close()

    def _configure(self):
        text = '[backfill]\nfirst_wait = "1s"\n[storage]\nmin_free = 0\n'
        if self.s3:
            locate(f"s3://{self.bucket}", "the lake")[0].mkdir(self.bucket)
            text += f'lake = "s3://{self.bucket}/lake"\n'
        self.project.configure(text + self.market.settings())

    def play(self, faults=None):
        """One round, of which `events` tells."""
        self._close_forks()
        self.events = []
        name = self.chance.choice(self.market.struck)
        past = audit.Past(self.project, self.market, name)
        self.strike_and_recover(name, past, faults)
        past.assert_kept(self.market)
        log = self.project.database.server.log.read_text(errors="replace")
        assert "deadlock detected" not in log

    def strike_and_recover(self, name, past, faults):
        raise NotImplementedError

    def assert_no_rubbish(self):
        assert self.finish(self.fork(tidy)).result == 0
        audit.assert_no_rubbish(self.project)
        return True

    def assert_dagster_agrees(self):
        audit.assert_dagster_agrees(self.finish(self.fork(shown, *self.market.days)).result, self.market)

    def assert_the_doctor_is_content(self):
        report = self.finish(self.fork(command, "doctor")).output
        assert report.count("agrees with the rows") == len(self.project.settings.feeds), report
        assert "now has a gap" not in report, report

    def logs(self):
        return [f"--- {fork.name}: {fork.result!s:.200}\n{fork.output[-1500:]}" for fork in self.forks]

    def store_of(self, name):
        return self.project.settings.feed(name).store

    def other_store(self, name):
        return "postgres" if self.store_of(name) == "parquet" else "parquet"

    def choose_faults(self, own, *, lake):
        """One or two that can happen here. On S3, half of the rounds that use the lake have the bucket's."""
        possible = [*own, *(fault for fault in DATABASE_FAULTS if fault != "fill_disk" or self.small_disk)]
        faults = self.chance.sample(possible, self.chance.choice([1, 1, 1, 2]))
        if self.s3 and lake and self.chance.random() < 0.6:
            faults[0] = self.chance.choice(BUCKET_FAULTS)
        return list(dict.fromkeys(faults))

    def fork(self, work, *arguments, stop=None):
        self.project.variables["SOAK_TODAY"] = f"{self.market.today or ''}"
        self.forks.append(Fork(self.project, work, *arguments, stop=stop))
        return self.forks[-1]

    def wait_for(self, fork):
        """Until it stops or ends."""
        deadline = time.monotonic() + LIMIT_SECONDS
        while not fork.rests(0.5):
            assert time.monotonic() < deadline, f"`{fork.name}` is stuck"
            self.meanwhile()

    def meanwhile(self):
        pass

    def finish(self, fork):
        while not fork.ended:
            fork.resume()
            self.wait_for(fork)
        assert "Traceback" not in fork.output, f"`{fork.name}` crashed"
        return fork

    def good_status(self, *arguments):
        feeds = [name for name in self.market.days if name in arguments or len(arguments) == 1]
        return int(arguments[:1] == ("sync",) and any(map(self.market.gaps, feeds)))

    def succeed(self, *arguments, work=command):
        status = self.finish(fork := self.fork(work, *arguments)).result
        assert status == self.good_status(*arguments), f"`{fork.name}` exited with {status}"

    def _close_forks(self):
        while self.forks:
            self.forks.pop().close()

    def server_processes(self):
        """The postmaster first."""

        def find():
            self.project.database.url()
            pid = (self.project.database.server.data / "postmaster.pid").read_text().split()[0]
            return [postmaster := psutil.Process(int(pid)), *postmaster.children()]

        return eventually(find, LIMIT_SECONDS)

    def kill_postgres(self):
        kill(postmaster := self.server_processes()[:1])
        _await_end(postmaster)

    def kill_backend(self):
        """The server then ends the others, and recovers."""
        # A postmaster that was killed just now may still look alive, with no children.
        others = eventually(lambda: self.server_processes()[1:], LIMIT_SECONDS)
        kill([others[0], self.chance.choice(others)])
        _await_end(others)

    def await_database(self):
        eventually(lambda: self.project.value("SELECT true"), LIMIT_SECONDS)

    def cut_connections(self):
        others = "pid <> pg_backend_pid() AND backend_type = 'client backend'"
        with suppress(MarketdataError):
            self.project.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    @contextmanager
    def full_disk(self):
        """Gives the function that fills it again, as space is freed."""
        ballast = self.home / "ballast"

        def fill():
            for size in (2**24, 2**18, 2**12):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), ballast.stat().st_size, size)

        with ballast.open("wb") as file:
            try:
                fill()
                yield fill
            finally:
                ballast.unlink()


def _await_end(processes):
    def ended():
        return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)

    eventually(ended, LIMIT_SECONDS, every=0.05)
