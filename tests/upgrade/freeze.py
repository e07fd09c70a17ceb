"""Use a release as its manual says, and keep the project and all that it said of it, for later ones to open.

    python -m tests.upgrade.freeze [COMMIT]

It writes tests/upgrade/releases/VERSION, in a few minutes. Run it as the last step before a release, and
never again for that version. An older commit needs its own dependencies, installed or on PYTHONPATH.
"""

import json
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, date, datetime
from pathlib import Path

import psycopg

from tests.builders import candles_csv, feed, lines, times
from tests.project import Project, clear_environment
from tests.running import UNFINISHED, eventually, free_port, running

CHECKOUT, RELEASES = Path(__file__).parents[2], Path(__file__).with_name("releases")
# Dagster records the paths of the code and of Python, which must say nothing of who made the project.
STAGE = Path("/tmp/marketdata-release")
KEPT = ("marketdata.toml", "data", "market.dump")
DAGSTER_HISTORY = {
    "runs": "SELECT run_id, status FROM marketdata_dagster.runs ORDER BY id",
    "checks": """SELECT asset_key, check_name, partition, execution_status, run_id
        FROM marketdata_dagster.asset_check_executions WHERE execution_status <> 'PLANNED' ORDER BY id""",
}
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


class Release:
    def __init__(self, commit):
        shutil.rmtree(STAGE, ignore_errors=True)
        (source := STAGE / "source").mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        self.version = tomllib.loads((source / "pyproject.toml").read_text())["project"]["version"]
        (STAGE / "environment").symlink_to(sys.prefix)
        self.command = STAGE / "marketdata"
        self.command.write_text(
            f"#!{STAGE}/environment/bin/python\nfrom marketdata_assets.cli import main\nmain()\n"
        )
        self.command.chmod(0o755)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
        self.project, self.settings = Project(STAGE / "project"), ""

    def add(self, *tables):
        self.settings += "".join(f"{table}\n" for table in tables)
        self.project.configure(self.settings)

    def run(self, line):
        done = subprocess.run(
            [self.command, *shlex.split(line)], cwd=self.project.folder, capture_output=True, text=True
        )
        assert done.returncode in (0, 1), f"{line}\n{done.stderr}"
        return done

    def sql(self, query):
        """Not through `Project`, which would upgrade the database."""
        with psycopg.connect(self.project.database.url()) as connection:
            return connection.execute(query).fetchall()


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


def run_the_daemon(release):
    """Until the sensors have loaded what is left, and have had nothing to do for a while."""
    quiet = """SELECT max(update_timestamp) < localtimestamp - interval '15 s' FROM marketdata_dagster.runs
        HAVING EXISTS (SELECT FROM marketdata.coverage WHERE feed = 'sim_quotes')"""
    with running(release.project, "up", "--port", free_port(), command=release.command):
        eventually(lambda: release.sql(quiet) == [(True,)] and release.sql(UNFINISHED) == [(0,)], 1200, 2)


def refuse_private_paths(release):
    """A run that failed in an unforeseen way has them in its stack trace."""
    dump = [release.project.database.server.binaries() / "pg_dump", release.project.database.url()]
    text = subprocess.check_output(dump, text=True)
    assert not [path for path in (CHECKOUT, Path.home(), sys.base_prefix) if f"{path}/" in text]


def lake_files(project):
    lake = project.folder / ".marketdata/lake"
    return sorted(str(file.relative_to(lake)) for file in lake.rglob("*.parquet"))


def what_it_says(release):
    """Each command's exit status and JSON lines, where the lake has its files, and Dagster's history."""
    tables = tomllib.loads(release.settings)["feeds"]
    facts = release.sql(
        """SELECT relname FROM pg_class
        WHERE relnamespace = 'dwd'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition"""
    )
    plans = sorted(
        path.parent.name for path in release.project.folder.glob(".marketdata/plans/*/manifest.json")
    )
    commands = [
        "status --jsonl",
        "gaps --all --jsonl",
        "replay list --jsonl",
        *(f"history {name} --jsonl" for name in tables),
        *(f"history {name} --revisions --jsonl" for name in ("bars", "sim_bars")),
        *(f"replay cat {plan}" for plan in plans),
        *(f"sql 'SELECT * FROM dwd.{name} AS fact ORDER BY fact' --jsonl" for (name,) in sorted(facts)),
    ]
    answers = {line: release.run(line) for line in commands}
    return {
        "commands": {
            line: [done.returncode, list(map(json.loads, done.stdout.splitlines()))]
            for line, done in answers.items()
        },
        "lake": lake_files(release.project),
        **{name: release.sql(query) for name, query in DAGSTER_HISTORY.items()},
    }


def freeze(commit="HEAD"):
    clear_environment()
    release = Release(commit)
    try:
        use_the_first_features(release)
        if release.version != "0.1.0":
            use_the_features_of_0_2(release)
        run_the_daemon(release)
        release.run("backup market.dump")
        refuse_private_paths(release)
        said = what_it_says(release)
    finally:
        release.run("down")
    made, frozen = release.project.folder, RELEASES / release.version
    shutil.rmtree(frozen, ignore_errors=True)
    shutil.copytree(
        made, frozen, ignore=lambda folder, names: set(names) - {*KEPT} if Path(folder) == made else ()
    )
    shutil.copytree(made / ".marketdata/plans", frozen / "plans", ignore=shutil.ignore_patterns(".building"))
    (frozen / "said.json.xz").write_bytes(lzma.compress(json.dumps(said).encode()))
    print(f"Wrote {frozen}. The project itself is still in {made}.")


if __name__ == "__main__":
    freeze(*sys.argv[1:])
