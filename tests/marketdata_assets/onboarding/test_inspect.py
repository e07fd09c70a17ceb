"""The `inspect` command, the settings that it shares with feeds, and the manual's example."""

import re
from pathlib import Path

import pytest

from resources.core.errors import SettingsError
from resources.project.settings_file import parse_settings
from resources.readers import limits
from resources.readers.layouts.catalog import LAYOUT_NAMES
from resources.readers.options import FileOptions
from tests.project import Project
from tests.resources.readers.reading import brief

MANUAL = (Path(__file__).parents[3] / "docs" / "files.md").read_text()


def test_a_refusal_names_the_setting_and_the_summary_shows_what_was_understood(tmp_path):
    project = Project(tmp_path)
    rows = "01/02/2024 09:30,2,4,1,3,x\n01/02/2024 09:35,3,5,2,4,y\n"
    project.write("SPY.csv", f"Time,Open,High,Low,Close,Note\n{rows}")
    assert "--set date_order=dmy" in project.run("inspect", "SPY.csv", expect=3).stderr
    settled = ("inspect", "SPY.csv", "--set", "date_order=mdy", "--timezone", "america/new_york")
    assert {
        *("layout     plain", "ignored    Note", "zone       America/New_York", "timeframe  5m"),
        *("symbols    SPY, from its name", "span       2024-01-02T14:30:00Z to 2024-01-02T14:35:00Z"),
        "2024-01-02T14:30:00Z  2     4     1    3",
    } <= set(project.run(*settled).stdout.splitlines())
    assert project.jsonl(*settled)[1] == {
        **{"kind": "candle", "symbol": "SPY", "open_time": "2024-01-02T14:35:00Z"},
        **{"open": "3", "high": "5", "low": "2", "close": "4"},
        **dict.fromkeys(("volume", "adj_close", "quote_volume", "taker_buy_volume", "trade_count")),
        "open_interest": None,
    }
    assert [path.name for path in tmp_path.iterdir()] == ["SPY.csv"]


def example(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_the_manuals_example(save, tmp_path):
    feed = parse_settings(example("toml"), tmp_path / "marketdata.toml").feed("desk")
    [record] = brief(
        save(example("csv"), feed.path), **feed.model_dump(include=FileOptions.model_fields.keys() - {"path"})
    )
    assert f"as `{record}`" in MANUAL


def test_the_manual_has_every_setting_layout_and_limit():
    assert [key for key in FileOptions.model_fields if f"`{key}`" not in MANUAL] == []
    assert [name for name in LAYOUT_NAMES if name not in MANUAL.lower()] == []
    assert [
        name for name, limit in vars(limits).items() if name.isupper() and f" {limit:,}" not in MANUAL
    ] == []


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ('layout = "metatreader"', "Did you mean 'metatrader'"),
        ('columns = { Settle = "close" }', "The field goes first"),
        ("columns = { close = 0 }", "counted from 1"),
        ('time_format = "dd/mm/yyyy"', "must have a year"),
        ('time_format = "%Y%j"', "%j is not one of"),
        ('encoding = "klingon"', "not an encoding"),
        ('separator = ";;"', "not a separator"),
        ("path = 5", "give a pattern"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, setting, says):
    key = setting.partition(" ")[0]
    kept = [line for line in example("toml").splitlines() if not line.startswith(key)]
    with pytest.raises(SettingsError, match=rf"desk\.{key}: .*{says}"):
        parse_settings("\n".join([*kept, setting]), tmp_path / "marketdata.toml")


@pytest.mark.parametrize("command", ["inspect", "add"])
@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("time,price,size\n01/02/2024 09:30,1,1\n", "date_order=dmy"),
        ("time,price,size,bid,ask\n2024-01-02 09:30,1,1,1,2\n", "kind=trades"),
        ("time,price,size,side\n2024-01-02 09:30,1,1,up\n", """'columns={ side = "" }'"""),
        # A cell that is quoted in the message may look like a setting.
        ('time,price,size\n2024-01-02 09:30,sheet = "x",1\n', None),
        ('time,price,size,side\n2024-01-02 09:30,1,1,a = "b"\n', """'columns={ side = "" }'"""),
    ],
)
def test_only_the_setting_that_would_help_is_shown_as_an_option(
    command, text, option, save, run, monkeypatch
):
    monkeypatch.chdir(save(text).parent)
    assert run(f"{command} data.csv", expect=3).err.strip().partition(" --set ")[2] == (option or "")
