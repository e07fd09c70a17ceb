"""Use a release as its manual says, and keep the project and all that it said of it, for later ones to open.

    python -m tests.upgrade.freeze [COMMIT]

It writes tests/upgrade/releases/VERSION, in a few minutes. Run it as the last step before a release, and
never again for that version. First have features.py use all that the release stores and the last one did not.
"""

import json
import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from hashlib import sha256
from pathlib import Path

import psycopg

from tests.builders import lines
from tests.project import Project, clear_environment
from tests.running import UNFINISHED, eventually, free_port, running
from tests.upgrade import RELEASES
from tests.upgrade.features import (
    record_live,
    use_the_features_of_0_2,
    use_the_features_of_0_3,
    use_the_first_features,
)

CHECKOUT = Path(__file__).parents[2]
# Dagster records the paths of the code and of Python, which must say nothing of who made the project.
STAGE = Path("/tmp/marketdata-release")
KEPT = ("marketdata.toml", "data", "market.dump")
DAGSTER_HISTORY = {
    "runs": "SELECT run_id, status FROM marketdata_dagster.runs ORDER BY id",
    "checks": """SELECT asset_key, check_name, partition, execution_status, run_id
        FROM marketdata_dagster.asset_check_executions WHERE execution_status <> 'PLANNED' ORDER BY id""",
}


class Release:
    def __init__(self, commit):
        shutil.rmtree(STAGE, ignore_errors=True)
        (source := STAGE / "source").mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
        self.version = tomllib.loads((source / "pyproject.toml").read_text())["project"]["version"]
        if (RELEASES / self.version).exists():
            sys.exit(
                f"{self.version} is frozen already. Raise the version in pyproject.toml, and commit that."
            )
        (STAGE / "environment").symlink_to(sys.prefix)
        self.command = STAGE / "marketdata"
        self.command.write_text(
            f"#!{STAGE}/environment/bin/python\nfrom marketdata_assets.cli import main\nmain()\n"
        )
        self.command.chmod(0o755)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
        self.project, self.settings, self.questions = Project(STAGE / "project"), "", []

    def add(self, *tables):
        self.settings += "".join(f"{table}\n" for table in tables)
        self.project.configure(self.settings)

    def run(self, line):
        done = subprocess.run(
            [self.command, *shlex.split(line)], cwd=self.project.folder, capture_output=True, text=True
        )
        assert done.returncode in (0, 1), f"{line}\n{done.stderr}"
        return done

    def ask(self, line):
        """At the end. Later releases must give the same answer, on any day."""
        self.questions.append(line)

    def sql(self, query):
        """Not through `Project`, which would upgrade the database."""
        with psycopg.connect(self.project.database.url()) as connection:
            return connection.execute(query).fetchall()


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
    ended = " ".join(name for name, table in tables.items() if not table.get("live"))
    commands = [
        f"status {ended} --jsonl",
        f"gaps {ended} --all --jsonl",
        *release.questions,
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


def migration_digests(source):
    files = sorted(source.glob("resources/*/migrations/*.sql"))
    return [f"{sha256(file.read_bytes()).hexdigest()}  {file.name}" for file in files]


def freeze(commit="HEAD"):
    clear_environment()
    release = Release(commit)
    try:
        use_the_first_features(release)
        use_the_features_of_0_2(release)
        use_the_features_of_0_3(release)
        run_the_daemon(release)
        record_live(release)
        release.run("backup market.dump")
        refuse_private_paths(release)
        said = what_it_says(release)
    finally:
        release.run("down")
    made, frozen = release.project.folder, RELEASES / release.version
    shutil.copytree(
        made, frozen, ignore=lambda folder, names: set(names) - {*KEPT} if Path(folder) == made else ()
    )
    shutil.copytree(made / ".marketdata/plans", frozen / "plans", ignore=shutil.ignore_patterns(".building"))
    (frozen / "said.json.xz").write_bytes(lzma.compress(json.dumps(said).encode()))
    (frozen / "migrations.txt").write_text(lines(*migration_digests(STAGE / "source")))
    interface = [sys.executable, "-P", Path(__file__).with_name("interface.py")]
    (frozen / "interface.txt").write_bytes(subprocess.check_output(interface))
    print(f"Wrote {frozen}. The project itself is still in {made}.")


if __name__ == "__main__":
    freeze(*sys.argv[1:])
