"""Rounds that strike one command at an exact step, with readers and other writers beside it.

Then the command is run once more, and everything must be right.
"""

import os
import shutil
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

from marketdata_assets.api import MarketdataError, connect
from tests.running import UNFINISHED, eventually, kill
from tests.soak import audit
from tests.soak.forks import bury, command, forget, read, reconcile
from tests.soak.markets.base import date
from tests.soak.season import BUCKET_FAULTS, DATABASE_FAULTS, Season

HANG_SECONDS = 3  # in place of the minute that a request is given
# A first guess at how many steps of each kind a command has. A season learns better.
STEPS = {
    "sync": {"sql": 60, "lake": 20, "lake done": 10, "file": 20, "dagster": 100},
    "move": {"sql": 22, "lake": 8, "lake done": 6},
    "reconcile": {"sql": 6, "dagster": 30},
    "plan": {"file": 6, "lake": 2},
    "export": {"file": 10},
}
ERRANDS = {"sync": 12, "move": 3, "reconcile": 2, "plan": 1, "export": 1}  # and how often each is struck


class CommandSeason(Season):
    def set_up(self):
        self.steps, self.reader, self.errand, self.plans = {}, None, None, 0
        super().set_up()

    @property
    def moving(self):
        return self.errand == "move"

    def strike_and_recover(self, name, past, faults):
        self.errand = "sync" if faults else self._choose_errand(name)
        faults, kind = self._choose_blow(name, faults)
        plan = self._plan_id(name) if self.moving else None
        self._start_reader(name)
        victim, errand = self._stopped_victim(name, kind)
        self.events += faults
        company = self._start_company(name)
        self._strike(victim, faults)
        self._recover(name, victim, errand, company)
        audit.assert_whole(self.project, self.market)
        self._assert_its_product_is_right(name)
        if self.project.value(UNFINISHED):  # a dead run keeps its days until it has long been silent
            self.succeed(work=bury)
        self.assert_dagster_agrees()
        self._finish_reader(past, may_fail=self.troubled_all or set(faults) & {*DATABASE_FAULTS, "power_cut"})
        eventually(self.assert_no_rubbish, 30)
        assert plan is None or self._plan_id(name) == plan, "the move changed a plan's id"

    def _choose_errand(self, name):
        """A book is always in Parquet, and freqtrade takes none."""
        if name == "trades" and self.store_of(name) == "postgres" and self.chance.random() < 0.5:
            return "move"  # back to where more can go wrong
        possible = [each for each in ERRANDS if name != "book" or each not in ("move", "export")]
        return self.chance.choices(possible, [ERRANDS[each] for each in possible])[0]

    def _choose_blow(self, name, faults):
        """The faults, and the kind of step at which they come."""
        lake = self.moving or (self.store_of(name) == "parquet" and "lake" in STEPS[self.errand])
        faults = faults or self.choose_faults([*["kill"] * 4, "kill_worker", "power_cut"], lake=lake)
        if set(faults) & set(BUCKET_FAULTS):
            return faults, "lake"
        kinds = [kind for kind in STEPS[self.errand] if lake or "lake" not in kind]
        return faults, self.chance.choice([*kinds, kinds[0]])

    def _recover(self, name, victim, errand, company):
        work, *arguments = errand
        for fork in company:
            self.finish(fork)
        self.await_database()
        if self.errand == "export":
            self._clear_export(name, victim)
        # A command that says all is well is held to its word.
        if company or victim.result != self.good_status(*arguments) or self.errand == "export":
            self._assert_nothing_is_torn(name)
            self.succeed(*arguments, work=work)
        if company or self.moving:
            self.succeed("sync")

    def _prepare(self, name):
        """Gives the errand's work and arguments."""
        if self.errand == "sync":
            self.changes = self.market.change(name)
            return command, "sync", *self.market.synced_with(name)
        if self.errand == "move":
            return command, "move", name, "--to", self.other_store(name)
        if self.errand == "reconcile":
            self.finish(self.fork(forget, name))
            return (reconcile,)
        self.plans += 1
        span = "--from", date(1), "--to", date(len(self.market.days[name])), "--warmup", "1d"
        plan = "replay", "plan", name, *span, "--allow-gaps", "--name", f"p{self.plans}"
        if self.errand == "plan":
            return command, *plan
        self.succeed(*plan)
        return command, "export", f"p{self.plans}", f"{self._folder}", "--to", "freqtrade", "--allow-gaps"

    @property
    def _folder(self):
        """Of the last export. It is on the disk that fills."""
        return self.home / f"export{self.plans}"

    def _clear_export(self, name, victim):
        """Only a kill may leave a part behind, and then without the report that says that it is whole."""
        if (self._folder / "export.json").exists():
            audit.assert_export_is_right(self._folder, name, self.market.records(name))
        else:
            assert victim.result != 0, "an export that said all is well has no report"
            assert victim.result is None or not self._folder.exists(), "a failed export left its folder"
        shutil.rmtree(self._folder, ignore_errors=True)

    def _assert_its_product_is_right(self, name):
        records = self.market.records(name)
        if self.errand == "plan":
            audit.assert_plan_is_right(connect(self.project.file).open_plan(f"p{self.plans}"), name, records)
        if self.errand == "export":
            audit.assert_export_is_right(self._folder, name, records)

    def _assert_nothing_is_torn(self, name):
        try:
            audit.assert_nothing_is_torn(self.project, name, self.before, self.market.records(name))
        except MarketdataError as error:  # the move was struck between its last commit and the settings
            assert self.moving and "marketdata move" in str(error), error

    def _stopped_victim(self, name, kind):
        """One that ends before its step has come is done again, so that every round strikes."""
        for _ in range(8):
            self.before, self.changes = self.market.records(name), []
            work, *arguments = self._prepare(name)
            key = self.errand, self.store_of(name), kind
            step = self.chance.randint(1, self.steps.setdefault(key, STEPS[self.errand][kind]))
            self.wait_for(victim := self.fork(work, *arguments, stop=(kind, step)))
            if victim.stopped:
                self.steps[key] += 2
                self.events += [*self.changes, f"{self.errand} {name} in {key[1]}, at {kind} {step}"]
                return victim, (work, *arguments)
            self.events += [f"before: {change}" for change in self.changes]
            assert victim.result == self.good_status(*arguments), f"`{victim.name}` failed by itself"
            self.steps[key] = max(victim.steps, 1)
        raise AssertionError(f"it never came to a step of the kind {kind}")

    def _start_company(self, name):
        others = self.chance.sample(self.market.company(name), self.chance.choice([0, 0, 0, 0, 1, 2]))
        company = [self.fork(command, *each) for each in others]
        self.events += [f"beside {fork.name}" for fork in company]
        time.sleep(self.chance.random() * 2 * bool(company))
        return company

    def _strike(self, victim, faults):
        self.troubled_all = False
        with ExitStack() as lasting:
            for fault in faults:
                if fault == "kill":
                    victim.kill()
                elif fault == "kill_worker":  # which is the command itself, unless it has many batches
                    with suppress(ProcessLookupError):
                        os.kill(victim.pid, signal.SIGKILL)
                    self.events += ["a worker was killed alone"] * (victim.pid != victim.process.pid)
                elif fault not in (*BUCKET_FAULTS, "fill_disk"):
                    getattr(self, fault)()
            fill = lasting.enter_context(self.full_disk()) if "fill_disk" in faults else None
            if faults[0] in BUCKET_FAULTS:
                lasting.enter_context(self._troubled_bucket(victim, faults))
            victim.resume()
            until = time.monotonic() + 10
            while fill and time.monotonic() < until and not victim.rests(0.1):
                fill()
            if not fill:  # a bucket stays as it is until the command gives up
                self.finish(victim)
        self.finish(victim)

    @contextmanager
    def _troubled_bucket(self, victim, faults):
        """The victim goes on into it, and now and then the reader too."""
        trouble, share = faults[0].removeprefix("bucket_"), self.chance.choice([1, 1, 0.6])
        patience = {"answer_seconds": HANG_SECONDS} if trouble == "hangs" else {}
        self.troubled_all = self.chance.random() < 0.5 or self.moving
        troubled = self.forks if self.troubled_all else [victim]
        with self.s3.trouble(self.bucket, trouble, share) as struck:
            for fork in troubled:
                fork.resume(**patience)
            yield
            if patience and share == 1 and struck() and len(faults) == 1:
                assert victim.result == 3 and "The lake at" in victim.output, "a hang went unsaid"
                self.events.append("gave up on the bucket")

    def power_cut(self):
        processes = self.server_processes()
        for fork in self.forks:
            fork.kill()
        kill(processes)

    def _plan_id(self, name):
        end = f"2024-01-{29 + min(len(self.market.days[name]), 2)}"
        return connect(self.project.file).plan(name, "2024-01-29", end, allow_gaps=True).id

    def _start_reader(self, name):
        """It has its snapshot, and stops before it has read all of its records."""
        self.reader = None
        if self.chance.random() < 0.5:
            filed = self.store_of(name) == "parquet"
            way = self.chance.choice(["frame"] + ["plan"] * (name != "book") + ["duckdb"] * filed)
            stop = ("lake", self.chance.randint(1, 1 if name == "book" else 2)) if filed else ("sql", 1)
            self.wait_for(reader := self.fork(read, name, way, stop=stop))
            assert reader.stopped, "the reader never came to its records"
            self.reader = reader
            self.events.append(f"a reader by {way}")

    def meanwhile(self):
        """A move waits for readers."""
        if self.moving and self.reader and self.reader.stopped:
            with suppress(MarketdataError):
                if self.project.sql("SELECT FROM pg_locks WHERE NOT granted"):
                    self.reader.resume()

    def _finish_reader(self, past, *, may_fail):
        if self.reader:
            found = self.finish(self.reader).result
            if isinstance(found, list):
                audit.same("the reader", found, past.records)
                self.events.append("read as it was")
            else:
                assert may_fail, f"the reader failed: {found}"
                self.events.append("the reader was struck, and said so")
