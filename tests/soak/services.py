"""Rounds that strike the whole of `marketdata up` in mid-load. Then nobody touches it until all is right."""

import time
from contextlib import ExitStack, suppress

import psutil
import psycopg

from marketdata_assets.operations.services import stop_services
from resources.core.errors import MarketdataError
from tests.running import UNFINISHED, eventually, family, free_port, kill, start
from tests.soak import audit
from tests.soak.forks import LIMIT_SECONDS, command
from tests.soak.season import BUCKET_FAULTS, Season

FAULTS = ("kill_run_worker", "kill_daemon", "kill_code_server", "power_cut")
_WAITING = "SELECT FROM pg_locks WHERE relation = 'marketdata.findings'::regclass AND NOT granted"
_FAILURES = "SELECT count(*) FROM marketdata_dagster.runs WHERE status = 'FAILURE'"


class UpSeason(Season):
    def set_up(self):
        super().set_up()
        self.port = free_port()
        self._start()
        self.stack.callback(lambda: (stop_services(self.home), self.up.wait()))

    def _start(self):
        self.up = start(self.project, "up", "--port", self.port)

    def logs(self):
        files = self.project.folder / "up.log", *self.home.glob("logs/*.log")
        return [*super().logs(), *(f"--- {f.name}\n{f.read_text(errors='replace')[-2500:]}" for f in files)]

    def strike_and_recover(self, name, past, faults):
        chance, project = self.chance, self.project
        faults = faults or self.choose_faults(FAULTS, lake=self.store_of(name) == "parquet")
        move = "move", name, "--to", self.other_store(name)
        others = self.market.company(name) + [move] * (name != "book")
        company = chance.sample(others, chance.choice([0, 0, 1]))
        with ExitStack() as lasting:
            with suppress(psycopg.Error), project.database.open() as gate:
                # A load writes its findings after its rows and files, so this stops one before its commit.
                gate.execute("BEGIN; LOCK marketdata.findings IN EXCLUSIVE MODE")
                changes = self.market.change(name)
                self.events += [*changes, f"up, {name} in {self.store_of(name)}", *faults]
                eventually(lambda: self._is_up() and gate.execute(_WAITING).rowcount, LIMIT_SECONDS)
                failures = project.value(_FAILURES)
                for fault in set(faults) & set(BUCKET_FAULTS):
                    struck = lasting.enter_context(
                        self.s3.trouble(self.bucket, fault.removeprefix("bucket_"))
                    )
                forks = [self.fork(command, *each) for each in company]
                self.events += [f"beside {fork.name}" for fork in forks]
                if chance.random() < 0.6:
                    gate.execute("COMMIT")
                    time.sleep(chance.random() * 0.3)
                for fault in faults:
                    if fault not in BUCKET_FAULTS:
                        getattr(self, fault)()
            if faults[0] in BUCKET_FAULTS:
                self._await_failure(failures, lambda: struck() or len(faults) > 1)
        for fork in forks:
            self.finish(fork)
        if move in company:
            self.await_database()
            self.succeed(*move)
        eventually(self._is_right, LIMIT_SECONDS, every=3)

    def _await_failure(self, failures, was_struck):
        """A bucket stays as it is until a run has given up."""

        def gave_up():
            return self._is_up() and self.project.value(_FAILURES) > failures and was_struck()

        eventually(gave_up, LIMIT_SECONDS, every=1)

    def _is_up(self):
        """Struck while it starts, `up` exits with the error, and a service manager would start it again."""
        if self.up.poll() == MarketdataError.exit_status:
            self.events.append("up could not start, and was started again")
            self._start()
        assert self.up.poll() is None, f"up exited with {self.up.poll()}"
        return True

    def _is_right(self):
        assert self._is_up() and self.project.value(UNFINISHED) == 0, "runs are still in flight"
        self.assert_no_rubbish()  # what a killed run had committed is published by the hour
        audit.assert_whole(self.project, self.market)
        self.assert_dagster_agrees()
        return True

    def _processes(self, text):
        found = []
        for process in family(self.up)[1:]:
            with suppress(psutil.Error):
                if text in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill_run_worker(self):
        forked = self._processes("forkserver")
        with suppress(psutil.Error):
            kill([each for each in forked if each.parent() in forked])

    def kill_daemon(self):
        kill(self._processes("dagster._daemon"))

    def kill_code_server(self):
        kill(self._processes("api grpc") + self._processes("forkserver"))

    def fill_disk(self):
        with self.full_disk() as fill:
            for _ in range(40):
                time.sleep(0.1)
                fill()

    def power_cut(self):
        """Everything dies, and `up` is started again, as a service manager would."""
        kill([*family(self.up), *self.server_processes()])
        kill(family(self.up))
        self.up.wait()
        self._start()
