"""The settings files that `init` and `up --demo` write."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from marketdata_assets.operations.instance import TEMPLATES
from resources.core.errors import UsageError


def write_starter(file: Path) -> None:
    _write(file, "starter.toml", _days_ago(30))


def demo_file(usual: Path) -> Path:
    """The usual settings file, so that every command finds the demo, unless the user has one of their own."""
    heading = (TEMPLATES / "demo.toml").read_bytes().splitlines()[0]
    if usual.exists() and not usual.read_bytes().startswith(heading):
        usual = usual.parent / "marketdata-demo" / usual.name
    if not usual.exists():
        start = _days_ago(7)
        _write(usual, "demo.toml", start)
        write_demo_universe(usual.parent, start)
    return usual


def write_demo_universe(folder: Path, start: date) -> None:
    """SIM-D takes the place of SIM-E, which is delisted."""
    rows = ["symbol,from,to", *(f"SIM-{letter},{start}," for letter in "ABC")]
    rows += [f"SIM-D,{start + timedelta(days=4)},", f"SIM-E,{start},{start + timedelta(days=3)}", ""]
    (folder / "sim_index.csv").write_text("\n".join(rows), "utf-8")


def _days_ago(days: int) -> date:
    return datetime.now(UTC).date() - timedelta(days=days)


def _write(file: Path, template: str, start: date) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as settings:
            settings.write((TEMPLATES / template).read_text("utf-8").replace("$start", start.isoformat()))
    except FileExistsError:
        raise UsageError(f"{file} exists already. Edit it, or run this in another folder.") from None
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from None
