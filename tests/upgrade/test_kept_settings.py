"""The keys that a feed of release 0.1.0 relies on reach its settings file, however the project is opened."""

import pickle
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from marketdata_assets.api import connect
from marketdata_assets.definitions import MarketdataResource, build_definitions, partitions_for
from marketdata_assets.operations.doctor import examine
from marketdata_assets.operations.supervisor import Supervisor
from marketdata_assets.sync import sync
from marketdata_assets.upgrade.settings import open_project
from resources.core.errors import SettingsError
from resources.postgres.backup import restore_backup
from resources.project.editing import set_feed_keys
from resources.project.settings_file import load_settings
from tests.project import COMMAND, Project
from tests.upgrade import FORMAT_3

ADDED = {
    "at_close": {"stamp"},
    "short_years": {"dated_by", "date_order"},
    "three_decimals": {"dated_by", "decimal"},
    "lean": {"dated_by", "refuse"},
    "okx_swap": {"dated_by", "refuse"},
}


def added(project, written):
    before, after = (tomllib.loads(text)["feeds"] for text in (written, project.file.read_text()))
    return {name: after[name].keys() - before[name].keys() for name in after}


def test_a_command_adds_them_once_and_says_so_in_one_line(project, restored, run):
    project.configure(written := "# Mine.\n" + restored("readings").replace("]\nkind", "]  # too\nkind"))
    project.file.chmod(0o640)
    [line] = run("validate").err.splitlines()
    assert line.startswith(f"Upgraded {project.file} to keep its feeds' meaning: added stamp to at_close; ")
    text = project.file.read_text()
    mine = [
        line for line in text.splitlines() if not line.endswith("# for the rows that release 0.1.0 stored")
    ]
    assert (mine, added(project, written)) == (written.splitlines(), ADDED)
    assert project.file.stat().st_mode & 0o777 == 0o640
    assert (run("validate").err, project.file.read_text()) == ("", text)


@pytest.mark.parametrize(
    "enter",
    [
        lambda file: open_project()[0],
        lambda file: connect(file) and load_settings(file),
        lambda file: list(examine()) and load_settings(file),
        lambda file: MarketdataResource(file).settings,
        lambda file: build_definitions().resources["marketdata"].settings,
        lambda file: partitions_for("lean") and load_settings(file),
    ],
)
def test_every_entry_point_gets_them(project, restored, enter):
    restored("readings")
    assert enter(project.file).feed("at_close").stamp == "close"


def test_up_gets_them_when_an_older_file_is_put_back(project, restored, monkeypatch):
    restored("readings")
    monkeypatch.setattr(Supervisor, "_start_code_server", lambda self: None)
    monkeypatch.setattr(Supervisor, "_start", lambda self, name: None)
    Supervisor(load_settings(), project.database, 0, "", project.folder, lambda settings: None)
    published, _ = pickle.loads((project.folder / ".marketdata/dagster/settings.pickle").read_bytes())
    assert published.feed("at_close").stamp == "close"


def test_a_run_under_settings_that_lack_them_stops_before_it_loads(project, restored, capsys):
    restored("readings")
    old, rows = load_settings(), project.value("SELECT count(*) FROM ods.candles")
    assert sync(old, project.database, old.select(["okx_swap"]), {})
    assert "was upgraded, so this run stopped" in capsys.readouterr().err
    assert project.value("SELECT count(*) FROM ods.candles") == rows
    assert "volumes count contracts" in str(project.load("okx_swap").failures)


def test_another_copy_of_the_settings_gets_them_with_no_files_to_look_at(project, restored):
    written = restored("readings")
    first = project.settings
    for path in project.folder.rglob("*.csv"):
        path.unlink()
    project.configure(written)
    assert project.settings == first


def test_one_that_is_cut_short_leaves_the_file_whole_and_the_next_finishes(project, restored, monkeypatch):
    written = restored("readings")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", lambda *_: exit())
        open_project()
    assert project.file.read_text() == written
    open_project()
    assert added(project, written) == ADDED
    assert not list(project.folder.glob(".marketdata.toml*"))


def test_two_processes_at_once_add_them_once(project, restored):
    written = restored("readings")
    started = [subprocess.Popen([COMMAND, "validate"], stderr=subprocess.PIPE, text=True) for _ in range(2)]
    said = "".join(process.communicate()[1] for process in started)
    assert ([process.returncode for process in started], said.count("Upgraded")) == ([0, 0], 1)
    assert added(project, written) == ADDED


def test_where_the_file_cannot_be_written_the_error_has_the_lines(project, restored):
    written = restored("readings")
    (project.folder / ".marketdata.toml.new").mkdir()  # which stops root too
    with pytest.raises(SettingsError, match="cannot be written") as refused:
        open_project()
    assert project.file.read_text() == written
    text = written
    for problem in refused.value.problems[1:]:
        heading, line = problem.removeprefix("under ").split(": ", 1)
        text = text.replace(heading, f"{heading}\n{line}")
    project.configure(text)
    assert (open_project()[0].feed("at_close").stamp, added(project, written)) == ("close", ADDED)


def test_a_role_that_only_reads_changes_nothing(project, restored, monkeypatch):
    written = restored("readings")
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    assert (open_project()[0].feed("at_close").stamp, project.file.read_text()) == (None, written)


def test_a_private_server_is_started_only_while_there_may_be_something_to_do(tmp_path):
    project = Project(tmp_path)
    server = project.database.server
    shutil.copytree(FORMAT_3 / "readings", tmp_path, dirs_exist_ok=True)
    written = project.file.read_text()
    build_definitions(project.file)
    assert not server.exists
    try:
        project.database.open().close()
        build_definitions(project.file)
        restore_backup(project.database, tmp_path / "market.dump")
        server.stop()
        build_definitions(project.file)
        assert (added(project, written), server.stop()) == (ADDED, True)
        build_definitions(project.file)
        assert not server.stop()
    finally:
        server.stop()


@pytest.mark.parametrize(
    "text",
    [
        '[feeds.a]\r\nkind = "trades"\r\n\r\n# The next.\r\n[feeds.b]\r\n',
        '\ufeff[feeds.a]\nkind = "trades"',
        '[feeds]\na = { kind = "trades" }  # mine\n',
        '[feeds]\na.kind = "trades"\na.path = "x"\n',
        'feeds.a.kind = "trades"\n[storage]\n',
        '[feeds.a]\nkind = "trades"\n[storage]\n[feeds.a.columns]\ntime = 1\n',
        '[feeds."a"]\nlayout = "auto"\n[feeds.a.columns]\ntime = 1\n',
    ],
)
def test_keys_are_added_to_a_table_however_it_is_written(tmp_path, text):
    (real := tmp_path / "real.toml").write_bytes(text.encode())
    (link := tmp_path / "marketdata.toml").symlink_to(real)
    keys = {"layout": "plain", "per_file": {'a "b".csv': {"stamp": "close"}}}
    set_feed_keys(link, {"a": keys}, "why")
    expected = tomllib.loads(text.lstrip("\ufeff"))
    expected["feeds"]["a"] |= keys
    edited = real.read_bytes().decode()
    assert (tomllib.loads(edited), link.is_symlink()) == (expected, True)
    assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)
